"""Launches, stops, resumes and deletes runs for a user. The pages and the API both call these functions."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from django.db import connection, transaction

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spec import MAX_SEEDS, MAX_STEPS, parse_spec
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common import broker
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments import signals
from triga.webapp.experiments.files import artifacts, code, retention, starting_weights
from triga.webapp.experiments.launching import admission, repeats
from triga.webapp.experiments.models import Artifact, Code, Experiment, Run, StartingWeights, StateTransition
from triga.webapp.experiments.runs import lifecycle, stages
from triga.webapp.experiments.selectors import MAX_CHOSEN_RUNS, reload_experiment
from triga.webapp.experiments.states import ACTIVE_STATES, RESUMABLE_STATES, State
from triga.webapp.pool import selectors

MAX_QUEUED_RUNS = 10_000
MAX_PRIORITY = 1000


def launch(
    document: Any,
    owner: User,
    project: Project | None = None,
    priority: int = 0,
    snapshot: Code | None = None,
    modules: Sequence[str] = (),
    cloned: Experiment | None = None,
) -> Experiment:
    """`modules` are the snapshot's modules that register environments. If none is named, they are searched for.

    A clone that keeps the `init_from` of `cloned` starts from the same stored weights as `cloned` did.
    """
    project = project or access.project_to_work_in(owner)
    access.require_role(owner, project, Role.MEMBER)
    require_priority(priority)
    spec = parse_spec(document, selectors.algorithm_names())
    spec_review.refuse_ineffective_settings(spec)
    spec = starting_weights.with_networks_of_source(spec, owner)
    if len(spec.seeds) > MAX_CHOSEN_RUNS:
        message = f"Through the server an experiment has up to {MAX_CHOSEN_RUNS:,}. triga train takes more."
        raise BadInput.at("seeds", message)
    if snapshot:
        spec, modules = code.resolve_modules(snapshot, spec, modules)
    experiment = Experiment(
        project=project, name=spec.name, document=spec.model_dump(), code=snapshot, code_modules=list(modules)
    )
    return _admit_and_store(experiment, owner, priority, [spec.steps], cloned)


def run_again(run: Run, user: User, fused: bool = False) -> Experiment:
    """Launches the same spec, seed, code, starting weights and stages. `fused` keeps a split run in one process."""
    original = run.experiment
    access.require_role(user, original.project, Role.MEMBER)
    if original.source or not run.execution.backend:
        raise Conflict("Only a run that Triga has begun to train can be run again.")
    _require_repeatable_start(original)
    admission.require_unchanged_source(original)
    spec = parse_spec(repeats.document_for(run, fused), selectors.algorithm_names())
    experiment = Experiment(
        project=original.project,
        name=original.name,
        document=spec.model_dump(),
        code=original.code,
        code_modules=original.code_modules,
        module_snapshot=original.module_snapshot,
        repeated_run=run,
    )
    return _admit_and_store(experiment, user, run.priority, run.stage_totals, original)


def _admit_and_store(
    experiment: Experiment, user: User, priority: int, stage_totals: list[int], original: Experiment | None
) -> Experiment:
    experiment.owner = user
    spec, project = experiment.spec, experiment.project
    _require_queue_capacity(len(spec.seeds))
    known = original.starting_weights if original and original.document.get("init_from") == spec.init_from else None
    weights = starting_weights.read(spec, user, project, known)
    admission.admit(experiment, max(stage_totals))
    with transaction.atomic():
        # Admission may have waited for a worker, so whatever could have been deleted meanwhile is looked up again.
        admission.require_not_deleted(experiment.project, experiment.code, experiment.module_snapshot)
        access.require_role(user, project, Role.MEMBER)
        if experiment.repeated_run_id and not Run.objects.filter(pk=experiment.repeated_run_id).exists():
            experiment.repeated_run = None
        experiment.starting_weights = starting_weights.keep(weights, project)
        experiment.save()
        _create_runs(experiment, spec.seeds, stage_totals, priority)
        with_code = f" with the code {experiment.code}" if experiment.code else ""
        audit.record(user, f"launched {experiment} (experiment {experiment.pk}){with_code}", project)
        transaction.on_commit(broker.wake_controller)
    return experiment


def add_seeds(counts: Mapping[Experiment, int], user: User) -> None:
    """Gives each experiment that many of the lowest seeds that it has never had. If one is refused, none gets any.

    The new runs train in the same stages as the seed that has been trained furthest.
    """
    for experiment, count in counts.items():
        access.require_role(user, experiment.project, Role.MEMBER)
        if experiment.source:
            raise Conflict(f"Triga did not train {experiment}, so it cannot run more seeds of it.")
        _require_repeatable_start(experiment)
        _require_seed_capacity(experiment, count)
        admission.require_unchanged_source(experiment)
        admission.readmit(experiment, experiment.current_document["steps"])
    _require_queue_capacity(sum(counts.values()))
    with transaction.atomic():
        for experiment, count in counts.items():
            _store_new_seeds(reload_experiment(experiment), count, user)
        transaction.on_commit(broker.wake_controller)


def _store_new_seeds(experiment: Experiment, count: int, user: User) -> None:
    signals.before_add_seeds.send(Experiment, experiment=experiment)
    _require_seed_capacity(experiment, count)
    old_seeds = experiment.document["seeds"]
    lowest = max(old_seeds) if experiment.in_study else 1  # A study used the lower seeds to choose the settings.
    unused_seeds = (seed for seed in itertools.count(lowest) if seed not in old_seeds)
    new_seeds = list(itertools.islice(unused_seeds, count))
    experiment.document["seeds"] = [*old_seeds, *new_seeds]
    experiment.save(update_fields=["document"])
    furthest = max(experiment.runs.all(), key=lambda run: run.stage_totals[-1])
    runs = _create_runs(experiment, new_seeds, furthest.stage_totals, furthest.priority)
    # Without a transition, a run would seem to have waited since the experiment's launch.
    transitions = [StateTransition(run=run, state=run.state, reason=f"Added by {user}.") for run in runs]
    StateTransition.objects.bulk_create(transitions)
    audit.record(user, f"added {count} seeds to {experiment} (experiment {experiment.pk})", experiment.project)


def _create_runs(experiment: Experiment, seeds: Sequence[int], stage_totals: list[int], priority: int) -> list[Run]:
    target_steps, *later_totals = stage_totals
    return Run.objects.bulk_create(
        Run(experiment=experiment, seed=seed, target_steps=target_steps, later_totals=later_totals, priority=priority)
        for seed in seeds
    )


@transaction.atomic
def stop(runs: Sequence[Run], user: User, at_once: bool = False) -> None:
    """`at_once` waits for no checkpoint. A run that has ended is left alone."""
    for run in _reload_for_change(runs, user):
        if lifecycle.interrupt(run.pk, State.STOPPED, f"Stopped by {user}."):
            _audit(user, "stopped", run)
        attempt = run.attempts.filter(coordinator=None, ended=None).first() if at_once else None
        if attempt:
            lifecycle.revoke_attempt(attempt, "It was given no time for a checkpoint.")
            _audit(user, "cut short", run)


@transaction.atomic
def pause(runs: Sequence[Run], user: User) -> None:
    for run in _reload_for_change(runs, user):
        if lifecycle.interrupt(run.pk, State.PAUSED, f"Paused by {user}."):
            _audit(user, "paused", run)


def resume(runs: Sequence[Run], user: User, steps: int | None = None) -> list[Run]:
    """Resumes runs of one experiment from their checkpoints, and returns those that were resumed.

    `steps` is a new total, with which a finished run trains further. Runs that have reached it are left alone.
    """
    if steps is not None and steps > MAX_STEPS:
        raise BadInput.at("steps", f"Must be up to {MAX_STEPS:,}.")
    resumed = _select_resumable(runs, user, steps)
    experiment = resumed[0].experiment
    _require_queue_capacity(len(resumed))
    if steps:
        admission.require_unchanged_source(experiment)
    admission.readmit(experiment, max(steps or 0, experiment.current_document["steps"]))
    with transaction.atomic():
        resumed = _select_resumable(runs, user, steps)  # Others may have changed the runs during admission.
        responses: list[tuple[Any, Any]] = signals.before_resume.send(Run, runs=resumed, steps=steps)
        for _, allowed in responses:
            resumed = [run for run in resumed if run in allowed]
        retention.require_unexpired(resumed)
        stage_fields = stages.train_up_to(steps, resumed, experiment.runs.all()) if steps else {}
        detail = f", up to step {steps:,}" if steps else ""
        for run in resumed:
            lifecycle.resume(run, f"Resumed by {user}{detail}.", **stage_fields.get(run.pk, {}))
            _audit(user, "resumed", run, detail)
        transaction.on_commit(broker.wake_controller)
    return resumed


def _select_resumable(runs: Sequence[Run], user: User, steps: int | None) -> list[Run]:
    states = RESUMABLE_STATES if steps is None else (*RESUMABLE_STATES, State.FINISHED)
    resumable = [run for run in _reload_for_change(runs, user) if run.state in states]
    if not resumable:
        raise Conflict("Only a run that is paused or has ended can be resumed. A finished one needs more steps.")
    if resumable[0].experiment.source:
        raise Conflict("Triga did not train this run, so it cannot resume it.")
    if steps is not None:
        lowest_step = min(run.step for run in resumable)
        resumable = [run for run in resumable if run.step < steps]
        if not resumable:
            raise BadInput.at("steps", f"Must be a total above {lowest_step:,}, the step reached.")
    for run in resumable:
        may_lack_checkpoint = run.study_control.is_disposable and run.state == State.FINISHED
        if may_lack_checkpoint and not artifacts.checkpoints_of(run.pk).exists():
            advice = f"Start a new run from its weights: init_from: {run.pk}."
            raise Conflict(f"This short trial kept no checkpoint. {advice}")
    return resumable


@transaction.atomic
def set_priority(runs: Sequence[Run], priority: int, user: User) -> None:
    require_priority(priority)
    for run in _reload_for_change(runs, user):
        if Run.objects.filter(pk=run.pk).exclude(priority=priority).update(priority=priority):
            _audit(user, f"gave priority {priority} to", run)
    transaction.on_commit(broker.wake_controller)


@transaction.atomic
def delete(runs: Sequence[Run], user: User) -> None:
    """Deletes the runs with their curves and files, and any experiment that is left without a run."""
    runs = _reload_for_change(runs, user)
    rows = Run.objects.filter(pk__in=[run.pk for run in runs])
    for run in runs:
        access.require_role(user, run.experiment.project, access.role_to_delete(user, run.experiment.owner_id))
        _audit(user, "deleted", run)
    if rows.filter(state__in=ACTIVE_STATES).exists():
        raise Conflict("A run must end before it is deleted. Stop it first.")
    signals.before_delete.send(Run, runs=runs)
    artifacts.discard(Artifact.objects.filter(run__in=rows))
    rows.delete()
    Experiment.objects.filter(pk__in={run.experiment_id for run in runs}, runs=None).delete()
    code.discard_unused(Code.objects.filter(pk__in={run.experiment.code_id for run in runs}))
    weight_ids = {run.experiment.starting_weights_id or 0 for run in runs}
    starting_weights.discard_unused(StartingWeights.objects.filter(pk__in=weight_ids))
    transaction.on_commit(_vacuum_sqlite, robust=True)


@transaction.atomic
def delete_experiment(experiment: Experiment, user: User) -> None:
    """The runs are read inside the transaction, so that a seed which has just been added is deleted too."""
    delete(list(reload_experiment(experiment).runs.all()), user)


def require_priority(priority: int) -> None:
    if abs(priority) > MAX_PRIORITY:
        raise BadInput.at("priority", f"Must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}.")


def _require_repeatable_start(experiment: Experiment) -> None:
    trial = getattr(experiment, "trial", None)
    if trial and trial.parent_id:
        raise Conflict(f"{experiment} went on from other runs' checkpoints. Clone its study instead.")
    starting_weights.require_kept(experiment)


def _require_seed_capacity(experiment: Experiment, count: int) -> None:
    free = MAX_SEEDS - len(experiment.document["seeds"])
    if free < 1:
        raise BadInput.at("count", f"An experiment has up to {MAX_SEEDS} seeds, and this one has no room for more.")
    if not 0 < count <= free:
        raise BadInput.at("count", f"Must be from 1 to {free}: an experiment has up to {MAX_SEEDS} seeds.")


def _require_queue_capacity(new_runs: int) -> None:
    if Run.objects.filter(state=State.QUEUED).count() + new_runs > MAX_QUEUED_RUNS:
        raise BadInput.at("seeds", f"The queue holds up to {MAX_QUEUED_RUNS:,} runs, and is full.")


def _vacuum_sqlite() -> None:
    """SQLite's file would otherwise keep the freed pages."""
    if connection.vendor == "sqlite":
        connection.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE);")


def _reload_for_change(runs: Sequence[Run], user: User) -> list[Run]:
    """Checks the user's role, and returns the runs as they are now, without those that have been deleted."""
    for project in {run.experiment.project for run in runs}:
        access.require_role(user, project, Role.MEMBER)
    rows = Run.objects.filter(pk__in=[run.pk for run in runs])
    reloaded = list(rows.select_related("experiment__project", "study_control", "summary"))
    if runs and not reloaded:
        raise Conflict(f"{runs[0].experiment} has just been deleted.")
    return reloaded


def _audit(user: User, verb: str, run: Run, detail: str = "") -> None:
    audit.record(user, f"{verb} {run} (run {run.pk}){detail}", run.experiment.project)
