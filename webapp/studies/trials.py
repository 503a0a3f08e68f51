"""Starts, resumes, scores and stops the trials of a step. The caller's transaction has the study locked."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from django.db.models import Max

from triga.core.errors import BadInput
from triga.core.iterables import group_by
from triga.core.spec import parse_spec
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.models import Artifact, Experiment, QueueEntry, Run, StudyControl
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import ENDED_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.scheduling.resources import PoolHost
from triga.webapp.studies.models import Study, StudyState, StudyStep, Trial

_HELD_REASON = "Waiting for its turn in its study's plan."


def build_experiment(step: StudyStep, document: dict[str, Any]) -> Experiment:
    """Returns an unsaved experiment with the step's code and starting weights."""
    study = step.study
    return Experiment(
        name=document["name"],
        document=document,
        in_study=True,
        project=study.project,
        owner_id=study.owner_id,
        code=study.code,
        code_modules=study.code_modules,
        module_snapshot=step.module_snapshot,
        starting_weights=None if document["init_from"] is None else step.starting_weights,
    )


def create(
    step: StudyStep, document: dict[str, Any], halt_at: int | None = None, hosts: Sequence[PoolHost] = (), **fields: Any
) -> Trial:
    """Creates the step's next trial, and starts it. With a `parent`, its runs resume from that trial's checkpoints."""
    number = 1 + (step.trials.aggregate(last=Max("number"))["last"] or 0)
    trial = Trial(step=step, number=number, first_stage=step.stage, **fields)
    start(trial, document, halt_at, hosts)
    return trial


def start(trial: Trial, document: dict[str, Any], halt_at: int | None, hosts: Sequence[PoolHost] = ()) -> None:
    """Creates the experiment and runs of a trial that has none. A trial that cannot run is saved as failed."""
    step, study = trial.step, trial.step.study
    is_search_trial = step.kind == "sweep" and not trial.is_confirmation
    name = str(step)[:100]
    if is_search_trial:
        name += f" · trial {trial.number}"
    elif trial.is_confirmation:
        name += " · winner"
    try:
        spec = parse_spec(document | {"name": name}, [document["algorithm"]])
        experiment = build_experiment(step, spec.model_dump())
        admission.admit_with_answer(experiment, step.probe_answer, list(hosts or selectors.read_hosts()))
        checkpoints = latest_checkpoints(trial.parent) if trial.parent else {}
    except BadInput as error:
        _set_state(trial, StudyState.FAILED, str(error))
        return
    experiment.archived = is_search_trial or bool(halt_at and trial.is_confirmation)  # The sweep's page lists these.
    experiment.save()
    trial.experiment = experiment
    _set_state(trial, StudyState.RUNNING)
    for seed in checkpoints or spec.seeds:
        control = StudyControl(
            is_held=_is_held(study),
            halt_at=halt_at,
            only_evaluates=step.kind == "evaluate",
            is_disposable=is_search_trial and bool(step.sweep.confirm or study.is_sweep),
        )
        run = Run(experiment=experiment, seed=seed, target_steps=spec.steps, priority=study.priority)
        run.reason = _HELD_REASON if control.is_held else ""
        run.study_control = control
        if checkpoint := checkpoints.get(seed):
            run.step = checkpoint.step
            if control.only_evaluates and checkpoint.run.state != State.FINISHED:
                control.halt_at = checkpoint.step  # Otherwise it would train to its end first.
        run.save()
        if checkpoint:
            artifacts.share(checkpoint, run.pk)


def resume(trial: Trial, halt_at: int | None) -> None:
    """Queues those of the trial's runs that have not reached `halt_at`. A run that only evaluates keeps its own."""
    is_held = _is_held(trial.step.study)
    runs = Run.objects.filter(experiment=trial.experiment_id or 0).select_related("study_control")
    for run in runs.exclude(state=State.FINISHED).filter(state__in=(*ENDED_STATES, State.PAUSED)):
        control = run.study_control
        run_halt_at = control.halt_at if control.only_evaluates else halt_at
        if control.halt_mean is not None and control.halt_at == run_halt_at:
            continue
        if lifecycle.transition(run.pk, State.QUEUED):
            QueueEntry.objects.filter(run=run).update(restarts=0)
            StudyControl.objects.filter(run=run).update(
                is_held=is_held, halt_at=run_halt_at, planned_device=None, deadline=None, is_short=False
            )
            if is_held:
                Run.objects.filter(pk=run.pk).update(reason=_HELD_REASON)
    _set_state(trial, StudyState.RUNNING)


