"""The reports on sweeps and pipelines. Their field names are the API's JSON keys."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from triga.webapp.studies.models import StudyState
from triga.webapp.studies.sweeps.search_space import Params
from triga.webapp.studies.sweeps.winners import SettingsPeriod

_STOPPED_EARLY = "The seeds that stopped early, in order of step. Each counts with its final evaluation."
_LEVEL = "With a curriculum, the level that it is evaluated on."


class EarlyStop(BaseModel):
    step: int
    cause: str


class ExperimentScore(BaseModel):
    experiment: int | None
    score: float = Field(description="The mean of its seeds' final evaluations.")
    low: float | None = Field(description="The lower end of the 95% interval, by Student's t.")
    high: float | None
    seeds: int
    stopped_early: list[EarlyStop] = Field(description=_STOPPED_EARLY)


class TrialReport(BaseModel):
    number: int
    status: StudyState
    reason: str
    settings: dict[str, Any]
    params: Params = Field(exclude=True)
    score: float | None
    scores: list[float] = Field(description="Its score at each rung or round.")
    steps: int = Field(description="The step at which it was last scored.")
    stopped_early: list[EarlyStop] = Field(description=_STOPPED_EARLY)
    parent: int | None = Field(description="The trial from whose checkpoints it resumed.")
    experiment: int | None


class StudyReport(BaseModel):
    id: int
    name: str
    project: str
    status: StudyState
    reason: str
    url: str
    created: datetime
    ended: datetime | None
    planned_end: datetime | None = Field(description="When the latest plan has it end.")
    first_planned_end: datetime | None
    plans: int = Field(description="How many plans have been made.")
    document: dict[str, Any]
    can_retry: bool = Field(description="Whether a step or a trial that failed or was stopped can run again.")


class SweepReport(StudyReport):
    pipeline: int | None
    method: str
    trials_wanted: int
    trials: list[TrialReport] = Field(description="The leaderboard.")
    counts: dict[StudyState, int] = Field(description="How many of those trials are in each state.")
    not_begun: int = Field(description="How many trials it has not begun.")
    stage: int = Field(description="The rung or round that the search has reached, from 1.")
    stages: int = Field(description="How many rungs or rounds it has. Without halving or pbt, it has 1.")
    winner: TrialReport | None
    tied: list[int] = Field(description="The other trials that have the winner's score. The earliest of a tie wins.")
    schedule: list[SettingsPeriod] = Field(description="The winner's settings over its training. Only pbt has several.")
    winner_spec: dict[str, Any] | None = Field(description="A spec with the winner's last settings, on fresh seeds.")
    confirmed: ExperimentScore | None = Field(description="The winner on fresh seeds. Its own score is biased upwards.")
    importance: dict[str, float]


class StepReport(BaseModel):
    name: str
    kind: str
    env: str
    level: str | None = Field(description=_LEVEL)
    status: StudyState
    reason: str
    needs: list[str]
    held_back_by: str | None
    sweep: int | None
    counts: dict[StudyState, int] = Field(description="How many of a sweep's trials are in each state.")
    can_retry: bool
    experiment: int | None
    result: ExperimentScore | None
    video: str | None
    started: datetime | None
    ended: datetime | None


class PipelineResult(ExperimentScore):
    env: str
    level: str | None = Field(description=_LEVEL)
    step: str


class PipelineReport(StudyReport):
    steps: list[StepReport]
    results: list[PipelineResult] = Field(description="For each environment, the result of its last step to have one.")
