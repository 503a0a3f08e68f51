"""The spec's `curriculum` section: the levels that an environment goes through, and when it moves on."""

import bisect
import itertools
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, JsonValue, model_validator

from triga.core.documents import write_yaml
from triga.core.fields import Section, Whole, validate_as

MAX_LEVELS = 100

_Step = Annotated[Whole, Field(ge=1, le=10**12)]
_Steps = _Step | list[_Step]
_Returns = Annotated[FiniteFloat, Field(strict=True)] | list[Annotated[FiniteFloat, Field(strict=True)]]


def _require_public_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise ValueError("Must be one public name, such as difficulty, without dots or a leading underscore")
    return name


def _validate_steps(value: Any) -> Any:
    steps = validate_as(_Steps, value, "Must be the steps of each level, or a list of the steps at which to move on")
    if isinstance(steps, list) and any(earlier >= later for earlier, later in itertools.pairwise(steps)):
        raise ValueError("Must rise, since each is counted from the start of the run")
    return steps


def _validate_returns(value: Any) -> Any:
    return validate_as(_Returns, value, "Must be a return, or a list of one return for each level but the last")


_PublicName = Annotated[str, AfterValidator(_require_public_name)]


class CurriculumSettings(Section):
    """A level is an index into `values`. Users see levels counted from 1."""

    attribute: _PublicName | None = Field(
        None, description="The attribute of the environment, or of a wrapper, that is set to each level's value."
    )
    method: _PublicName | None = Field(
        None, description="In place of attribute: the method that is called with each level's value."
    )
    values: list[JsonValue] = Field(
        min_length=2,
        max_length=MAX_LEVELS,
        description="Each level's value, such as [1, 2, 3]. The last is the task, which evaluations and videos use.",
    )
    steps: Annotated[int | list[int], BeforeValidator(_validate_steps)] | None = Field(
        None, description="Move on after every so many steps, or at the steps of a list such as [10000, 30000]."
    )
    reward_threshold: Annotated[float | list[float], BeforeValidator(_validate_returns)] | None = Field(
        None, description="In place of steps: move on at this mean return in training. A list gives one for each move."
    )
    episodes: Whole = Field(
        20, ge=1, le=1000, description="How many of the level's latest episodes reward_threshold takes the mean of."
    )
    mid_episode: bool = Field(False, description="Change the level at once. Otherwise each copy changes at its reset.")

    @model_validator(mode="after")
    def _require_consistent(self) -> Self:
        if (self.attribute is None) == (self.method is None):
            raise ValueError("Must have one of attribute and method")
        if (self.steps is None) == (self.reward_threshold is None):
            raise ValueError("Must have one of steps and reward_threshold")
        for name, moves in (("steps", self.steps), ("reward_threshold", self.reward_threshold)):
            if isinstance(moves, list) and len(moves) != self.last_level:
                raise ValueError(
                    f"{name} must list {self.last_level}, one for each move between {len(self.values)} values, "
                    f"and lists {len(moves)}"
                )
        return self

    @property
    def name(self) -> str:
        return self.attribute or self.method or ""

    @property
    def last_level(self) -> int:
        return len(self.values) - 1

    @property
    def move_steps(self) -> list[int]:
        """The step at which each level but the first begins. It is empty if returns decide that."""
        if isinstance(self.steps, int):
            return [self.steps * level for level in range(1, len(self.values))]
        return self.steps or []

    def scheduled_level(self, step: int) -> int:
        return bisect.bisect_right(self.move_steps, step)

    def threshold_of(self, level: int) -> float | None:
        """The mean return at which the level ends. The last has none, and neither has a schedule of steps."""
        if level >= self.last_level:
            return None
        return self.reward_threshold[level] if isinstance(self.reward_threshold, list) else self.reward_threshold

    def shares_levels(self, other: "CurriculumSettings", level: int) -> bool:
        """Whether a run that has come to `level` of one curriculum has come as far in the other."""
        return self.name == other.name and self.values[: level + 1] == other.values[: level + 1]

    def describe(self, level: int) -> str:
        value = write_yaml(self.values[level], one_line=True)[:100]
        return f"{self.name} = {value}" if self.attribute else f"{self.name}({value})"

    def is_overridden_by(self, env_kwargs: Mapping[str, Any]) -> bool:
        """Whether an evaluation's own arguments name the setting, as `size` does for `size` and for `set_size`."""
        return self.name in env_kwargs or self.name.removeprefix("set_") in env_kwargs
