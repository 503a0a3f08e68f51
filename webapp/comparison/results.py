"""What a comparison finds, for its page and for the API."""

import math
from typing import Literal, Self

from pydantic import BaseModel, Field

from triga.webapp.metrics.statistics import Estimate

Score = Literal["final", "return"]


class Interval(BaseModel):
    """A 95% stratified bootstrap interval. One run has none."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        low, high = (float(each) if math.isfinite(each) else None for each in estimate[1:])
        return cls(value=float(estimate.value), low=low, high=high)


class Profile(BaseModel):
    """The share of runs above each of the comparison's thresholds."""

    y: list[float]
    low: list[float] | None
    high: list[float] | None


class Reach(BaseModel):
    """The median over the finished runs on `env` with a curve, or None where no more than half reach the target."""

    reached: int
    runs: int
    steps: float | None
    seconds: float | None


class Contender(BaseModel):
    label: str
    experiments: list[int]
    scored: int = Field(description="Its runs that have finished with a score. Only they count.")
    under_way: int
    left_out: int = Field(description="Those that failed, were stopped or paused, or have no score.")
    emulated: bool = Field(False, description="Some of its runs were on the FPGA emulator.")
    has_too_few: bool = True
    iqm: Interval | None = None
    improvement: Interval | None = Field(None, description="The chance that a run of it beats one of the baseline.")
    profile: Profile | None = None
    reach: Reach | None = None


class Comparison(BaseModel):
    experiments: list[int]
    differences: dict[str, list[str]] = Field(description="Each setting that differs, with each experiment's value.")
    by: str
    contenders: list[Contender]
    baseline: int = Field(description="A place among the contenders.")
    score: Score = Field(description="The final evaluation, or the last mean return in training.")
    envs: list[str]
    scored_envs: list[str] = Field(description="Those on which every contender with a score has one.")
    scales: dict[str, tuple[float, float]] = Field(description="With several of those, the scores that are 0 and 1.")
    thresholds: list[float]
    env: str = Field(description="Of the target.")
    target: float | None
    target_metric: str
    verdict: str
    caution: str = Field(description="What makes the scores unfair to compare, if anything does.")
    seeds_wanted: dict[int, int] = Field(description="By experiment, how many more would make the statistics sound.")
