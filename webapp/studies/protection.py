"""Refuses changes to an experiment that its study has yet to rank, or to take a result from.

Each check receives a signal, inside the transaction that makes the change. Stopping or pausing a run is always
allowed: the study reports it, and can be retried.
"""

from collections.abc import Sequence
from typing import Any

from django.dispatch import receiver

from triga.core.iterables import group_by
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments import signals
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.studies.models import FAILED_OR_STOPPED, StudyState, Trial


@receiver(signals.before_delete)
def require_deletable(runs: Sequence[Run], **kwargs: Any) -> None:
    """A trial that failed or was stopped may be deleted whole, but no trial that is needed may lose some seeds."""
    for experiment, deleted in group_by(runs, lambda run: run.experiment).items():
        trial = _find_trial(experiment)
        if trial is None:
            continue
        is_whole = len(deleted) == experiment.runs.count()
        why = _why_needed_later(trial) if is_whole and trial.state in FAILED_OR_STOPPED else _why_needed(trial)
        if why:
            kind = trial.step.study.kind
            raise Conflict(f"{deleted[0]} cannot be deleted: {why}. Let the {kind} finish, or delete the {kind}.")


@receiver(signals.before_add_seeds)
def require_extendable(experiment: Experiment, **kwargs: Any) -> None:
    """Raises Conflict if seeds may not be added to the experiment."""
    trial = _find_trial(experiment)
    why = _why_needed(trial) if trial else ""
    if why:
        raise Conflict(f"{experiment} cannot have more seeds yet: {why}. Clone it to train other seeds now.")


@receiver(signals.before_resume)
def filter_resumable(runs: Sequence[Run], steps: int | None, **kwargs: Any) -> list[Run]:
    """Returns those of one experiment's runs that may be resumed, and raises Conflict if none may.

    A run that was paused, stopped or failed resumes up to the step where its study halts it. One that has halted there
    must wait, and none may be given another total of `steps`.
    """
    trial = _find_trial(runs[0].experiment) if runs else None
    why = _why_needed(trial) if trial else ""
    if trial is None or not why:
        return list(runs)
    interrupted = [run for run in runs if run.study_control.halt_mean is None]
    # Only the winner of a sweep that ran out of time is both a result and unfinished. It must stay where it is.
    if interrupted and steps is None and not _why_needed_later(trial):
        return interrupted
    advice = f"To train from its weights now, launch a run with init_from: {runs[0].pk}."
    raise Conflict(f"{runs[0]} cannot train past step {runs[0].step:,} yet: {why}. {advice}")


def _find_trial(experiment: Experiment) -> Trial | None:
    if not experiment.in_study:
        return None
    return Trial.objects.filter(experiment=experiment).select_related("step__study").first()


def _why_needed(trial: Trial) -> str:
    """Says why the study needs the trial unchanged, or returns "". A stopped or failed study can still be retried."""
    step = trial.step
    if step.state == StudyState.FINISHED or trial.state in (StudyState.PRUNED, StudyState.REPLACED):
        return _why_needed_later(trial)
    if step.kind == "sweep":
        return f"the sweep {step} has not finished ranking it"
    return f"the step {step.name} of the pipeline {step.study} has not finished"


def _why_needed_later(trial: Trial) -> str:
    """Names a later step that has yet to take the trial as its source, or returns "".

    A step that has started has its own copy of what it takes. A pick step passes a result on under its own name.
    """
    study = trial.step.study
    names = set(study.steps.filter(result=trial, state=StudyState.FINISHED).values_list("name", flat=True))
    if not names:
        return ""
    for later in study.steps.exclude(state=StudyState.FINISHED).exclude(trials__experiment__isnull=False):
        if names.intersection(later.options.sources):
            return f"the step {later.name} of the pipeline {study} has yet to take it"
    return ""
