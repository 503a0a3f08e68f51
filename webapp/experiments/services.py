"""What people do to experiments and runs. The pages and the API both come through here."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from django.db import connection, transaction

from triga.webapp import broker
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.conflicts import Conflict
from triga.webapp.experiments import admission, artifacts, code, lifecycle, retention
from triga.webapp.experiments.models import Artifact, Code, Experiment, Run, Transition
from triga.webapp.experiments.selectors import MAX_CHOSEN_RUNS
from triga.webapp.experiments.states import ACTIVE, RESUMABLE, State
from triga.webapp.planning.composer.search import pins_of
from triga.webapp.pool import selectors
from triga.workers.problems import BadInput
from triga.workers.spec import MAX_SEEDS, MAX_STEPS, parse_spec

MAX_QUEUED_RUNS = 10_000
MAX_PRIORITY = 1000


def launch(
    document: Any,
    owner: User,
    project: Project | None = None,
    priority: int = 0,
    snapshot: Code | None = None,
    modules: Sequence[str] = (),
) -> Experiment:
    """`modules` are those of the snapshot that register environments. Unnamed, they are looked for."""
    project = project or access.project_to_work_in(owner)
    access.require_role(owner, project, Role.MEMBER)
    require_priority(priority)
    spec = parse_spec(document, selectors.algorithm_names())
    if len(spec.seeds) > MAX_CHOSEN_RUNS:
        raise BadInput.at(
            "seeds", f"Through the server an experiment has up to {MAX_CHOSEN_RUNS:,}. triga train takes more."
        )
    _require_room(len(spec.seeds))
    if snapshot:
        spec, modules = code.with_modules(snapshot, spec, modules)
    experiment = Experiment(
        project=project,
        name=spec.name,
        document=spec.model_dump(),
        owner=owner,
        code=snapshot,
        code_modules=list(modules),
    )
    admission.require_weights(spec, owner)
    admission.admit(experiment)
    with transaction.atomic():
        experiment.save()
        Run.objects.bulk_create(
            Run(experiment=experiment, seed=seed, steps_wanted=spec.steps, priority=priority) for seed in spec.seeds
        )
        with_code = f" with the code {snapshot}" if snapshot else ""
        audit.record(owner, f"launched {experiment} (experiment {experiment.pk}){with_code}", project)
        transaction.on_commit(broker.wake_controller)
    return experiment


def add_seeds(counts: Mapping[Experiment, int], user: User) -> None:
    """To each experiment, so many of the lowest that it has never had. If one is refused, none gets any."""
    for experiment, count in counts.items():
        access.require_role(user, experiment.project, Role.MEMBER)
        if experiment.source:
            raise Conflict(f"Triga did not train {experiment}, so it cannot run more seeds of it.")
        _require_own_start(experiment)
        if not 0 < count <= (room := max(0, MAX_SEEDS - len(experiment.document["seeds"]))):
            raise BadInput.at("count", f"Must be from 1 to {room}: an experiment has up to {MAX_SEEDS} seeds.")
        admission.require_weights(experiment.spec, user)
        admission.readmit(experiment, max(experiment.runs.values_list("steps_wanted", flat=True)))
    _require_room(sum(counts.values()))
    with transaction.atomic():
        for experiment, count in counts.items():
            had = Experiment.objects.select_for_update().get(pk=experiment.pk).document["seeds"]
            if had != experiment.document["seeds"]:
                raise Conflict(f"Somebody has just added seeds to {experiment}.")
            lowest = max(had) if experiment.in_study else 1  # those below chose its settings
            fresh = list(itertools.islice((seed for seed in itertools.count(lowest) if seed not in had), count))
            experiment.document["seeds"] = [*had, *fresh]
            experiment.save()
            longest = experiment.runs.order_by("-steps_wanted")[0]
            like = {"experiment": experiment, "steps_wanted": longest.steps_wanted, "priority": longest.priority}
            added = Run.objects.bulk_create(Run(seed=seed, **like) for seed in fresh)
            # Or they would seem to have waited since the launch.
            Transition.objects.bulk_create(
                Transition(run=it, state=it.state, reason=f"Added by {user}.") for it in added
            )
            audit.record(user, f"added {count} seeds to {experiment} (experiment {experiment.pk})", experiment.project)
        transaction.on_commit(broker.wake_controller)


def run_again(run: Run, user: User) -> Experiment:
    """With its resolved spec, seed and code, on the devices and back ends that it really used."""
    source, placement = run.experiment, run.composed
    if source.source or not run.backend:
        raise Conflict("Only a run that Triga has begun to train can be run again.")
    _require_own_start(source)
    document = source.document | {"seeds": [run.seed], "steps": run.steps_wanted, "placement": "fused"}
    if placement:
        resources = document["resources"] | {"cores": document["resources"]["cores"] or placement.cores}
        document |= {"placement": pins_of(placement.roles), "resources": resources}
    elif run.attempts.exists():
        document["placement"] = {"fused": run.device_name}
    if not placement or placement.is_fused:
        document |= {"backend": run.backend, "native_env": run.native_env}
    again = launch(document, user, source.project, run.priority, source.code, source.code_modules)
    Experiment.objects.filter(pk=again.pk).update(repeats=run)
    return again


@transaction.atomic
def stop(runs: Sequence[Run], user: User, at_once: bool = False) -> None:
    """`at_once` waits for no checkpoint. A run that has ended is left alone."""
    for run in _changeable(runs, user):
        if lifecycle.interrupt(run.pk, State.STOPPED, f"Stopped by {user}."):
            _record(user, "stopped", run)
        if at_once and (attempt := run.attempts.filter(lead=None, ended=None).first()):
            lifecycle.take_away(attempt, "It was given no time for a checkpoint.")
            _record(user, "cut short", run)


@transaction.atomic
def pause(runs: Sequence[Run], user: User) -> None:
    for run in _changeable(runs, user):
        if lifecycle.interrupt(run.pk, State.PAUSED, f"Paused by {user}."):
            _record(user, "paused", run)


def resume(runs: Sequence[Run], user: User, steps: int | None = None) -> None:
    """From their checkpoints. `steps` is a new total, with which a finished run goes further too."""
    states = (*RESUMABLE, State.FINISHED) if steps is not None else RESUMABLE
    if not (chosen := [run for run in _changeable(runs, user) if run.state in states]):
        raise Conflict("Only a run that is paused or has ended can be resumed. A finished one needs more steps.")
    if chosen[0].experiment.source:
        raise Conflict("Triga did not train this run, so it cannot go on with it.")
    for run in (it for it in chosen if it.is_disposable and it.state == State.FINISHED):
        if not artifacts.checkpoints_of(run.pk).exists():
            raise Conflict(
                f"This brief trial kept no checkpoint. Start a new run from its weights: init_from: {run.pk}."
            )
    reached = max(run.step for run in chosen)
    if steps is not None and not reached < steps <= MAX_STEPS:
        raise BadInput.at("steps", f"Must be a total above {reached:,}, the step reached, and up to {MAX_STEPS:,}.")
    _require_room(len(chosen))
    experiment = chosen[0].experiment
    admission.readmit(experiment, max(steps or 0, *experiment.runs.values_list("steps_wanted", flat=True)))
    with transaction.atomic():
        experiment.save()
        further = f", up to step {steps:,}" if steps else ""
        locked = list(Run.objects.select_for_update().filter(pk__in=[run.pk for run in chosen], state__in=states))
        retention.require_unexpired(locked)
        for run in locked:
            fields: dict[str, Any] = {
                "restarts": 0,
                "steps_wanted": steps or run.steps_wanted,
                "held": False,
                "is_brief": False,
            }
            fields |= {"halt_at": None} if run.halt_mean is not None else {}
            lifecycle.transition(run.pk, State.QUEUED, f"Resumed by {user}{further}.", **fields)
            _record(user, "resumed", run, further)
        transaction.on_commit(broker.wake_controller)


@transaction.atomic
def set_priority(runs: Sequence[Run], priority: int, user: User) -> None:
    require_priority(priority)
    for run in _changeable(runs, user):
        if Run.objects.filter(pk=run.pk).exclude(priority=priority).update(priority=priority):
            _record(user, f"gave priority {priority} to", run)
    transaction.on_commit(broker.wake_controller)


@transaction.atomic
def delete(runs: Sequence[Run], user: User) -> None:
    """With their curves and files, and any experiment that is left empty."""
    doomed = Run.objects.filter(pk__in=[run.pk for run in _changeable(runs, user)])
    for run in runs:
        access.require_role(user, run.experiment.project, access.role_to_delete(user, run.experiment.owner_id))
        _record(user, "deleted", run)
    if doomed.filter(state__in=ACTIVE).exists():
        raise Conflict("A run must end before it is deleted. Stop it first.")
    artifacts.discard(Artifact.objects.filter(run__in=doomed))
    doomed.delete()
    Experiment.objects.filter(pk__in={run.experiment_id for run in runs}, runs=None).delete()
    code.discard_unused(Code.objects.filter(pk__in={run.experiment.code_id for run in runs}))
    transaction.on_commit(_give_back_disk, robust=True)


def _require_own_start(experiment: Experiment) -> None:
    if (trial := getattr(experiment, "trial", None)) and trial.parent_id:
        raise Conflict(f"{experiment} went on from other runs' checkpoints. Clone its study instead.")


def _give_back_disk() -> None:
    if connection.vendor == "sqlite":  # its file would otherwise keep the freed pages
        connection.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE);")


def _changeable(runs: Sequence[Run], user: User) -> Sequence[Run]:
    for project in {run.experiment.project for run in runs}:
        access.require_role(user, project, Role.MEMBER)
    return runs


def _record(user: User, verb: str, run: Run, detail: str = "") -> None:
    audit.record(user, f"{verb} {run} (run {run.pk}){detail}", run.experiment.project)


def require_priority(priority: int) -> None:
    if abs(priority) > MAX_PRIORITY:
        raise BadInput.at("priority", f"Must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}.")


def _require_room(runs: int) -> None:
    if Run.objects.filter(state=State.QUEUED).count() + runs > MAX_QUEUED_RUNS:
        raise BadInput.at("seeds", f"The queue holds up to {MAX_QUEUED_RUNS:,} runs, and is full.")
