"""The result of a comparison, for its page and for the API. The field names are the API's JSON keys."""

import math
from typing import Literal, Self

from pydantic import BaseModel, Field

from triga.webapp.metrics.statistics import IntervalEstimate

ScoreKind = Literal["final", "return"]
SCORE_NAMES: dict[ScoreKind, str] = {"final": "final evaluation", "return": "last training return"}


class BootstrapInterval(BaseModel):
    """A value with its 95% stratified bootstrap interval. A single run has no interval."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def from_estimate(cls, estimate: IntervalEstimate) -> Self:
        low, high = (float(end) if math.isfinite(end) else None for end in (estimate.low, estimate.high))
        return cls(value=float(estimate.value), low=low, high=high)


class PerformanceProfile(BaseModel):
    """The share of runs above each of the comparison's thresholds."""

    y: list[float]
    low: list[float] | None
    high: list[float] | None


class TimeToTarget(BaseModel):
    """Medians over the finished runs on `env` that have a curve. They are None unless most runs reach the target."""

    reached: int
    runs: int
    steps: float | None
    seconds: float | None = Field(description="Training time, without queues, pauses and evaluations.")
    is_wall_time: bool = Field(description="The seconds are wall time: imported and logged runs have no other.")
    metrics: list[str] = Field(description="The metrics that hold these runs' return.")


class EnvScore(BaseModel):
    """A method's score on one environment, whether or not that counts towards its overall score."""

    scored: int
    steps: tuple[int, int] | None = Field(description="The fewest and the most steps at which its runs were scored.")
    iqm: BootstrapInterval | None = Field(description="The interquartile mean, in the environment's own units.")


class Omission(BaseModel):
    reason: str
    runs: list[int]
    seeds: list[int]


class MethodResult(BaseModel):
    label: str
    experiments: list[int]
    scored: int = Field(description="How many of its runs on `scored_envs` make up its IQM.")
    under_way: int
    left_out: int = Field(description="How many of its runs do not count. `omissions` says why.")
    omissions: list[Omission]
    trained_further: list[int] = Field(description="Runs that count with the result of an earlier stage.")
    replay_lost: list[int] = Field(description="Runs that resumed without their replay.")
    by_env: dict[str, EnvScore]
    emulated: bool = Field(False, description="Some of its runs were on the FPGA emulator.")
    has_too_few: bool = True
    iqm: BootstrapInterval | None = None
    improvement: BootstrapInterval | None = Field(None, description="Its probability of improvement over the baseline.")
    profile: PerformanceProfile | None = None
    reach: TimeToTarget | None = None


class Comparison(BaseModel):
    experiments: list[int]
    differences: dict[str, list[str]] = Field(description="Each setting that differs, with each experiment's value.")
    by: str
    methods: list[MethodResult] = Field(serialization_alias="contenders", description="The methods that are compared.")
    baseline: int = Field(description="The baseline's index among the methods.")
    score: ScoreKind = Field(description="The final evaluation, or the last mean return in training.")
    envs: list[str]
    experiment_envs: dict[int, str] = Field(description="The environment on which each experiment is compared.")
    scored_envs: list[str] = Field(description="The environments that count. Every ranked method has a score on each.")
    tied_envs: list[str] = Field(description="The environments that do not count, since all runs tie there.")
    scales: dict[str, tuple[float, float]] = Field(description="With several scored_envs, the scores that are 0 and 1.")
    thresholds: list[float]
    env: str = Field(description="The environment on which the target is timed.")
    target: float | None
    target_metric: str
    verdict: str
    cautions: list[str] = Field(description="What makes the scores unfair to compare, if anything does.")
    caution: str = Field(description="The cautions as one text.")
    seeds_wanted: dict[int, int] = Field(description="How many more seeds each experiment needs for sound statistics.")
