"""All of one role's links, behind one inbox. A role knows links, and not which kind each is."""

import time
from collections import deque
from functools import cached_property
from typing import Any, Self

import numpy as np
import zmq

from triga.core.protocol import Endpoint, LinkSettings
from triga.kernels.replay.frames import FrameLayout, FramePacker, FrameUnpacker, PackedRows
from triga.workers.training.transport import network, packets, shared_memory
from triga.workers.training.transport.interfaces import Link, Pollable
from triga.workers.training.transport.packets import Packet

GONE = "gone"  # the last parcel from every link that the other side closed or lost
_FRAMING = "framing"  # the array that marks a parcel whose rows are packed
_LOOK_SECONDS = 0.1
_CLOSING_SECONDS = 5.0


class Multiplexer:
    def __init__(self, wiring: LinkSettings) -> None:
        self._wiring = wiring
        self._secret = bytes.fromhex(wiring.secret)
        self._sources: list[Pollable] = []
        self._polled: dict[Any, Pollable] = {}
        self._poller = zmq.Poller()
        self._inbox: deque[tuple[Link, Packet]] = deque()
        self._looked = 0.0
        self._framing: FrameLayout | None = None
        self._packers: dict[Link, FramePacker] = {}
        self._unpackers: dict[Link, FrameUnpacker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        while any(source.is_sending for source in self._sources) and time.monotonic() < deadline:
            self._turn(_LOOK_SECONDS)
        for source in self._sources:
            source.close()
        if context := vars(self).pop("_context", None):
            context.term()

    def listen(self) -> Endpoint:
        """No port is opened for a run that stays on one host."""
        wiring, name, port = self._wiring, "", 0
        if shared_memory.IS_AVAILABLE:
            self._adopt(doorway := shared_memory.SharedMemoryListener(self._secret, self._adopt))
            name = doorway.name
        if wiring.spans_hosts or not name:
            self._adopt(
                opened := network.NetworkListener(
                    self._context, network.CurveKeys(self._secret), wiring.bind, wiring.ports
                )
            )
            port = opened.number
        return Endpoint(host=wiring.host, socket=name, address=wiring.address, port=port)

    def connect(self, endpoint: Endpoint) -> Link:
        """Raises Unreachable."""
        link: shared_memory.SharedMemoryLink | network.OutgoingLink
        if endpoint.host == self._wiring.host and endpoint.socket:
            link = shared_memory.connect(endpoint.socket, self._secret)
        else:
            address = endpoint.address or self._wiring.server_address
            link = network.OutgoingLink(self._context, network.CurveKeys(self._secret), address, endpoint.port)
        self._adopt(link)
        return link

    def deduplicate_frames(self, framing: FrameLayout | None) -> None:
        """From now on a parcel's `rows` have these pictures. They arrive whole, whatever the receiver knows."""
        self._framing = framing

    def send(self, link: Link, parcel: Packet) -> None:
        """While its queue is full this goes on receiving, so two roles never wait for each other."""
        if (framing := self._framing) and "rows" in (arrays := parcel.arrays) and "frames" not in arrays:
            packed = self._packers.setdefault(link, FramePacker(framing)).pack(arrays["rows"])
            parcel = parcel._replace(arrays={**arrays, **packed._asdict(), _FRAMING: np.array(framing)})
        data = packets.pack(parcel)
        while not link.offer(data):
            self._turn(0.001)

    def receive(self, seconds: float = 0.0) -> tuple[Link, Packet] | None:
        deadline = time.monotonic() + seconds
        while not self._inbox:
            self._turn(max(0.0, min(_LOOK_SECONDS, deadline - time.monotonic())))
            if time.monotonic() >= deadline:
                break
        return self._inbox.popleft() if self._inbox else None

    @cached_property
    def _context(self) -> zmq.Context[Any]:
        return zmq.Context()

    def _adopt(self, source: Pollable) -> None:
        self._sources.append(source)
        self._register()

    def _register(self) -> None:
        self._sources = [source for source in self._sources if source.handles]
        self._polled = {handle: source for source in self._sources for handle in source.handles}
        self._poller = zmq.Poller()
        for handle in self._polled:
            self._poller.register(handle, zmq.POLLIN)

    def _turn(self, seconds: float) -> None:
        ready = [self._polled[handle] for handle, _ in self._poller.poll(round(1000 * seconds + 0.49))]
        if time.monotonic() - self._looked > _LOOK_SECONDS:
            self._looked, ready = time.monotonic(), list(self._sources)
        for source in ready:
            for link, data in source.collect() if source.handles else ():
                self._inbox.append((link, Packet(GONE) if data is None else self._unpack(link, data)))
                if data is None:
                    self._packers.pop(link, None)
                    self._unpackers.pop(link, None)
                    self._register()

    def _unpack(self, link: Link, data: bytearray) -> Packet:
        if _FRAMING in (arrays := (parcel := packets.unpack(data)).arrays):
            unpacker = self._unpackers.setdefault(link, FrameUnpacker(FrameLayout(*arrays.pop(_FRAMING).tolist())))
            arrays["rows"] = unpacker.unpack(PackedRows(arrays["rows"], arrays.pop("frames")))
        return parcel
