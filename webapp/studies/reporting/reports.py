"""Builds the reports on sweeps and pipelines, for the pages and the API."""

import json
import math
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
from django.db.models import QuerySet

from triga.core.iterables import group_by
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import State
from triga.webapp.metrics import statistics
from triga.webapp.studies.models import FAILED_OR_STOPPED, Study, StudyState, StudyStep, Trial
from triga.webapp.studies.pipelines import pipeline_executor, retries, videos
from triga.webapp.studies.reporting import schemas, summaries
from triga.webapp.studies.sweeps import samplers, search_space, sweep_executor, winners
from triga.webapp.studies.sweeps.sweep_file import Sweep


def build_sweep_report(step: StudyStep) -> schemas.SweepReport:
    study, sweep = step.study, step.sweep
    trial_by_id = {trial.pk: trial for trial in step.trials.all()}
    search_trials = [trial for trial in trial_by_id.values() if not trial.is_confirmation]
    scored_at = [0, *step.scoring_steps]  # by a trial's number of scores
    early_stops = _early_stops(Run.objects.filter(experiment__trial__step=step))

    def last_scored_at(trial: Trial) -> int:
        stops, rung_step = early_stops.get(trial.experiment_id, []), scored_at[len(trial.scores)]
        return min(stops[-1].step, rung_step) if stops and len(stops) == sweep.seeds else rung_step

    leaderboard = {
        trial.pk: schemas.TrialReport(
            number=trial.number,
            status=StudyState(trial.state),
            reason=trial.reason,
            settings=search_space.to_settings(sweep.space, trial.params, step.spec),
            params=trial.params,
            score=trial.score,
            scores=trial.scores,
            steps=last_scored_at(trial),
            stopped_early=early_stops.get(trial.experiment_id, []),
            parent=trial_by_id[trial.parent_id].number if trial.parent_id in trial_by_id else None,
            experiment=trial.experiment_id,
        )
        for trial in sorted(search_trials, key=lambda trial: trial.ranking_key, reverse=True)
    }
    winner = trial_by_id.get(step.winner_id or 0)
    result = trial_by_id.get(step.result_id or 0)
    history = sweep_executor.sampler_history(search_trials)
    reason = summaries.describe_sweep(step, search_trials)
    if not step.shown_reason:
        reason = f"{reason} {study.note}".strip()
    return schemas.SweepReport(
        **_shared_fields(study, step),
        status=StudyState(study.state if study.is_sweep else step.state),
        reason=reason,
        can_retry=_can_retry(step, search_trials),
        pipeline=None if study.is_sweep else study.pk,
        method=sweep.method,
        trials_wanted=sweep.trials or 0,
        trials=list(leaderboard.values()),
        counts=summaries.count_states(search_trials),
        not_begun=sweep_executor.count_unstarted(step, search_trials),
        stage=len(winner.scores) if winner else step.stage + 1,
        stages=len(step.scoring_steps),
        winner=leaderboard.get(step.winner_id or 0),
        tied=winners.tied_trial_numbers(winner, search_trials) if winner else [],
        schedule=winners.settings_schedule(step, winner) if winner else [],
        winner_spec=winners.spec_to_launch(step, winner) if winner else None,
        confirmed=_experiment_score(result) if result and result.is_confirmation else None,
        importance=_cached_importances(json.dumps([step.sweep_document, history])),
    )


def build_pipeline_report(study: Study) -> schemas.PipelineReport:
    steps = list(study.steps.select_related("result"))
    blocked = pipeline_executor.find_blocked_steps(steps)
    trials = Trial.objects.filter(step__study=study, is_confirmation=False)
    trials_by_step = group_by(trials, lambda trial: trial.step_id)
    step_reports = [_build_step_report(step, trials_by_step[step.pk], blocked.get(step.name)) for step in steps]
    results = [
        schemas.PipelineResult(
            env=step.spec["env"],
            level=summaries.evaluated_level(step),
            step=step.name,
            **_experiment_score(step.result).model_dump(),
        )
        for step in summaries.final_steps(steps)
        if step.result
    ]
    return schemas.PipelineReport(
        **_shared_fields(study),
        status=StudyState(study.state),
        reason=study.note,
        can_retry=any(report.can_retry for report in step_reports),
        steps=step_reports,
        results=results,
    )