def collect_results(step: StudyStep) -> None:
    """Scores the running trials whose runs have all ended, and sets `step.paused_runs` without saving the step."""
    running = list(step.trials.filter(state=StudyState.RUNNING))
    all_runs = list(Run.objects.filter(experiment__trial__in=running).select_related("study_control"))
    runs_by_experiment = group_by(all_runs, lambda run: run.experiment_id)
    for trial in running:
        runs = runs_by_experiment[trial.experiment_id or 0]
        if all(run.state in ENDED_STATES for run in runs):
            _score_trial(step, trial, runs)
    step.paused_runs = sum(run.state == State.PAUSED for run in all_runs)


def stop(trials: Iterable[Trial], reason: str) -> None:
    for trial in trials:
        for run in Run.objects.filter(experiment=trial.experiment_id or 0).exclude(state__in=ENDED_STATES):
            lifecycle.interrupt(run.pk, State.STOPPED, reason)
        explain_halted_runs(trial, reason)
        _set_state(trial, StudyState.STOPPED, reason)


def explain_halted_runs(trial: Trial, reason: str) -> None:
    """Sets the reason that the pages show for those of the trial's runs that have halted to be scored."""
    halted = Run.objects.filter(experiment=trial.experiment_id or 0, study_control__halt_mean__isnull=False)
    halted.update(reason=reason)


def fresh_seeds(study: Study, count: int, also_used: Iterable[int] = ()) -> list[int]:
    """Returns the lowest seeds that no experiment of the study has had, and that its file does not name."""
    used = set(Run.objects.filter(experiment__trial__step__study=study).values_list("seed", flat=True))
    used.update(also_used)
    used.update(seed for step in study.steps.all() if not step.options.sources for seed in step.spec["seeds"])
    return [seed for seed in range(1, len(used) + count + 1) if seed not in used][:count]


def latest_checkpoints(trial: Trial) -> dict[int, Artifact]:
    """Returns each seed's checkpoint. Raises BadInput if a seed has none, so that no seed is silently dropped."""
    if trial.experiment is None:
        raise BadInput.at("from", "The runs that it resumes from have been deleted.")
    runs = {run.seed: run for run in Run.objects.filter(experiment=trial.experiment)}
    checkpoints = {}
    for seed in trial.experiment.document["seeds"]:
        if seed not in runs:
            raise BadInput.at("from", f"Seed {seed} of {trial.experiment} has been deleted.")
        checkpoint = artifacts.checkpoints_of(runs[seed].pk).first()
        if checkpoint is None:
            raise BadInput.at("from", f"The checkpoints of {runs[seed]} have been deleted.")
        checkpoints[seed] = checkpoint
    return checkpoints


def _score_trial(step: StudyStep, trial: Trial, runs: list[Run]) -> None:
    """If one seed fails, the trial fails. It is never scored with a seed fewer."""
    if not runs:
        _set_state(trial, StudyState.STOPPED, "Its runs were deleted.")
    elif interference := _find_interference(step, trial, runs):
        _set_state(trial, StudyState.FAILED, interference)
    elif unscored := [run for run in runs if run.score is None]:
        run = min(unscored, key=lambda run: run.state == State.STOPPED)  # A failure is reported before a stop.
        state = StudyState.STOPPED if run.state == State.STOPPED else StudyState.FAILED
        _set_state(trial, state, f"Seed {run.seed}: {run.reason or run.state}")
    else:
        trial.returns = [run.score for run in runs]
        trial.scores = [*trial.scores, fmean(trial.returns)]
        has_finished = all(run.state == State.FINISHED for run in runs)
        _set_state(trial, StudyState.FINISHED if has_finished else StudyState.WAITING)
        if not has_finished and step.kind == "sweep" and not trial.is_confirmation:
            stage = f"{step.sweep.stage_name} {len(trial.scores)}"
            explain_halted_runs(trial, f"Paused at {stage}, until the other trials reach it.")


def _find_interference(step: StudyStep, trial: Trial, runs: list[Run]) -> str:
    """Says how a user changed the trial's runs so that they cannot be scored, or returns "".

    Such changes are allowed once a sweep has finished, and matter if its failed trials are then retried.
    """
    assert trial.experiment
    present = {run.seed for run in runs}
    for seed in trial.experiment.document["seeds"]:
        if seed not in present:
            return f"Seed {seed} was deleted."
    if step.kind != "sweep" or trial.is_confirmation:
        return ""
    must_halt = len(trial.scores) + 1 < len(step.scoring_steps)
    for run in runs:
        if run.target_steps != step.spec["steps"] or (must_halt and run.study_control.halt_at is None):
            return f"Seed {run.seed} was trained further than the other trials, so it cannot be ranked with them."
    return ""


def _set_state(trial: Trial, state: StudyState, reason: str = "") -> None:
    trial.state, trial.reason = state, reason
    trial.save()


def _is_held(study: Study) -> bool:
    """Whether the study's new runs wait for their turn in a plan."""
    return study.scheduler != "fcfs"
