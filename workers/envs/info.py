"""The numbers in `info`, as metrics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_KEYS = 64
_MAX_DEPTH = 3
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_NOT_CHARTED = ("is_success", "final_obs", "final_observation", "terminal_observation")


def as_number(value: Any) -> float | None:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1:  # an array or a tensor
        value = value.item()
    if not isinstance(value, _NUMBERS) or (isinstance(value, int) and value.bit_length() > 1000):
        return None
    return float(value)


def read_success(info: Mapping[Any, Any]) -> float | None:
    """From an episode's last info. None if it does not say, which is a failure once any other episode says."""
    value = as_number(info.get("is_success"))
    if value is None and isinstance(info.get("final_info"), Mapping):  # of an environment that resets itself
        value = as_number(info["final_info"].get("is_success"))
    return None if value is None else float(value > 0)


class InfoMeans:
    """Each number's mean over the steps that gave it, since the last point."""

    def __init__(self) -> None:
        self._totals: dict[str, list[float]] = {}
        self.overflowed = self.has_masks = False

    def add(self, info: Mapping[Any, Any], prefix: str = "info/", depth: int = 1) -> None:
        for key, value in info.items():
            if (amount := as_number(value)) is None:
                self.has_masks |= key == "action_mask"
                if isinstance(value, Mapping) and depth < _MAX_DEPTH and key not in _NOT_CHARTED:
                    self.add(value, f"{prefix}{key}/", depth + 1)
            elif (total := self._totals.get(name := f"{prefix}{key}")) is not None:
                total[0] += amount
                total[1] += 1
            elif key not in _NOT_CHARTED:
                if len(self._totals) < MAX_KEYS:
                    self._totals[name] = [amount, 1]
                else:
                    self.overflowed = True

    def merge(self, totals: Mapping[str, list[float]], overflowed: bool) -> None:
        """Take in what another has given from `take_totals`."""
        self.overflowed |= overflowed
        for name, (amount, count) in totals.items():
            if name in self._totals or len(self._totals) < MAX_KEYS:
                before = self._totals.get(name, [0.0, 0])
                self._totals[name] = [before[0] + amount, before[1] + count]
            else:
                self.overflowed = True

    def take_totals(self) -> dict[str, list[float]]:
        totals, self._totals = self._totals, {name: [0.0, 0] for name in self._totals}
        return {name: total for name, total in totals.items() if total[1]}

    def take_means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.take_totals().items()}
