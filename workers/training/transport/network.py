"""A link between hosts: ZeroMQ over TCP, with CURVE. Only a peer that has the run's secret key gets in.

ZeroMQ's own thread sends the heartbeats, so a role that is busy for minutes is not taken for dead.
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

_FRAME = 2**20  # a heartbeat is answered by any whole frame, so a huge parcel goes as many
# A full queue stops heartbeats too, so this is more than all of a run's orders and prefetched batches.
MAX_UNREAD = 1024
_LINGER_MILLISECONDS = 2000
_REFUSALS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED


class CurveKeys:
    def __init__(self, secret: bytes) -> None:
        self.secret = z85.encode(secret)
        self.public = zmq.curve_public(self.secret)

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator's question. CURVE alone would let in anyone who knew the public key."""
        return hmac.compare_digest(key, self.public)


class OutgoingLink:
    kind = "network"
    is_sending = False  # closing lingers

    def __init__(self, context: zmq.Context[Any], keys: CurveKeys, address: str, port: int) -> None:
        self._socket = _socket(context, zmq.DEALER, keys, address)
        self._socket.curve_serverkey = keys.public
        self._socket.reconnect_ivl = 10**9  # never, in effect. With -1, what arrived just before a cut is lost
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | _REFUSALS)
        self.is_open = True
        self._socket.connect(_url(address, port))
        is_answered = self._monitor.poll(int(1000 * interfaces.SILENCE_SECONDS))
        if not is_answered or recv_monitor_message(self._monitor)["event"] & _REFUSALS:
            self._socket.linger = 0
            self.close()
            raise LinkError(
                f"{address} does not answer on port {port}, or has another key. Is that port open to this host? "
                "A worker's --link-ports and --link-address say where it is reached."
            )

    @property
    def handles(self) -> list[Any]:
        return [self._socket, self._monitor] if self.is_open else []

    def offer(self, data: bytes) -> bool:
        try:
            if self.is_open:
                self._socket.send_multipart(_frames(data), zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def collect(self) -> Iterator[tuple[Link, bytearray | None]]:
        is_cut = self._monitor.poll(0)  # asked first, so that what came before the cut is still read
        arrived = list(_waiting(self._socket))
        yield from ((self, bytearray().join(frames)) for frames in arrived if frames[0])
        if is_cut and len(arrived) < QUEUE_LENGTH:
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

    def offer(self, data: bytes) -> bool:
        try:
            if self.is_open:
                self._router.send_multipart([self._identity, *_frames(data)], zmq.NOBLOCK)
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
    """Where links arrive from other hosts."""

    is_sending = False

    def __init__(self, context: zmq.Context[Any], keys: CurveKeys, address: str, ports: Sequence[int]) -> None:
        """With no `ports`, the system picks one."""
        self._authenticator = ThreadAuthenticator(context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=keys)
        self._router = _socket(context, zmq.ROUTER, keys, address)
        self._router.curve_server = self._router.router_mandatory = True
        self._monitor = self._router.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._links: dict[bytes, IncomingLink] = {}
        self._looks_left = 0
        self.handles = [self._router, self._monitor]
        for port in ports or [0]:
            try:
                self._router.bind(_url(address, port))
            except zmq.ZMQError as error:
                problem = error.strerror
            else:
                self.number = int(self._router.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
                return
        self.close()
        raise LinkError(f"No port for links could be opened on {address} ({problem}). See --link-ports.")

    def collect(self) -> Iterator[tuple[Link, bytearray | None]]:
        for identity, *frames in (arrived := list(_waiting(self._router))):
            link = self._links.setdefault(identity, IncomingLink(self._router, identity))
            yield link, bytearray().join(frames)
        # The monitor does not say who has gone, and may say it before the router knows. An empty frame finds out.
        if list(_waiting(self._monitor)):
            self._looks_left = 20
        if self._looks_left and not arrived:
            self._looks_left -= 1
            for link in self._links.values():
                link.offer(b"")
        for identity in [identity for identity, link in self._links.items() if not link.is_open]:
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


def _socket(context: zmq.Context[Any], kind: int, keys: CurveKeys, address: str) -> zmq.Socket[bytes]:
    made: zmq.Socket[bytes] = context.socket(kind)
    made.curve_secretkey, made.curve_publickey = keys.secret, keys.public
    made.sndhwm, made.rcvhwm = QUEUE_LENGTH, MAX_UNREAD
    made.maxmsgsize, made.linger, made.ipv6 = 2 * _FRAME, _LINGER_MILLISECONDS, ":" in address
    silence = int(1000 * interfaces.SILENCE_SECONDS)
    made.heartbeat_ivl, made.heartbeat_timeout, made.handshake_ivl = silence // 10, silence, silence
    return made


def _url(address: str, port: int) -> str:
    try:
        numeric = address if ":" in address else socket.gethostbyname(address)
    except OSError as error:
        raise LinkError(f"{address} cannot be looked up ({error.strerror}).") from None
    return f"tcp://{f'[{numeric}]' if ':' in numeric else numeric}:{port or '*'}"


def _frames(data: bytes) -> list[Any]:
    whole = memoryview(data)
    return [whole[first : first + _FRAME] for first in range(0, len(data), _FRAME)] or [b""]


def _waiting(source: zmq.Socket[bytes]) -> Iterator[list[bytes]]:
    for _ in range(QUEUE_LENGTH):
        try:
            yield source.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return
