"""Retries a step, or some of a sweep's trials, after a failure or a stop. The caller has the study locked."""

from datetime import timedelta

from django.db.models import Max
from django.utils import timezone

from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Recording, Run
from triga.webapp.studies import trials
from triga.webapp.studies.models import FAILED_OR_STOPPED, Study, StudyState, StudyStep, Trial
from triga.webapp.studies.pipelines import videos
from triga.webapp.studies.sweeps import sweep_executor


def retry_step(step: StudyStep) -> None:
    """Retries a step that failed or was stopped. Its runs resume from their checkpoints."""
    video = videos.find_video(step) if step.kind == "video" else None
    if video and video.outcome and video.outcome["problem"]:
        Recording.objects.filter(pk=video.pk).delete()
    states = FAILED_OR_STOPPED if step.state == StudyState.FAILED else [StudyState.STOPPED]
    unfinished = step.trials.filter(state__in=states)
    if step.kind == "sweep" and step.winner_id is None:
        for trial in unfinished.filter(is_confirmation=False):
            if len(trial.scores) >= step.stage and _can_run_again(trial):  # The others dropped out at an earlier stage.
                _run_again(step, trial)
        # A sweep without a winner has a confirmation only if an earlier retry reopened its search.
        for confirmation in unfinished.filter(is_confirmation=True, state=StudyState.STOPPED):
            trials.resume(confirmation, None)
    else:
        if step.winner_id:
            unfinished = unfinished.filter(is_confirmation=True)
        unfinished.filter(experiment=None).delete()  # The step creates such a trial afresh.
        for trial in unfinished:
            trials.resume(trial, sweep_executor.halt_step(step, step.stage))
    if step.started and step.ended and step.winner_id is None:
        step.started += timezone.now() - step.ended  # The time since it ended counts against no budget.
    _reopen(step)


def retry_trials(step: StudyStep, failed_trials: list[Trial]) -> None:
    """Takes the sweep back to the first rung that one of these missed. The winner is then chosen again."""
    search_runs = Run.objects.filter(experiment__trial__step=step, experiment__trial__is_confirmation=False)
    search_ended = search_runs.aggregate(end=Max("ended"))["end"]
    if step.winner_id and step.started and search_ended:
        step.started += max(timezone.now() - search_ended, timedelta(0))  # That time counts against no budget.
    step.stage = min(step.stage, *(len(trial.scores) for trial in failed_trials))
    step.winner = step.result = None
    _reopen(step)
    for trial in failed_trials:
        _run_again(step, trial)


def retriable_trials(step: StudyStep, search_trials: list[Trial]) -> list[Trial]:
    """Returns the trials that `retry_trials` can run again, in a sweep that is running or has finished."""
    failed = [trial for trial in search_trials if trial.state in FAILED_OR_STOPPED and _can_run_again(trial)]
    if not failed or step.state not in (StudyState.RUNNING, StudyState.FINISHED) or _why_closed(step, search_trials):
        return []
    if step.sweep.pbt:  # The trials of earlier rounds have been replaced.
        return [trial for trial in failed if len(trial.scores) == step.stage]
    return failed


def require_retriable_trials(study: Study, steps: list[StudyStep]) -> dict[StudyStep, list[Trial]]:
    """Returns the trials to retry in each sweep among `steps`. Raises Conflict if there are none."""
    by_sweep = {}
    refusal = "Only a step or a trial that has failed or was stopped can be retried."
    for step in steps:
        search_trials = list(step.trials.filter(is_confirmation=False)) if step.kind == "sweep" else []
        if retriable := retriable_trials(step, search_trials):
            by_sweep[step] = retriable
        elif any(trial.state in FAILED_OR_STOPPED for trial in search_trials):
            why = _why_closed(step, search_trials) or "They were replaced or deleted."
            refusal = f"The trials of {step} cannot be retried. {why} Clone the {study.kind} to run it again."
    if not by_sweep:
        raise Conflict(refusal)
    return by_sweep


def _why_closed(step: StudyStep, search_trials: list[Trial]) -> str:
    """Says why the sweep's search cannot be reopened, or returns "" if it can."""
    if step.winner_id is None:
        return ""
    if step.sweep.pbt:
        return "The population's last round is over."
    if sweep_executor.ran_out_of_time(step, search_trials):
        return "The sweep's time is up."
    for later in step.study.steps.exclude(state=StudyState.WAITING):
        if step.name in later.options.sources:
            return f"The step {later.name} has already taken the sweep's winner."
    return ""


def _reopen(step: StudyStep) -> None:
    step.state = StudyState.RUNNING if step.started else StudyState.WAITING
    step.reason, step.paused_runs, step.ended = "", 0, None
    step.save()


def _can_run_again(trial: Trial) -> bool:
    """A trial without an experiment was refused, or deleted. It can start afresh only if it had no score yet."""
    return trial.experiment_id is not None or not trial.scores


def _run_again(step: StudyStep, trial: Trial) -> None:
    halt_at = sweep_executor.halt_step(step, len(trial.scores))
    if trial.experiment_id is None:
        trials.start(trial, sweep_executor.trial_spec(step, trial.params), halt_at)
    else:
        trials.resume(trial, halt_at)
