"""A setting's value as a function of a run's progress. opencl/agent/schedules.cl computes the same values."""

import math
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

MAX_POINTS = 32


class Interpolation(IntEnum):
    """How a value gets from one point to the next. The numbers are those of schedules.cl."""

    LINEAR = 0
    COSINE = 1
    EXPONENTIAL = 2  # Both values must be above zero.
    STEP = 3  # The value changes only at the next point.

    def between(self, start: float, end: float, fraction: Any) -> Any:
        if self is Interpolation.LINEAR:
            return start + (end - start) * fraction
        if self is Interpolation.COSINE:  # The square equals (1 + cos(π fraction)) / 2, and is precise near zero.
            return end + (start - end) * math.sin(math.pi / 2 * (1 - fraction)) ** 2
        if self is Interpolation.EXPONENTIAL:
            return start * math.exp(math.log(end / start) * fraction)
        return start


class Point(NamedTuple):
    progress: float
    value: float
    interpolation: Interpolation = Interpolation.LINEAR  # up to the next point


@dataclass(frozen=True)
class Schedule:
    """The first point is at progress 0, and the others follow in order. The last value holds after the last point."""

    points: tuple[Point, ...]

    @classmethod
    def constant(cls, value: float) -> Self:
        return cls((Point(0.0, value),))

    @classmethod
    def linear(cls, first: float, last: float) -> Self:
        return cls((Point(0.0, first), Point(1.0, last)))

    @property
    def first(self) -> float:
        return self.points[0].value

    @property
    def is_constant(self) -> bool:
        return len(self.points) == 1

    def at(self, progress: float) -> float:
        if self.is_constant:
            return self.first
        if not isinstance(progress, Real):
            return self._at_tensor(progress)  # type: ignore[no-any-return]
        for start, end in pairwise(self.points):
            # A kernel has the progress in float32, and every back end must take a step at the same update.
            if np.float32(progress) < np.float32(end.progress):
                fraction = max(0.0, (progress - start.progress) / (end.progress - start.progress))
                return float(start.interpolation.between(start.value, end.value, fraction))
        return self.points[-1].value

    def _at_tensor(self, progress: Any) -> Any:
        """The compiler passes a tensor to a plug-in's loss as its progress, so this has no branch on it."""
        value = self.points[-1].value
        for start, end in reversed(list(pairwise(self.points))):
            fraction = ((progress - start.progress) / (end.progress - start.progress)).clamp(0, 1)
            inside = progress.new_zeros(()) + start.interpolation.between(start.value, end.value, fraction)
            value = inside.where(progress < end.progress, value)
        return value

    def _refuse_as_number(self, *others: object) -> NoReturn:
        raise TypeError(
            "This setting follows a schedule, so it is not one number. Call its at(progress), or for ent_coef, read "
            "self.config.ent_coef inside loss or stepped, where it is the current value."
        )

    __float__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse_as_number
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_as_number


def as_schedule(setting: float | Schedule) -> Schedule:
    return setting if isinstance(setting, Schedule) else Schedule.constant(setting)
