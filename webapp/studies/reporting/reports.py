"""Studies as far as a user may see them, and what their pages and the API say of them."""

import json
import math
from collections import defaultdict
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from pydantic import BaseModel, Field

from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.metrics import statistics
from triga.webapp.studies import spec_paths
from triga.webapp.studies.models import SETBACKS, Status, Step, Study, Trial
from triga.webapp.studies.pipelines import pipeline_executor, retries
from triga.webapp.studies.reporting import summaries
from triga.webapp.studies.sweeps import samplers, sweep_executor, winners
from triga.webapp.studies.sweeps.sweep_file import Sweep


class Outcome(BaseModel):
    experiment: int | None
    score: float = Field(description="The mean of its seeds' final evaluations.")
    low: float | None = Field(description="Of the 95% interval, by Student's t.")
    high: float | None
    seeds: int


class TrialReport(BaseModel):
    number: int
    status: Status
    reason: str
    settings: dict[str, Any]
    draw: spec_paths.Draw = Field(exclude=True)
    score: float | None
    scores: list[float] = Field(description="At each rung or round.")
    steps: int = Field(description="At which it had its score.")
    parent: int | None = Field(description="The trial from whose checkpoints it went on.")
    experiment: int | None


class StudyReport(BaseModel):
    id: int
    name: str
    project: str
    status: Status
    reason: str
    url: str
    created: datetime
    ended: datetime | None
    planned_end: datetime | None = Field(description="By the latest plan.")
    first_planned_end: datetime | None
    plans: int = Field(description="How many have been made.")
    document: dict[str, Any]
    can_retry: bool = Field(description="Whether a step or a trial that failed or was stopped can run again.")


class SweepReport(StudyReport):
    pipeline: int | None
    method: str
    trials_wanted: int
    trials: list[TrialReport] = Field(description="The leaderboard.")
    counts: dict[Status, int] = Field(description="How many of those trials are in each state.")
    not_begun: int = Field(description="How many trials it has not begun.")
    stage: int = Field(description="The rung or round that the search has reached, from 1.")
    stages: int = Field(description="How many rungs or rounds it has. Without halving or pbt, 1.")
    winner: TrialReport | None
    tied: list[int] = Field(description="The other trials that have the winner's score. The earliest of a tie wins.")
    schedule: list[winners.Period] = Field(description="The winner's settings over its training. Only pbt has several.")
    winner_spec: dict[str, Any] | None = Field(description="A spec with the winner's last settings, on fresh seeds.")
    confirmed: Outcome | None = Field(description="The winner on fresh seeds. Its own score is biased upwards.")
    importance: dict[str, float]


class StepReport(BaseModel):
    name: str
    kind: str
    env: str
    status: Status
    reason: str
    needs: list[str]
    held_back_by: str | None
    sweep: int | None
    counts: dict[Status, int] = Field(description="How many of a sweep's trials are in each state.")
    can_retry: bool
    experiment: int | None
    result: Outcome | None
    video: str | None
    started: datetime | None
    ended: datetime | None


class PipelineResult(Outcome):
    env: str
    step: str


class PipelineReport(StudyReport):
    steps: list[StepReport]
    results: list[PipelineResult] = Field(description="For each environment, that of its last step to have one.")


def studies_for(user: User) -> QuerySet[Study]:
    return Study.objects.filter(project__in=access.projects_of(user)).select_related("project")


def sweeps_for(user: User) -> QuerySet[Step]:
    return (
        Step.objects.filter(kind="sweep", study__in=studies_for(user)).select_related("study__project").order_by("-pk")
    )


def winner_spec_for(user: User, sweep: int) -> dict[str, Any]:
    """What "Launch with these settings" starts from."""
    step = get_object_or_404(sweeps_for(user), pk=sweep, winner__isnull=False)
    assert step.winner
    return winners.spec_to_launch(step, step.winner)


