"""Refuses changes to an experiment that would alter what its study has yet to rank or to take from it.

Each check belongs inside the transaction that makes the change. Stopping or pausing a run is always allowed: the study
reports it, and can be retried.
"""

from collections import defaultdict
from collections.abc import Sequence

from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.studies.models import SETBACKS, Status, Trial


def require_deletable(runs: Sequence[Run]) -> None:
    """A trial that failed or was stopped may be deleted whole, but no trial that is needed may lose some seeds."""
    by_experiment = defaultdict(list)
    for run in runs:
        if run.experiment.in_study:
            by_experiment[run.experiment].append(run)
    for experiment, doomed in by_experiment.items():
        trial = _trial_of(experiment)
        if trial is None:
            continue
        is_whole = len(doomed) == experiment.runs.count()
        need = _later_need(trial) if is_whole and trial.state in SETBACKS else _need(trial)
        if need:
            kind = trial.step.study.kind
            raise Conflict(f"{doomed[0]} cannot be deleted: {need}. Let the {kind} finish, or delete the {kind}.")


def require_extendable(experiment: Experiment) -> None:
    """For adding seeds."""
    trial = _trial_of(experiment)
    need = _need(trial) if trial else ""
    if need:
        raise Conflict(f"{experiment} cannot have more seeds yet: {need}. Clone it to train other seeds now.")


def filter_resumable(runs: Sequence[Run], steps: int | None) -> list[Run]:
    """Returns those of one experiment's runs that may be resumed, and raises Conflict if none may.

    A run that was paused, stopped or failed goes on to where its study wants it. One that has halted there must wait,
    and none may be given another total of `steps`.
    """
    trial = _trial_of(runs[0].experiment) if runs else None
    if trial is None:
        return list(runs)
    need = _need(trial)
    if not need:
        return list(runs)
    # Only the best so far of a sweep that ran out of time is both a result and unfinished. It must stay where it is.
    if steps is None and not _later_need(trial):
        interrupted = [run for run in runs if run.halt_mean is None]
        if interrupted:
            return interrupted
    run = runs[0]
    raise Conflict(
        f"{run} cannot train past step {run.step:,} yet: {need}. "
        f"To go on from its weights now, launch a run with init_from: {run.pk}."
    )


def _trial_of(experiment: Experiment) -> Trial | None:
    if not experiment.in_study:
        return None
    return Trial.objects.filter(experiment=experiment).select_related("step__study").first()


def _need(trial: Trial) -> str:
    """Says why the study still needs the trial as it is, or nothing. A stopped or failed study can be retried."""
    step = trial.step
    if step.state == Status.FINISHED or trial.state in (Status.PRUNED, Status.REPLACED):
        return _later_need(trial)
    if step.kind == "sweep":
        return f"the sweep {step} has not finished judging it"
    return f"the step {step.name} of the pipeline {step.study} has not finished"


def _later_need(trial: Trial) -> str:
    """A step that has begun has its own copy of what it takes. A pick passes a result on, under its own name."""
    study = trial.step.study
    names = set(study.steps.filter(result=trial, state=Status.FINISHED).values_list("name", flat=True))
    if not names:
        return ""
    for later in study.steps.exclude(state=Status.FINISHED).exclude(trials__experiment__isnull=False):
        if names.intersection(later.options.sources):
            return f"the step {later.name} of the pipeline {study} has yet to take it"
    return ""
