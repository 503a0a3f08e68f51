"""What a sweep varies. A draw has a number for each setting: the value in a range, or the place in a list."""

import math
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from triga.core.documents import with_value, write_yaml
from triga.core.fields import Number, Section, Whole
from triga.core.merging import overridden

Draw = dict[str, float]


class Range(Section):
    low: Number = Field(ge=-1e15, le=1e15)
    high: Number = Field(ge=-1e15, le=1e15)
    log: bool = False
    whole: bool | None = Field(None, description="Unset, whether the setting takes only whole numbers.")
    points: Whole = Field(3, ge=2, le=1000, description="In a grid.")

    @model_validator(mode="after")
    def _check(self) -> "Range":
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("With log, low must be above 0")
        if self.whole and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("low and high must be whole numbers")
        return self

    def tidy(self, number: float) -> float:
        """Within the range, and short enough to be typed again."""
        near = round(number) if self.whole else float(f"{number:.{3 + max(0, -math.floor(math.log10(self._spread)))}g}")
        inside = min(self.high, max(self.low, near))
        return int(inside) if self.whole else inside

    def share(self, number: float) -> float:
        low, high, at = (math.log(it) if self.log else it for it in (self.low, self.high, number))
        return (at - low) / (high - low)

    @property
    def _spread(self) -> float:
        return (self.high - self.low) / max(abs(self.low), abs(self.high))


Axis = Range | list[Any]
Space = dict[str, Axis]


def grid_of(axis: Axis) -> list[float]:
    if isinstance(axis, list):
        return list(range(len(axis)))
    spaced = (np.geomspace if axis.log else np.linspace)(axis.low, axis.high, axis.points)
    return list(dict.fromkeys(map(axis.tidy, spaced.tolist())))


def grid_size(space: Space) -> int:
    return math.prod(len(grid_of(axis)) for axis in space.values())


def grid_draw(space: Space, number: int) -> Draw:
    draw = {}
    for path in sorted(space):
        number, place = divmod(number, len(values := grid_of(space[path])))
        draw[path] = values[place]
    return draw


def perturbed(space: Space, draw: Draw, random: np.random.Generator) -> Draw:
    """Population-based training's: a number goes up or down a fifth, and a choice sometimes moves to a neighbour."""
    changed: Draw = {}
    for path in sorted(space):
        axis, old, way = space[path], draw[path], int(random.choice([-1, 1]))
        if isinstance(axis, list):
            changed[path] = min(len(axis) - 1, max(0, int(old) + way * (random.random() < 0.5)))
        else:
            stride = 0.2 * (old if axis.log else axis.high - axis.low)
            changed[path] = axis.tidy(old + way * max(stride, bool(axis.whole)))
    return changed


def settings_of(space: Space, draw: Draw, document: dict[str, Any]) -> dict[str, Any]:
    """A rate that the spec lets fall to zero still does."""
    settings = {}
    for path in sorted(space):
        axis = space[path]
        value = axis[int(draw[path])] if isinstance(axis, list) else draw[path]
        is_linear = str(value_at(document, path)).startswith("lin_") and isinstance(value, int | float)
        settings[path] = f"lin_{value!r}" if is_linear else value
    return settings


def with_settings(document: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    for path, value in settings.items():
        document = with_value(document, path, overridden(value_at(document, path), value) if _merges(path) else value)
    return document


def _merges(path: str) -> bool:
    """Whether a mapping that is set there keeps the keys that it does not name."""
    return path.startswith(("env_kwargs", "evaluation.env_kwargs", "hyperparameters."))


def value_at(document: Any, path: str) -> Any:
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def short_name(path: str) -> str:
    return path.removeprefix("hyperparameters.")


def text_of(value: Any) -> str:
    return write_yaml(value, one_line=True)
