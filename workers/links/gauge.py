"""Measuring a link: one side echoes, and the other times it."""

import statistics
import time

import numpy as np

from triga.workers.links.exchange import GONE, Exchange
from triga.workers.links.interfaces import SILENCE_SECONDS, Unreachable
from triga.workers.links.parcels import Parcel
from triga.workers.protocol import Endpoint, LinkSpeed

_SECONDS = 0.3  # for each of the two figures
_LARGE = 2**18  # floats
_AT_ONCE = 4


def echo(exchange: Exchange, patience: float) -> None:
    """Until its one caller has gone."""
    while (arrival := exchange.receive(patience)) and arrival[1].kind != GONE:
        exchange.send(arrival[0], Parcel("echo"))


def measure(exchange: Exchange, endpoint: Endpoint) -> LinkSpeed:
    link = exchange.dial(endpoint)

    def round_trips(parcel: Parcel, count: int) -> float:
        times: list[float] = []
        while len(times) < 3 or sum(times) < _SECONDS:
            began = time.perf_counter()
            for _ in range(count):
                exchange.send(link, parcel)
            for _ in range(count):
                if not (arrival := exchange.receive(SILENCE_SECONDS)) or arrival[1].kind == GONE:
                    raise Unreachable("The link was cut while it was measured.")
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    small = round_trips(Parcel("small"), 1)
    large = round_trips(Parcel("large", {}, {"floats": np.zeros(_LARGE, np.float32)}), _AT_ONCE)
    return LinkSpeed(latency=small / 2, bandwidth=4 * _LARGE * _AT_ONCE / max(large - small, large / 10))
