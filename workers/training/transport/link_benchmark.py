"""Measuring a link: one side echoes, and the other times it."""

import statistics
import time

import numpy as np

from triga.core.protocol import Endpoint, LinkSpeed
from triga.workers.training.transport.interfaces import SILENCE_SECONDS, LinkError
from triga.workers.training.transport.multiplexer import GONE, Multiplexer
from triga.workers.training.transport.packets import Packet

_SECONDS = 0.3  # for each of the two figures
_LARGE = 2**18  # floats
_AT_ONCE = 4


def echo(exchange: Multiplexer, patience: float) -> None:
    """Until its one caller has gone."""
    while (arrival := exchange.receive(patience)) and arrival[1].kind != GONE:
        exchange.send(arrival[0], Packet("echo"))


def measure(exchange: Multiplexer, endpoint: Endpoint) -> LinkSpeed:
    link = exchange.connect(endpoint)

    def round_trips(parcel: Packet, count: int) -> float:
        times: list[float] = []
        while len(times) < 3 or sum(times) < _SECONDS:
            began = time.perf_counter()
            for _ in range(count):
                exchange.send(link, parcel)
            for _ in range(count):
                if not (arrival := exchange.receive(SILENCE_SECONDS)) or arrival[1].kind == GONE:
                    raise LinkError("The link was cut while it was measured.")
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    small = round_trips(Packet("small"), 1)
    large = round_trips(Packet("large", {}, {"floats": np.zeros(_LARGE, np.float32)}), _AT_ONCE)
    return LinkSpeed(latency=small / 2, bandwidth=4 * _LARGE * _AT_ONCE / max(large - small, large / 10))
