"""Measures a link's latency and bandwidth: one side echoes, and the other times the round trips."""

import statistics
import time

import numpy as np

from triga.core.protocol import Endpoint, LinkSpeed
from triga.kernels.interfaces import Floats
from triga.workers.training.transport.interfaces import SILENCE_SECONDS, LinkError
from triga.workers.training.transport.multiplexer import LinkClosed, Multiplexer
from triga.workers.training.transport.packets import RoleMessage

_SECONDS_PER_FIGURE = 0.3
_PAYLOAD_FLOATS = 2**18
_PAYLOADS_IN_FLIGHT = 4


class Ping(RoleMessage):
    pass


class Payload(RoleMessage):
    floats: Floats


def echo(multiplexer: Multiplexer, timeout: float) -> None:
    """Answers each message until the other side closes the link, or is silent for `timeout` seconds."""
    while received := multiplexer.receive(timeout):
        link, message = received
        if isinstance(message, LinkClosed):
            return
        multiplexer.send(link, Ping())


def measure(multiplexer: Multiplexer, endpoint: Endpoint) -> LinkSpeed:
    link = multiplexer.connect(endpoint)

    def median_seconds(message: RoleMessage, count: int) -> float:
        times: list[float] = []
        while len(times) < 3 or sum(times) < _SECONDS_PER_FIGURE:
            began = time.perf_counter()
            for _ in range(count):
                multiplexer.send(link, message)
            for _ in range(count):
                received = multiplexer.receive(SILENCE_SECONDS)
                if not received or isinstance(received[1], LinkClosed):
                    raise LinkError("The link closed while it was being measured.")
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    round_trip = median_seconds(Ping(), 1)
    payload = Payload(np.zeros(_PAYLOAD_FLOATS, np.float32))
    loaded_trip = median_seconds(payload, _PAYLOADS_IN_FLIGHT)
    transfer_seconds = max(loaded_trip - round_trip, loaded_trip / 10)
    return LinkSpeed(latency=round_trip / 2, bandwidth=payload.floats.nbytes * _PAYLOADS_IN_FLIGHT / transfer_seconds)
