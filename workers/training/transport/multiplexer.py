"""Sends and receives messages on all the links of one role, whatever their kind."""

import time
from collections import deque
from typing import Any, Self

import zmq

from triga.core.protocol import Endpoint, LinkSettings
from triga.kernels.replay.frames import FramePacker, FrameUnpacker, PackedTransitions, frame_layout_of
from triga.kernels.transitions import decode_dtype, encode_dtype
from triga.workers.training.transport import network, packets, shared_memory
from triga.workers.training.transport.interfaces import Link, Pollable
from triga.workers.training.transport.packets import RoleMessage

_FULL_POLL_SECONDS = 0.1  # Every source is read this often, even if its handles are not ready.
_FLUSH_SECONDS = 5.0
_UNPACKED_DTYPE = "unpacked_dtype"  # A packet has this value if its transitions are packed.


class LinkClosed(RoleMessage):
    """The last message from a link that the other side closed or lost."""


class Multiplexer:
    def __init__(self, settings: LinkSettings) -> None:
        self._settings = settings
        self._secret = bytes.fromhex(settings.secret)
        self._context: zmq.Context[Any] | None = None
        self._sources: list[Pollable] = []
        self._source_by_handle: dict[Any, Pollable] = {}
        self._poller = zmq.Poller()
        self._inbox: deque[tuple[Link, RoleMessage]] = deque()
        self._last_full_poll = 0.0
        self._packers: dict[Link, FramePacker] = {}
        self._unpackers: dict[Link, FrameUnpacker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while any(source.is_sending for source in self._sources) and time.monotonic() < deadline:
            self._poll(_FULL_POLL_SECONDS)
        for source in self._sources:
            source.close()
        if self._context:
            self._context.term()
            self._context = None

    def listen(self) -> Endpoint:
        """Starts accepting links. A run that stays on one host opens no port."""
        settings, socket_name, port = self._settings, "", 0
        if shared_memory.IS_AVAILABLE:
            local_listener = shared_memory.SharedMemoryListener(self._secret, self._add_source)
            self._add_source(local_listener)
            socket_name = local_listener.name
        if settings.spans_hosts or not socket_name:
            keys = network.CurveKeys(self._secret)
            listener = network.NetworkListener(self._zmq_context(), keys, settings.bind, settings.ports)
            self._add_source(listener)
            port = listener.port
        return Endpoint(host=settings.host, socket=socket_name, address=settings.address, port=port)

    def connect(self, endpoint: Endpoint) -> Link:
        """Raises LinkError if the endpoint does not answer."""
        link: shared_memory.SharedMemoryLink | network.OutgoingLink
        if endpoint.host == self._settings.host and endpoint.socket:
            link = shared_memory.connect(endpoint.socket, self._secret)
        else:
            address = endpoint.address or self._settings.server_address
            link = network.OutgoingLink(self._zmq_context(), network.CurveKeys(self._secret), address, endpoint.port)
        self._add_source(link)
        return link

    def send(self, link: Link, message: RoleMessage) -> None:
        """Keeps receiving while the link's queue is full, so two roles cannot deadlock.

        Each image frame in a message's `transitions` is sent only once. The receiver gets whole transitions.
        """
        packet = packets.to_packet(message)
        transitions = packet.arrays.get("transitions")
        if transitions is not None and (layout := frame_layout_of(transitions.dtype)):
            packer = self._packers.setdefault(link, FramePacker(layout))
            packet.arrays.update(packer.pack(transitions)._asdict())
            packet.values[_UNPACKED_DTYPE] = encode_dtype(transitions.dtype)
        data = packets.pack(packet)
        while not link.try_send(data):
            self._poll(0.001)

    def receive(self, timeout: float = 0.0) -> tuple[Link, RoleMessage] | None:
        deadline = time.monotonic() + timeout
        while not self._inbox:
            self._poll(max(0.0, min(_FULL_POLL_SECONDS, deadline - time.monotonic())))
            if time.monotonic() >= deadline:
                break
        return self._inbox.popleft() if self._inbox else None

    def _zmq_context(self) -> zmq.Context[Any]:
        self._context = self._context or zmq.Context()
        return self._context

    def _add_source(self, source: Pollable) -> None:
        self._sources.append(source)
        self._rebuild_poller()

    def _rebuild_poller(self) -> None:
        self._sources = [source for source in self._sources if source.handles]
        self._source_by_handle = {handle: source for source in self._sources for handle in source.handles}
        self._poller = zmq.Poller()
        for handle in self._source_by_handle:
            self._poller.register(handle, zmq.POLLIN)

    def _poll(self, timeout: float) -> None:
        milliseconds = round(1000 * timeout + 0.49)  # This rounds up, but not a time that is nearly zero.
        ready = [self._source_by_handle[handle] for handle, _ in self._poller.poll(milliseconds)]
        if time.monotonic() - self._last_full_poll > _FULL_POLL_SECONDS:
            self._last_full_poll = time.monotonic()
            ready = list(self._sources)
        for source in ready:
            if not source.handles:
                continue
            for link, data in source.read_available():
                if data is None:
                    self._inbox.append((link, LinkClosed()))
                    self._packers.pop(link, None)
                    self._unpackers.pop(link, None)
                    self._rebuild_poller()
                else:
                    self._inbox.append((link, self._decode(link, data)))

    def _decode(self, link: Link, data: bytearray) -> RoleMessage:
        packet = packets.unpack(data)
        arrays = packet.arrays
        if _UNPACKED_DTYPE in packet.values:
            layout = frame_layout_of(decode_dtype(packet.values.pop(_UNPACKED_DTYPE)))
            assert layout
            unpacker = self._unpackers.setdefault(link, FrameUnpacker(layout))
            arrays["transitions"] = unpacker.unpack(PackedTransitions(arrays["transitions"], arrays.pop("frames")))
        return packets.to_message(packet)
