"""What a comparison finds, for its page and for the API."""

import math
from typing import Literal, Self

from pydantic import BaseModel, Field

from triga.webapp.metrics.statistics import Estimate

Score = Literal["final", "return"]
SCORE_NAMES: dict[Score, str] = {"final": "final evaluation", "return": "last training return"}


class Interval(BaseModel):
    """A 95% stratified bootstrap interval. One run has none."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        low, high = (float(each) if math.isfinite(each) else None for each in estimate[1:])
        return cls(value=float(estimate.value), low=low, high=high)


class PerformanceProfile(BaseModel):
    """The share of runs above each of the comparison's thresholds."""

    y: list[float]
    low: list[float] | None
    high: list[float] | None


class Reach(BaseModel):
    """The median over the finished runs on `env` with a curve, or None where no more than half reach the target."""

    reached: int
    runs: int
    steps: float | None
    seconds: float | None = Field(description="Of training, without queues, pauses and evaluations.")
    is_wall_time: bool = Field(description="The seconds are wall time: imported and logged runs have no other.")
    metrics: list[str] = Field(description="What its runs' return is called.")


class EnvScore(BaseModel):
    """A contender's runs on one environment, whether or not that counts towards its overall score."""

    scored: int
    steps: tuple[int, int] | None = Field(description="The fewest and the most steps at which they were scored.")
    iqm: Interval | None = Field(description="In the environment's own units.")


class Omission(BaseModel):
    reason: str
    runs: list[int]
    seeds: list[int]


class Contender(BaseModel):
    label: str
    experiments: list[int]
    scored: int = Field(description="Its runs whose scores on `scored_envs` make up its IQM.")
    under_way: int
    left_out: int = Field(description="Its other runs. `omissions` says why.")
    omissions: list[Omission]
    trained_further: list[int] = Field(description="Runs that count with the result of an earlier stage.")
    replay_lost: list[int] = Field(description="Runs that resumed without their replay.")
    by_env: dict[str, EnvScore]
    emulated: bool = Field(False, description="Some of its runs were on the FPGA emulator.")
    has_too_few: bool = True
    iqm: Interval | None = None
    improvement: Interval | None = Field(None, description="The chance that a run of it beats one of the baseline.")
    profile: PerformanceProfile | None = None
    reach: Reach | None = None


class Comparison(BaseModel):
    experiments: list[int]
    differences: dict[str, list[str]] = Field(description="Each setting that differs, with each experiment's value.")
    by: str
    contenders: list[Contender]
    baseline: int = Field(description="A place among the contenders.")
    score: Score = Field(description="The final evaluation, or the last mean return in training.")
    envs: list[str]
    experiment_envs: dict[int, str] = Field(description="By experiment, the one on which it is compared.")
    scored_envs: list[str] = Field(description="Those that count. Every contender that is ranked has a score on each.")
    tied_envs: list[str] = Field(description="Those that do not count, since every run has the same score there.")
    scales: dict[str, tuple[float, float]] = Field(description="With several scored_envs, the scores that are 0 and 1.")
    thresholds: list[float]
    env: str = Field(description="Of the target.")
    target: float | None
    target_metric: str
    verdict: str
    cautions: list[str] = Field(description="What makes the scores unfair to compare, if anything does.")
    caution: str = Field(description="Those as one text.")
    seeds_wanted: dict[int, int] = Field(description="By experiment, how many more would make the statistics sound.")
