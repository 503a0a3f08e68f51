"""Links between hosts: ZeroMQ over TCP, encrypted with CURVE. Only a peer with the run's secret key is accepted.

ZeroMQ's own thread sends the heartbeats, so a role that is busy for minutes does not count as lost.
"""

import hmac
import socket
from collections.abc import Iterator, Sequence
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from triga.workers.training.transport import interfaces
from triga.workers.training.transport.interfaces import QUEUE_LENGTH, Link, LinkError

_FRAME_BYTES = 2**20  # Only a whole ZeroMQ frame answers a heartbeat, so a large packet is sent as several.
# A full receive queue stops heartbeats too, so this exceeds all the orders and prefetched batches of a run.
MAX_UNREAD = 1024
_LINGER_MILLISECONDS = 2000
_CLOSE_EVENTS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
_PROBES_AFTER_DISCONNECT = 20


class CurveKeys:
    """Both sides of a link have the same key pair, which comes from the run's secret."""

    def __init__(self, secret: bytes) -> None:
        self.secret = z85.encode(secret)
        self.public = zmq.curve_public(self.secret)

    def callback(self, domain: str, key: bytes) -> bool:
        """ZeroMQ's authenticator calls this. CURVE alone would accept anyone who knew the public key."""
        return hmac.compare_digest(key, self.public)


class OutgoingLink:
    kind = "network"
    is_sending = False  # The socket lingers when it is closed, so nothing is lost.

    def __init__(self, context: zmq.Context[Any], keys: CurveKeys, address: str, port: int) -> None:
        self._socket = _create_socket(context, zmq.DEALER, keys, address)
        self._socket.curve_serverkey = keys.public
        # In effect it never reconnects. With -1, what arrived just before a disconnection would be lost.
        self._socket.reconnect_ivl = 10**9
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | _CLOSE_EVENTS)
        self.is_open = True
        self._socket.connect(_tcp_url(address, port))
        is_answered = self._monitor.poll(int(1000 * interfaces.SILENCE_SECONDS))
        if not is_answered or recv_monitor_message(self._monitor)["event"] & _CLOSE_EVENTS:
            self._socket.linger = 0
            self.close()
            raise LinkError(
                f"{address} does not answer on port {port}, or has another key. Is that port open to this host? "
                "A worker's --link-ports and --link-address say where it is reached."
            )

    @property
    def handles(self) -> list[Any]:
        return [self._socket, self._monitor] if self.is_open else []

    def try_send(self, data: bytes) -> bool:
        try:
            if self.is_open:
                self._socket.send_multipart(_split_into_frames(data), zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def read_available(self) -> Iterator[tuple[Link, bytearray | None]]:
        is_disconnected = self._monitor.poll(0)  # This comes first, so that what arrived before it is still read.
        received = list(_receive_available(self._socket))
        for frames in received:
            if frames[0]:  # An empty frame is the listener's probe.
                yield self, bytearray().join(frames)
        if is_disconnected and len(received) < QUEUE_LENGTH:
            self._socket.linger = 0
            self.close()
            yield self, None

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._socket.disable_monitor()
            self._monitor.close(0)
            self._socket.close()


class IncomingLink:
    kind = "network"

    def __init__(self, router: zmq.Socket[bytes], identity: bytes) -> None:
        self._router = router
        self._identity = identity
        self.is_open = True

    def try_send(self, data: bytes) -> bool:
        try:
            if self.is_open:
                self._router.send_multipart([self._identity, *_split_into_frames(data)], zmq.NOBLOCK)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            self.is_open = False
        return True

    def close(self) -> None:
        self.is_open = False


class NetworkListener:
    """Accepts links from other hosts, on the first of `ports` that is free. With no `ports`, the system picks one."""

    is_sending = False

    def __init__(self, context: zmq.Context[Any], keys: CurveKeys, address: str, ports: Sequence[int]) -> None:
        self._authenticator = ThreadAuthenticator(context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=keys)
        self._router = _create_socket(context, zmq.ROUTER, keys, address)
        self._router.curve_server = self._router.router_mandatory = True
        self._monitor = self._router.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._links: dict[bytes, IncomingLink] = {}
        self._probes_left = 0
        self.handles = [self._router, self._monitor]
        for port in ports or [0]:
            try:
                self._router.bind(_tcp_url(address, port))
            except zmq.ZMQError as error:
                reason = error.strerror
            else:
                self.port = int(self._router.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
                return
        self.close()
        raise LinkError(f"No port for links could be opened on {address} ({reason}). See --link-ports.")

    def read_available(self) -> Iterator[tuple[Link, bytearray | None]]:
        received = list(_receive_available(self._router))
        for identity, *frames in received:
            link = self._links.setdefault(identity, IncomingLink(self._router, identity))
            yield link, bytearray().join(frames)
        # The monitor does not say which peer disconnected, and may report it before the router knows.
        # So each link is probed with an empty frame, several times.
        if list(_receive_available(self._monitor)):
            self._probes_left = _PROBES_AFTER_DISCONNECT
        if self._probes_left and not received:
            self._probes_left -= 1
            for link in self._links.values():
                link.try_send(b"")
        closed = [identity for identity, link in self._links.items() if not link.is_open]
        for identity in closed:
            yield self._links.pop(identity), None

    def close(self) -> None:
        if self.handles:
            self.handles = []
            for link in self._links.values():
                link.close()
            self._router.disable_monitor()
            self._monitor.close(0)
            self._router.close()
            self._authenticator.stop()


def _create_socket(context: zmq.Context[Any], kind: int, keys: CurveKeys, address: str) -> zmq.Socket[bytes]:
    sock: zmq.Socket[bytes] = context.socket(kind)
    sock.curve_secretkey, sock.curve_publickey = keys.secret, keys.public
    sock.sndhwm, sock.rcvhwm = QUEUE_LENGTH, MAX_UNREAD
    sock.maxmsgsize = 2 * _FRAME_BYTES
    sock.linger = _LINGER_MILLISECONDS
    sock.ipv6 = ":" in address
    silence = int(1000 * interfaces.SILENCE_SECONDS)
    sock.heartbeat_ivl = silence // 10
    sock.heartbeat_timeout = sock.handshake_ivl = silence
    return sock


def _tcp_url(address: str, port: int) -> str:
    try:
        host = f"[{address}]" if ":" in address else socket.gethostbyname(address)
    except OSError as error:
        raise LinkError(f"{address} cannot be looked up ({error.strerror}).") from None
    return f"tcp://{host}:{port or '*'}"


def _split_into_frames(data: bytes) -> list[Any]:
    view = memoryview(data)
    return [view[start : start + _FRAME_BYTES] for start in range(0, len(data), _FRAME_BYTES)] or [b""]


def _receive_available(sock: zmq.Socket[bytes]) -> Iterator[list[bytes]]:
    for _ in range(QUEUE_LENGTH):
        try:
            yield sock.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return
