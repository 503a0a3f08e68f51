"""Making a step's experiments, and reading how they ended. The caller's transaction has the study locked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from django.db.models import Max

from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.models import Artifact, Experiment, Run
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import ENDED_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.scheduling.resources import PoolHost
from triga.webapp.studies.models import Status, Step, Study, Trial

IN_TURN = "Waiting for its turn in its study's plan."


def blank_experiment(step: Step, document: dict[str, Any]) -> Experiment:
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


def begin(
    step: Step, document: dict[str, Any], halt_at: int | None = None, hosts: Sequence[PoolHost] = (), **facts: Any
) -> Trial:
    """With a `parent` its runs go on from that one's checkpoints. What cannot run becomes a failed trial."""
    number = 1 + (step.trials.aggregate(last=Max("number"))["last"] or 0)
    trial = Trial(step=step, number=number, born=step.stage, **facts)
    start(trial, document, halt_at, hosts)
    return trial


def start(trial: Trial, document: dict[str, Any], halt_at: int | None, hosts: Sequence[PoolHost] = ()) -> None:
    """Makes the experiment of a trial that has none, and saves the trial."""
    step, study = trial.step, trial.step.study
    is_trial = step.kind == "sweep" and not trial.confirms
    name = f"{str(step)[:100]}{f' · trial {trial.number}' if is_trial else ' · winner' * trial.confirms}"
    try:
        spec = parse_spec(document | {"name": name}, [document["algorithm"]])
        experiment = blank_experiment(step, spec.model_dump())
        admission.admit_with_answer(experiment, step.answer, list(hosts or selectors.read_hosts()))
        sources = latest_checkpoints(trial.parent) if trial.parent else {}
    except BadInput as error:
        trial.state, trial.reason = Status.FAILED, str(error)
        trial.save()
        return
    experiment.archived = is_trial or bool(halt_at and trial.confirms)  # its sweep's page lists it
    experiment.save()
    trial.experiment, trial.state, trial.reason = experiment, Status.RUNNING, ""
    trial.save()
    for seed in sources or spec.seeds:
        run = Run(
            experiment=experiment,
            seed=seed,
            steps_wanted=spec.steps,
            priority=study.priority,
            **_queued(study, halt_at),
        )
        run.reason, run.only_evaluates = IN_TURN * run.held, step.kind == "evaluate"
        run.is_disposable = is_trial and bool(step.sweep.confirm or study.is_sweep)
        if checkpoint := sources.get(seed):
            run.step = checkpoint.step
            if run.only_evaluates and checkpoint.run.state != State.FINISHED:  # or it would train to its end first
                run.halt_at = checkpoint.step
        run.save()
        if checkpoint:
            artifacts.share(checkpoint, run.pk)


def go_on(trial: Trial, halt_at: int | None) -> None:
    """Those of its runs that have not come so far."""
    study, runs = trial.step.study, Run.objects.filter(experiment=trial.experiment_id or 0)
    for run in runs.exclude(state=State.FINISHED).filter(state__in=(*ENDED_STATES, State.PAUSED)):
        if run.halt_mean is None or (run.halt_at != halt_at and not run.only_evaluates):
            fields = _queued(study, run.halt_at if run.only_evaluates else halt_at)
            lifecycle.transition(run.pk, State.QUEUED, restarts=0, **fields)
            Run.objects.filter(pk=run.pk).update(reason=IN_TURN * fields["held"])
    trial.state, trial.reason = Status.RUNNING, ""
    trial.save()


def settle(step: Step) -> int:
    """For the trials whose runs have all ended. One seed that fails is the trial's failure, not a seed fewer.

    Returns how many runs are paused.
    """
    running, runs = list(step.trials.filter(state=Status.RUNNING)), defaultdict(list)
    fields = ("experiment", "seed", "state", "reason", "eval_mean", "halt_mean", "halt_at", "steps_wanted")
    for run in Run.objects.filter(experiment__trial__in=running).only(*fields):
        runs[run.experiment_id].append(run)
    for trial in running:
        own = runs[trial.experiment_id or 0]
        if any(run.state not in ENDED_STATES for run in own):
            continue
        if not own:
            trial.state, trial.reason = Status.STOPPED, "Its runs were deleted."
        elif alteration := _alteration(step, trial, own):
            trial.state, trial.reason = Status.FAILED, alteration
        elif unscored := [run for run in own if run.score is None]:
            first = min(unscored, key=lambda run: run.state == State.STOPPED)
            trial.state = Status.STOPPED if first.state == State.STOPPED else Status.FAILED
            trial.reason = f"Seed {first.seed}: {first.reason or first.state}"
        else:
            trial.returns = [run.score for run in own]
            trial.scores = [*trial.scores, fmean(trial.returns)]
            trial.state = Status.FINISHED if all(run.state == State.FINISHED for run in own) else Status.WAITING
        trial.save()
    return sum(run.state == State.PAUSED for own in runs.values() for run in own)


def stop(stopped: Iterable[Trial], reason: str) -> None:
    for trial in stopped:
        for run in Run.objects.filter(experiment=trial.experiment_id or 0).exclude(state__in=ENDED_STATES):
            lifecycle.interrupt(run.pk, State.STOPPED, reason)
        trial.state, trial.reason = Status.STOPPED, reason
        trial.save()


def fresh_seeds(study: Study, count: int, also_used: Iterable[int] = ()) -> list[int]:
    """The lowest that no experiment of the study has had, or is given in its file."""
    used = set(Run.objects.filter(experiment__trial__step__study=study).values_list("seed", flat=True))
    used.update(also_used)
    used.update(seed for step in study.steps.all() if not step.options.sources for seed in step.spec["seeds"])
    return [seed for seed in range(1, len(used) + count + 1) if seed not in used][:count]


def latest_checkpoints(trial: Trial) -> dict[int, Artifact]:
    """Returns one for each seed. Raises BadInput if any seed has none, so that nothing goes on with a seed fewer."""
    runs = {run.seed: run for run in Run.objects.filter(experiment=trial.experiment_id or 0)}
    if trial.experiment is None:
        raise BadInput.at("from", "The runs that it goes on from have been deleted.")
    found = {}
    for seed in trial.experiment.document["seeds"]:
        if seed not in runs:
            raise BadInput.at("from", f"Seed {seed} of {trial.experiment} has been deleted.")
        checkpoint = artifacts.checkpoints_of(runs[seed].pk).first()
        if checkpoint is None:
            raise BadInput.at("from", f"The checkpoints of {runs[seed]} have been deleted.")
        found[seed] = checkpoint
    return found


def _alteration(step: Step, trial: Trial, runs: list[Run]) -> str:
    """Says how somebody changed the trial's runs so that they cannot be scored, or nothing.

    That is possible once a sweep has finished, and matters if its failed trials are then retried.
    """
    assert trial.experiment
    present = {run.seed for run in runs}
    for seed in trial.experiment.document["seeds"]:
        if seed not in present:
            return f"Seed {seed} was deleted."
    if step.kind != "sweep" or trial.confirms:
        return ""
    must_halt = len(trial.scores) + 1 < len(step.halts)
    for run in runs:
        if run.steps_wanted != step.spec["steps"] or (must_halt and run.halt_at is None):
            return f"Seed {run.seed} was trained further than the other trials, so it cannot be ranked with them."
    return ""


def _queued(study: Study, halt_at: int | None) -> dict[str, Any]:
    return {
        "held": study.scheduler != "fcfs",
        "halt_at": halt_at,
        "halt_mean": None,
        "planned_on": None,
        "due": None,
        "is_brief": False,
    }
