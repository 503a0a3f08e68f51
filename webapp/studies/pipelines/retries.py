"""Running again what failed or was stopped: a step, or some of a sweep's trials. The caller has the study locked."""

from datetime import timedelta

from django.db.models import Max
from django.utils import timezone

from triga.webapp.experiments.models import Recording, Run
from triga.webapp.studies import trials
from triga.webapp.studies.models import SETBACKS, Status, Step, Trial
from triga.webapp.studies.pipelines import pipeline_executor
from triga.webapp.studies.sweeps import sweep_executor


def retry_step(step: Step) -> None:
    """For a step that failed or was stopped. Its runs go on from their checkpoints."""
    if (
        step.kind == "video"
        and (video := pipeline_executor.video_of(step))
        and video.outcome
        and video.outcome["problem"]
    ):
        Recording.objects.filter(pk=video.pk).delete()
    setbacks = step.trials.filter(state__in=SETBACKS if step.state == Status.FAILED else [Status.STOPPED])
    if step.kind == "sweep" and step.winner_id is None:
        for trial in setbacks.filter(confirms=False):
            if len(trial.scores) >= step.stage and _can_run_again(trial):  # the others dropped out at an earlier stage
                _run_again(step, trial)
        for confirmation in setbacks.filter(confirms=True, state=Status.STOPPED):  # a retry reopened the search
            trials.go_on(confirmation, None)
    else:
        if step.winner_id:
            setbacks = setbacks.filter(confirms=True)
        setbacks.filter(experiment=None).delete()  # the step begins it afresh
        for trial in setbacks:
            trials.go_on(trial, sweep_executor.halt_of(step, step.stage))
    if step.started and step.ended and step.winner_id is None:  # the time between counts against no budget
        step.started += timezone.now() - step.ended
    step.state, step.reason, step.ended = Status.RUNNING if step.started else Status.WAITING, "", None
    step.save()


def retriable_trials(step: Step, searched: list[Trial]) -> list[Trial]:
    """Those that `retry_trials` would run again, in a sweep that is running or has finished."""
    lost = [trial for trial in searched if trial.state in SETBACKS and _can_run_again(trial)]
    if not lost or step.state not in (Status.RUNNING, Status.FINISHED) or obstacle_to_retrying_trials(step, searched):
        return []
    if step.sweep.pbt:  # those of earlier rounds have been replaced
        return [trial for trial in lost if len(trial.scores) == step.stage]
    return lost


def obstacle_to_retrying_trials(step: Step, searched: list[Trial]) -> str:
    """Why the search cannot be opened again, or nothing if it can."""
    if step.winner_id is None:
        return ""
    if step.sweep.pbt:
        return "The population's last round is over."
    if sweep_executor.was_cut_short(step, searched):
        return "The sweep's time is up."
    for later in step.study.steps.exclude(state=Status.WAITING):
        if step.name in later.options.sources:
            return f"The step {later.name} has already taken the sweep's winner."
    return ""


def retry_trials(step: Step, lost: list[Trial]) -> None:
    """Goes back to the first rung that one of them missed. The winner is then chosen again, among all trials."""
    searched_until = Run.objects.filter(experiment__trial__step=step, experiment__trial__confirms=False).aggregate(
        end=Max("ended")
    )["end"]
    if step.winner_id and step.started and searched_until:  # the time since the search counts against no budget
        step.started += max(timezone.now() - searched_until, timedelta(0))
    step.stage = min(step.stage, *(len(trial.scores) for trial in lost))
    step.winner = step.result = step.ended = None
    step.state, step.reason = Status.RUNNING, ""
    step.save()
    for trial in lost:
        _run_again(step, trial)


def _can_run_again(trial: Trial) -> bool:
    """A trial without an experiment was refused, or deleted. It can begin afresh only if it had no score yet."""
    return trial.experiment_id is not None or not trial.scores


def _run_again(step: Step, trial: Trial) -> None:
    halt = sweep_executor.halt_of(step, len(trial.scores))
    if trial.experiment_id is None:
        trials.start(trial, sweep_executor.spec_of(step, trial.draw), halt)
    else:
        trials.go_on(trial, halt)
