"""Turns the numbers in an environment's `info` into metrics."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from triga.workers.envs.wrapper_stack.autoreset import FINAL_OBSERVATION_KEYS

MAX_KEYS = 64
_MAX_DEPTH = 3
_NUMBER_TYPES = (int, float, np.integer, np.floating, np.bool_)
_NOT_CHARTED = ("is_success", *FINAL_OBSERVATION_KEYS)


def as_number(value: Any) -> float | None:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1:  # It is an array or a tensor.
        value = value.item()
    if not isinstance(value, _NUMBER_TYPES):
        return None
    if isinstance(value, int) and value.bit_length() > 1000:  # A float could not hold it.
        return None
    return float(value)


def read_success(info: Mapping[Any, Any]) -> float | None:
    """1 or 0 for the `is_success` in an episode's last info, or None if it has none."""
    value = as_number(info.get("is_success"))
    if value is None and isinstance(info.get("final_info"), Mapping):  # The environment resets itself.
        value = as_number(info["final_info"].get("is_success"))
    return None if value is None else float(value > 0)


class InfoReport(NamedTuple):
    """What an InfoMeans sends to the one in another process."""

    totals: dict[str, list[float]]
    overflowed: bool = False
    has_masks: bool = False


class InfoMeans:
    """Keeps each number's mean over the steps that gave it, since the means were last taken."""

    def __init__(self) -> None:
        self.overflowed = False  # There were more than MAX_KEYS names.
        self.has_masks = False
        self._totals: dict[str, list[float]] = {}  # Each name has its sum and its count.

    def add(self, info: Mapping[Any, Any], prefix: str = "info/", depth: int = 1) -> None:
        for key, value in info.items():
            number = as_number(value)
            if number is None:
                if key == "action_mask":
                    self.has_masks = True
                if isinstance(value, Mapping) and depth < _MAX_DEPTH and key not in _NOT_CHARTED:
                    self.add(value, f"{prefix}{key}/", depth + 1)
                continue
            name = f"{prefix}{key}"
            total = self._totals.get(name)
            if total is not None:
                total[0] += number
                total[1] += 1
            elif key not in _NOT_CHARTED:
                if len(self._totals) < MAX_KEYS:
                    self._totals[name] = [number, 1]
                else:
                    self.overflowed = True

    def merge(self, report: InfoReport) -> None:
        self.overflowed |= report.overflowed
        self.has_masks |= report.has_masks
        for name, (total, count) in report.totals.items():
            if name in self._totals or len(self._totals) < MAX_KEYS:
                old_total, old_count = self._totals.get(name, [0.0, 0])
                self._totals[name] = [old_total + total, old_count + count]
            else:
                self.overflowed = True

    def take_report(self) -> InfoReport:
        taken = {name: [total, count] for name, (total, count) in self._totals.items() if count}
        self._totals = {name: [0.0, 0] for name in self._totals}  # The names stay, and still count towards the limit.
        return InfoReport(taken, self.overflowed, self.has_masks)

    def take_means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.take_report().totals.items()}