def _build_step_report(step: StudyStep, step_trials: list[Trial], blocked_by: str | None) -> schemas.StepReport:
    is_sweep = step.kind == "sweep"
    search_trials = step_trials if is_sweep else []
    shown_trial = step.result or (step_trials[0] if step_trials and not is_sweep else None)
    return schemas.StepReport(
        name=step.name,
        kind=step.kind,
        env=step.spec["env"],
        level=summaries.evaluated_level(step),
        status=StudyState(step.state),
        reason=summaries.describe_sweep(step, search_trials) if is_sweep else step.shown_reason,
        needs=step.dependencies,
        held_back_by=blocked_by,
        sweep=step.pk if is_sweep else None,
        counts=summaries.count_states(search_trials),
        can_retry=_can_retry(step, search_trials),
        experiment=shown_trial.experiment_id if shown_trial else None,
        result=_experiment_score(step.result) if step.result and step.kind != "video" else None,
        video=_video_url(step),
        started=step.started,
        ended=step.ended,
    )


def _can_retry(step: StudyStep, search_trials: list[Trial]) -> bool:
    return step.state in FAILED_OR_STOPPED or bool(retries.retriable_trials(step, search_trials))


def _shared_fields(study: Study, step: StudyStep | None = None) -> dict[str, Any]:
    """Returns the fields that all reports have, for a sweep's step, or without one for the whole study."""
    subject = step or study
    return {
        "id": subject.pk,
        "name": str(subject),
        "url": subject.get_absolute_url(),
        "ended": subject.ended,
        "project": study.project.name,
        "created": study.created,
        "document": study.document,
        "planned_end": _planned_end(study.plan, step),
        "first_planned_end": _planned_end(study.first_plan, step),
        "plans": study.plan["number"] if study.plan else 0,
    }


def _planned_end(plan: dict[str, Any] | None, step: StudyStep | None) -> datetime | None:
    """Returns when the plan has the step end, or without a step the whole study."""
    if not plan:
        return None
    if step is None:
        return datetime.fromtimestamp(plan["end"], UTC)
    span = plan["spans"].get(str(step.pk))
    return datetime.fromtimestamp(span[1], UTC) if span else None


def _experiment_score(trial: Trial) -> schemas.ExperimentScore:
    band = statistics.confidence_band(np.array(trial.returns)[:, None], interquartile=False)
    seeds, score = len(trial.returns), trial.score or 0
    low, high = (float(end[0]) if math.isfinite(end[0]) and seeds > 1 else None for end in (band.low, band.high))
    stops = _early_stops(Run.objects.filter(experiment=trial.experiment_id or 0)).get(trial.experiment_id, [])
    return schemas.ExperimentScore(
        experiment=trial.experiment_id, score=score, low=low, high=high, seeds=seeds, stopped_early=stops
    )


def _early_stops(runs: QuerySet[Run]) -> dict[int | None, list[schemas.EarlyStop]]:
    """Returns where and why runs stopped early, by experiment."""
    stops: dict[int | None, list[schemas.EarlyStop]] = {}
    stopped_early = runs.filter(state=State.FINISHED).exclude(cause="").order_by("step")
    for experiment, step, cause in stopped_early.values_list("experiment", "step", "cause"):
        stops.setdefault(experiment, []).append(schemas.EarlyStop(step=step, cause=cause))
    return stops


def _video_url(step: StudyStep) -> str | None:
    video = videos.find_video(step) if step.kind == "video" and step.state == StudyState.FINISHED else None
    return f"/api/v1/runs/{video.policy.run_id}/videos/{video.pk}" if video else None


@lru_cache(maxsize=32)
def _cached_importances(sweep_and_history: str) -> dict[str, float]:
    """An open page asks every few seconds. The argument is JSON, so that it can be the cache's key."""
    sweep, history = json.loads(sweep_and_history)
    outcomes = [samplers.TrialOutcome(*row) for row in history]
    return samplers.compute_importances(Sweep.model_validate(sweep).space, outcomes)
