"""A sweep's search space: for each setting, a range of numbers or a list of choices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from triga.core.fields import Number, Section, Whole
from triga.kernels.algorithms.common.schedule_fields import with_size
from triga.webapp.studies import spec_paths


class SearchRange(Section):
    low: Number = Field(ge=-1e15, le=1e15)
    high: Number = Field(ge=-1e15, le=1e15)
    log: bool = False
    whole: bool | None = Field(None, description="Try only whole numbers. Unset, the setting's type decides.")
    points: Whole = Field(3, ge=2, le=1000, description="How many values a grid takes from the range.")

    @model_validator(mode="after")
    def _check(self) -> "SearchRange":
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("With log, low must be above 0")
        if self.whole and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("low and high must be whole numbers")
        return self

    def snap(self, number: float) -> float:
        """Rounds the number so that it is short enough to type, and clips it to the range."""
        if self.whole:
            return int(self.clip(round(number)))
        relative_width = (self.high - self.low) / max(abs(self.low), abs(self.high))
        digits = 3 + max(0, -math.floor(math.log10(relative_width)))
        return self.clip(float(f"{number:.{digits}g}"))

    def clip(self, number: float) -> float:
        return min(self.high, max(self.low, number))

    def normalise(self, number: float) -> float:
        """Maps `low` to 0 and `high` to 1, on the range's own scale."""
        low, high, position = (math.log(value) if self.log else value for value in (self.low, self.high, number))
        return (position - low) / (high - low)


SearchAxis = SearchRange | list[Any]
SearchSpace = dict[str, SearchAxis]  # by the setting's path
Params = dict[str, float]  # a point in a search space: for each path, a value of its range or an index into its list


def boundary_values(axis: SearchAxis) -> list[float]:
    """Returns every index of a list, or the two ends of a range."""
    return list(range(len(axis))) if isinstance(axis, list) else [axis.snap(axis.low), axis.snap(axis.high)]


def grid_size(space: SearchSpace) -> int:
    return math.prod(len(_grid_values(axis)) for axis in space.values())


def grid_point(space: SearchSpace, number: int) -> Params:
    return nth_combination({path: _grid_values(space[path]) for path in sorted(space)}, number)


def nth_combination(values_by_path: Mapping[str, Sequence[float]], number: int) -> Params:
    """Counts through the combinations of the values, with the first path's changing fastest."""
    params = {}
    for path, values in values_by_path.items():
        number, index = divmod(number, len(values))
        params[path] = values[index]
    return params


def perturb(space: SearchSpace, params: Params, rng: np.random.Generator) -> Params:
    """PBT's exploration: a number goes up or down by a fifth, and a choice moves to a neighbour half of the time."""
    perturbed: Params = {}
    for path in sorted(space):
        axis, value = space[path], params[path]
        direction = int(rng.choice([-1, 1]))
        if isinstance(axis, list):
            index = int(value) + direction if rng.random() < 0.5 else int(value)
            perturbed[path] = min(len(axis) - 1, max(0, index))
        else:
            distance = 0.2 * (value if axis.log else axis.high - axis.low)
            if axis.whole:
                distance = max(distance, 1)
            perturbed[path] = axis.snap(value + direction * distance)
    return perturbed


def chosen_value(axis: SearchAxis, param: float) -> Any:
    return axis[int(param)] if isinstance(axis, list) else param


def to_settings(space: SearchSpace, params: Params, document: dict[str, Any]) -> dict[str, Any]:
    """Returns each setting's value. A setting that has a schedule in the spec keeps it."""
    settings = {}
    for path in sorted(space):
        value = chosen_value(space[path], params[path])
        is_number = path.startswith("hyperparameters.") and type(value) in (int, float)
        settings[path] = with_size(spec_paths.value_at(document, path), value) if is_number else value
    return settings


def apply_params(space: SearchSpace, params: Params, document: dict[str, Any]) -> dict[str, Any]:
    """Returns the spec with the settings that `params` stand for."""
    return spec_paths.with_settings(document, to_settings(space, params, document))


def _grid_values(axis: SearchAxis) -> list[float]:
    if isinstance(axis, list):
        return list(range(len(axis)))
    spacing = np.geomspace if axis.log else np.linspace
    return list(dict.fromkeys(map(axis.snap, spacing(axis.low, axis.high, axis.points).tolist())))
