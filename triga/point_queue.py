"""The points that a script has logged, until the server has them."""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsFloat

from triga.core.errors import shorten

MAX_METRICS = 100
_BYTES_PER_REQUEST = 500_000


class _AtLastStep(NamedTuple):
    """What has been logged of one metric at its last step."""

    step: int
    total: float
    calls: int


class PointQueue:
    """One thread may add points while another sends them."""

    def __init__(self) -> None:
        self._last_time = time.time()
        self._clock: tuple[float, float | None] = (0.0, time.monotonic())  # the seconds so far, and since when they run
        self._last: dict[str, _AtLastStep] = {}
        self._unsent: list[str] = []

    def __len__(self) -> int:
        return len(self._unsent)

    def add(self, step: int, values: Mapping[str, SupportsFloat], updates: int = 0) -> None:
        """Raises ValueError, and adds nothing, if the server could not store the point."""
        step, numbers = int(step), {str(name): _number(name, value) for name, value in values.items()}
        if not 0 <= step < 2**63:
            raise ValueError(f"Steps count from zero, and stay below 2**63. This one is {step}.")
        for name in numbers.keys() & self._last.keys():
            if step < self._last[name].step:
                raise ValueError(f"{name} is at step {self._last[name].step}, so step {step} cannot follow.")
        if len(self._last.keys() | numbers.keys()) > MAX_METRICS or not 0 <= updates < 2**63:
            raise ValueError(f"A run may have {MAX_METRICS} metrics, and its updates count from zero.")
        means = {name: self._mean_so_far(name, step, value) for name, value in numbers.items()}
        # Of two values at one step the server keeps the later, so the time must not go back with the system's clock.
        now = self._last_time = max(time.time(), self._last_time)
        point = {"step": step, "updates": int(updates), "seconds": self._seconds(), "time": now}
        self._unsent.append(json.dumps(point | {"values": means}))

    def point_without_values(self, step: int, updates: int) -> dict[str, Any]:
        """Returns a point that only says how far training has come."""
        return {"step": step, "updates": updates, "seconds": self._seconds(), "time": time.time(), "values": {}}

    def count_time(self, is_training: bool) -> None:
        """Stops or restarts the clock of the points' training time."""
        self._clock = (self._seconds(), time.monotonic() if is_training else None)

    def next_request(self) -> tuple[str, int]:
        """Returns a request's body with the oldest points, and how many it has."""
        count = size = 0
        while count < len(self._unsent) and size < _BYTES_PER_REQUEST:
            size += len(self._unsent[count])
            count += 1
        return '{"points":[' + ",".join(self._unsent[:count]) + "]}", count

    def remove_oldest(self, count: int) -> None:
        del self._unsent[:count]

    def thin_out(self) -> None:
        """Drops every other point. Only the thread that sends may call this."""
        del self._unsent[1 : len(self._unsent) : 2]

    def _seconds(self) -> float:
        seconds, since = self._clock
        return seconds if since is None else seconds + time.monotonic() - since

    def _mean_so_far(self, name: str, step: int, value: float) -> float:
        """Returns the mean of the metric's values at this step so far."""
        last = self._last.get(name)
        if last is None or last.step != step:
            last = _AtLastStep(step, 0.0, 0)
        last = self._last[name] = _AtLastStep(step, last.total + value, last.calls + 1)
        return last.total / last.calls


def _number(name: str, value: Any) -> float:
    """Also takes an array or a tensor of one element, such as a vector environment's reward."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} must be one number, not {shorten(value)}.") from None
