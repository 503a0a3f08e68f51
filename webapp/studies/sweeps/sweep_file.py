"""The keys of a sweep's file, and the stages that they imply."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from triga.core.fields import AnyCase, Number, Section, Whole
from triga.core.spec import MAX_SEEDS
from triga.core.units import parse_duration
from triga.webapp.studies.sweeps.search_space import SearchRange, SearchSpace

MAX_TRIALS, MAX_RUNS, MAX_SETTINGS, MAX_CHOICES = 1000, 5000, 20, 100


class HalvingSettings(Section):
    factor: Whole = Field(3, ge=2, le=10, description="One trial in this many goes on, to this many times the steps.")
    rungs: Whole = Field(3, ge=2, le=8)


class PbtSettings(Section):
    rounds: Whole = Field(5, ge=2, le=100)
    replace: Number = Field(0.25, gt=0, le=0.5, description="The share of trials that is replaced after each round.")


def _check_duration(text: str) -> str:
    if not parse_duration(text):
        raise ValueError("Must be longer than 0 seconds")
    return text


def _read_halving(value: Any) -> Any:
    """`halving: true` stands for the defaults, and `halving: false` for none."""
    if isinstance(value, bool):
        return {} if value else None
    return value


class SweepBudget(Section):
    steps: Whole | None = Field(None, ge=1, description="The most steps of all trials together.")
    time: Annotated[str, AfterValidator(_check_duration)] | None = None


class StudyStage(NamedTuple):
    """Runs of one step that may go side by side, and must all end before the step's next stage."""

    runs: int
    first_step: int
    last_step: int
    max_concurrent: int = 0  # 0 for no limit

    @property
    def length(self) -> int:
        return self.last_step - self.first_step


class Sweep(Section):
    search: dict[str, Any] = Field(min_length=1, max_length=MAX_SETTINGS)
    method: Annotated[Literal["grid", "random", "tpe", "pbt"], AnyCase] = "tpe"
    trials: Whole | None = Field(None, ge=1)
    seeds: Whole | None = Field(None, ge=1, le=MAX_SEEDS, description="Seeds for each trial. Unset, the spec's.")
    halving: Annotated[HalvingSettings | None, BeforeValidator(_read_halving)] = None
    pbt: PbtSettings | None = None
    budget: SweepBudget = SweepBudget()
    confirm: Whole = Field(5, ge=0, le=MAX_SEEDS, description="Fresh seeds for the winner.")
    parallel: Whole | None = Field(None, ge=1, le=MAX_TRIALS, description="The most trials at once.")
    seed: Whole = Field(0, ge=0, lt=2**31, description="The seed of the search itself.")

    @cached_property
    def space(self) -> SearchSpace:
        axes = sorted(self.search.items())
        return {path: axis if isinstance(axis, list) else SearchRange.model_validate(axis) for path, axis in axes}

    @property
    def stage_name(self) -> str:
        return "round" if self.pbt else "rung"

    def scoring_steps(self, steps: int) -> list[int]:
        """Returns the training steps at which trials are scored: one for each rung or round."""
        if self.halving:
            return [steps // self.halving.factor**rungs_left for rungs_left in reversed(range(self.halving.rungs))]
        rounds = self.pbt.rounds if self.pbt else 1
        return [steps * (number + 1) // rounds for number in range(rounds)]

    def count_trials_at(self, stage: int) -> int:
        reduction = self.halving.factor**stage if self.halving else 1
        return math.ceil((self.trials or 0) / reduction)

    def search_stages(self, steps: int) -> list[StudyStage]:
        seeds = self.seeds or 1
        stages = []
        for stage, (first_step, last_step) in enumerate(pairwise([0, *self.scoring_steps(steps)])):
            max_concurrent = seeds * self.parallel if self.parallel and stage == 0 else 0
            stages.append(StudyStage(seeds * self.count_trials_at(stage), first_step, last_step, max_concurrent))
        return stages

    def stages(self, steps: int) -> list[StudyStage]:
        """Returns the stages of the search, followed by those of the winner's confirmation."""
        search = self.search_stages(steps)
        if not self.confirm:
            return search
        if self.pbt:  # A population's winner is a schedule of settings, so it is confirmed round by round.
            return search + [StudyStage(self.confirm, stage.first_step, stage.last_step) for stage in search]
        return [*search, StudyStage(self.confirm, 0, steps)]