def build_sweep_report(step: Step) -> SweepReport:
    sweep, everything = step.sweep, {trial.pk: trial for trial in step.trials.all()}
    halts, searched = [0, *step.halts], [trial for trial in everything.values() if not trial.confirms]
    winner = everything.get(step.winner_id or 0)
    ranked = {
        trial.pk: TrialReport(
            number=trial.number,
            status=Status(trial.state),
            reason=trial.reason,
            settings=spec_paths.settings_of(sweep.space, trial.draw, step.spec),
            draw=trial.draw,
            score=trial.score,
            scores=trial.scores,
            steps=halts[len(trial.scores)],
            parent=everything[trial.parent_id].number if trial.parent_id in everything else None,
            experiment=trial.experiment_id,
        )
        for trial in sorted(searched, key=lambda it: it.merit, reverse=True)
    }
    own = {"id": step.pk, "name": str(step), "url": step.get_absolute_url(), "ended": step.ended}
    state = step.study.state if step.study.is_sweep else step.state
    result, seen = (
        everything.get(step.result_id or 0),
        json.dumps([step.sweep_document, sweep_executor.seen_in(everything.values())]),
    )
    reason = f"{summaries.sweep_remarks(step, searched)} {'' if step.reason else step.study.note}".strip()
    return SweepReport(
        **_progress(step.study, step.pk) | own | {"status": state, "reason": reason},
        can_retry=_can_retry(step, searched),
        pipeline=None if step.study.is_sweep else step.study_id,
        method=sweep.method,
        trials_wanted=sweep.trials or 0,
        trials=list(ranked.values()),
        counts=summaries.count_states(searched),
        not_begun=sweep_executor.count_undrawn(step, searched),
        stage=len(winner.scores) if winner else step.stage + 1,
        stages=len(step.halts),
        winner=ranked.get(step.winner_id or 0),
        tied=winners.tied_with(winner, searched) if winner else [],
        schedule=winners.schedule_of(step, winner) if winner else [],
        winner_spec=winners.spec_to_launch(step, winner) if winner else None,
        confirmed=_outcome(result) if result and result.confirms else None,
        importance=_importance(seen),
    )


def build_pipeline_report(study: Study) -> PipelineReport:
    steps, experiments = list(study.steps.select_related("result")), defaultdict(list)
    for step_id, experiment in (
        Trial.objects.filter(step__study=study).exclude(step__kind="sweep").values_list("step", "experiment")
    ):
        experiments[step_id].append(experiment)
    blocked, searched = pipeline_executor.held_back(steps), defaultdict(list)
    for trial in Trial.objects.filter(step__study=study, step__kind="sweep", confirms=False):
        searched[trial.step_id].append(trial)
    reports = [
        StepReport(
            name=step.name,
            kind=step.kind,
            env=step.spec["env"],
            status=Status(step.state),
            reason=summaries.sweep_remarks(step, searched[step.pk]) if step.kind == "sweep" else step.reason,
            needs=step.needs,
            held_back_by=blocked.get(step.name),
            sweep=step.pk if step.kind == "sweep" else None,
            counts=summaries.count_states(searched[step.pk]),
            can_retry=_can_retry(step, searched[step.pk]),
            experiment=step.result.experiment_id if step.result else next(iter(experiments[step.pk]), None),
            result=_outcome(step.result) if step.result and step.kind != "video" else None,
            video=_video_url(step),
            started=step.started,
            ended=step.ended,
        )
        for step in steps
    ]
    results = [
        PipelineResult(env=step.spec["env"], step=step.name, **_outcome(step.result).model_dump())
        for step in summaries.final_steps(steps)
        if step.result
    ]
    can_retry = any(report.can_retry for report in reports)
    return PipelineReport(**_progress(study), steps=reports, results=results, can_retry=can_retry)


def _can_retry(step: Step, searched: list[Trial]) -> bool:
    return step.state in SETBACKS or bool(retries.retriable_trials(step, searched))


def _progress(study: Study, step: int | None = None) -> dict[str, Any]:
    def end_of(plan: Any) -> datetime | None:
        end = plan and (plan["spans"].get(str(step), [0, 0])[1] if step else plan["end"])
        return datetime.fromtimestamp(end, UTC) if end else None

    return {
        **{name: getattr(study, name) for name in ("id", "name", "created", "ended", "document")},
        "project": study.project.name,
        "status": study.state,
        "reason": study.note,
        "url": study.get_absolute_url(),
        "planned_end": end_of(study.plan),
        "first_planned_end": end_of(study.first_plan),
        "plans": study.plan["number"] if study.plan else 0,
    }


def _outcome(trial: Trial) -> Outcome:
    estimate, _ = statistics.band(np.array(trial.returns)[:, None], trims=False)
    low, high = (float(end[0]) if math.isfinite(end[0]) and len(trial.returns) > 1 else None for end in estimate[1:])
    return Outcome(experiment=trial.experiment_id, score=trial.score or 0, low=low, high=high, seeds=len(trial.returns))


def _video_url(step: Step) -> str | None:
    video = pipeline_executor.video_of(step) if (step.kind, step.state) == ("video", Status.FINISHED) else None
    return f"/api/v1/runs/{video.policy.run_id}/videos/{video.pk}" if video else None


@lru_cache(maxsize=32)
def _importance(evidence: str) -> dict[str, float]:
    """An open page asks every few seconds."""
    sweep, seen = json.loads(evidence)
    return samplers.importances(Sweep.model_validate(sweep).space, [samplers.Seen(*each) for each in seen])
