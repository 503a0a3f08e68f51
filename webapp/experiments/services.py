"""What people do to experiments and runs. The pages and the API both come through here."""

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
from triga.webapp.experiments.files import artifacts, code, retention, starting_weights
from triga.webapp.experiments.launching import admission, repeats
from triga.webapp.experiments.models import Artifact, Code, Experiment, Run, StartingWeights, Transition
from triga.webapp.experiments.runs import lifecycle, stages
from triga.webapp.experiments.selectors import MAX_CHOSEN_RUNS, reload_experiment
from triga.webapp.experiments.states import ACTIVE_STATES, RESUMABLE_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.studies import protection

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
    """`modules` are those of the snapshot that register environments. Unnamed, they are looked for.

    A clone that keeps the `init_from` of `cloned` starts from the very weights that `cloned` did.
    """
    project = project or access.project_to_work_in(owner)
    access.require_role(owner, project, Role.MEMBER)
    require_priority(priority)
    spec = parse_spec(document, selectors.algorithm_names())
    spec_review.refuse_ineffective_settings(spec)
    if len(spec.seeds) > MAX_CHOSEN_RUNS:
        raise BadInput.at(
            "seeds", f"Through the server an experiment has up to {MAX_CHOSEN_RUNS:,}. triga train takes more."
        )
    if snapshot:
        spec, modules = code.resolve_modules(snapshot, spec, modules)
    experiment = Experiment(
        project=project,
        name=spec.name,
        document=spec.model_dump(),
        owner=owner,
        code=snapshot,
        code_modules=list(modules),
    )
    return _launch(experiment, owner, priority, [spec.steps], cloned)


def run_again(run: Run, user: User, fused: bool = False) -> Experiment:
    """With its spec, seed, code and starting weights, in the same stages. `fused` keeps a split run in one process."""
    source = run.experiment
    access.require_role(user, source.project, Role.MEMBER)
    if source.source or not run.backend:
        raise Conflict("Only a run that Triga has begun to train can be run again.")
    _require_own_start(source)
    admission.require_unchanged_source(source)
    experiment = Experiment(
        project=source.project,
        name=source.name,
        document=parse_spec(repeats.document_for(run, fused), selectors.algorithm_names()).model_dump(),
        owner=user,
        code=source.code,
        code_modules=source.code_modules,
        module_snapshot=source.module_snapshot,
        repeats=run,
    )
    return _launch(experiment, user, run.priority, run.stage_totals, source)


def _launch(
    experiment: Experiment, user: User, priority: int, totals: list[int], like: Experiment | None
) -> Experiment:
    """Asking a worker takes time, so all that may have been deleted meanwhile is looked up again before storing."""
    spec, project = experiment.spec, experiment.project
    _require_room(len(spec.seeds))
    known = like.starting_weights if like and like.document.get("init_from") == spec.init_from else None
    weights = starting_weights.read(spec, user, project, known)
    admission.admit(experiment, max(totals))
    with transaction.atomic():
        admission.require_not_deleted(experiment.project, experiment.code, experiment.module_snapshot)
        access.require_role(user, project, Role.MEMBER)
        if experiment.repeats_id and not Run.objects.filter(pk=experiment.repeats_id).exists():
            experiment.repeats = None
        experiment.starting_weights = starting_weights.keep(weights, project)
        experiment.save()
        _create_runs(experiment, spec.seeds, totals, priority)
        with_code = f" with the code {experiment.code}" if experiment.code else ""
        audit.record(user, f"launched {experiment} (experiment {experiment.pk}){with_code}", project)
        transaction.on_commit(broker.wake_controller)
    return experiment


def add_seeds(counts: Mapping[Experiment, int], user: User) -> None:
    """Gives each experiment so many of the lowest seeds that it has never had. If one is refused, none gets any.

    They train in the same stages as the seed that has been trained furthest.
    """
    for experiment, count in counts.items():
        access.require_role(user, experiment.project, Role.MEMBER)
        if experiment.source:
            raise Conflict(f"Triga did not train {experiment}, so it cannot run more seeds of it.")
        _require_own_start(experiment)
        _require_room_for_seeds(experiment, count)
        admission.require_unchanged_source(experiment)
        admission.readmit(experiment, experiment.current_document["steps"])
    _require_room(sum(counts.values()))
    with transaction.atomic():
        for stale, count in counts.items():
            experiment = reload_experiment(stale)
            protection.require_extendable(experiment)
            _require_room_for_seeds(experiment, count)
            had = experiment.document["seeds"]
            lowest = max(had) if experiment.in_study else 1  # those below chose its settings
            fresh = list(itertools.islice((seed for seed in itertools.count(lowest) if seed not in had), count))
            experiment.document["seeds"] = [*had, *fresh]
            experiment.save(update_fields=["document"])
            furthest = max(experiment.runs.all(), key=lambda run: run.stage_totals[-1])
            added = _create_runs(experiment, fresh, furthest.stage_totals, furthest.priority)
            # Or they would seem to have waited since the launch.
            Transition.objects.bulk_create(
                Transition(run=it, state=it.state, reason=f"Added by {user}.") for it in added
            )
            audit.record(user, f"added {count} seeds to {experiment} (experiment {experiment.pk})", experiment.project)
        transaction.on_commit(broker.wake_controller)


def _create_runs(experiment: Experiment, seeds: Sequence[int], totals: list[int], priority: int) -> list[Run]:
    return Run.objects.bulk_create(
        Run(experiment=experiment, seed=seed, steps_wanted=totals[0], later_totals=totals[1:], priority=priority)
        for seed in seeds
    )


@transaction.atomic
def stop(runs: Sequence[Run], user: User, at_once: bool = False) -> None:
    """`at_once` waits for no checkpoint. A run that has ended is left alone."""
    for run in _changeable(runs, user):
        if lifecycle.interrupt(run.pk, State.STOPPED, f"Stopped by {user}."):
            _record(user, "stopped", run)
        if at_once and (attempt := run.attempts.filter(lead=None, ended=None).first()):
            lifecycle.revoke_attempt(attempt, "It was given no time for a checkpoint.")
            _record(user, "cut short", run)


@transaction.atomic
def pause(runs: Sequence[Run], user: User) -> None:
    for run in _changeable(runs, user):
        if lifecycle.interrupt(run.pk, State.PAUSED, f"Paused by {user}."):
            _record(user, "paused", run)


def resume(runs: Sequence[Run], user: User, steps: int | None = None) -> list[Run]:
    """Resumes runs of one experiment from their checkpoints, and returns those that go on.

    `steps` is a new total, with which a finished run trains further. Runs that have reached it are left alone.
    """
    if steps is not None and steps > MAX_STEPS:
        raise BadInput.at("steps", f"Must be up to {MAX_STEPS:,}.")
    chosen = _resumable(runs, user, steps)
    experiment = chosen[0].experiment
    _require_room(len(chosen))
    if steps:
        admission.require_unchanged_source(experiment)
    admission.readmit(experiment, max(steps or 0, experiment.current_document["steps"]))
    with transaction.atomic():
        chosen = _resumable(runs, user, steps)  # others may have changed them while a worker was asked
        chosen = protection.filter_resumable(chosen, steps)
        retention.require_unexpired(chosen)
        new_stages = stages.train_up_to(steps, chosen, experiment.runs.all()) if steps else {}
        further = f", up to step {steps:,}" if steps else ""
        for run in chosen:
            fields: dict[str, Any] = {"restarts": 0, "held": False, "is_brief": False}
            if run.halt_mean is not None:
                fields["halt_at"] = None
            fields |= new_stages.get(run.pk, {})
            lifecycle.transition(run.pk, State.QUEUED, f"Resumed by {user}{further}.", **fields)
            _record(user, "resumed", run, further)
        transaction.on_commit(broker.wake_controller)
    return chosen


def _resumable(runs: Sequence[Run], user: User, steps: int | None) -> list[Run]:
    states = RESUMABLE_STATES if steps is None else (*RESUMABLE_STATES, State.FINISHED)
    chosen = [run for run in _changeable(runs, user) if run.state in states]
    if not chosen:
        raise Conflict("Only a run that is paused or has ended can be resumed. A finished one needs more steps.")
    if chosen[0].experiment.source:
        raise Conflict("Triga did not train this run, so it cannot go on with it.")
    if steps is not None:
        least = min(run.step for run in chosen)
        chosen = [run for run in chosen if run.step < steps]
        if not chosen:
            raise BadInput.at("steps", f"Must be a total above {least:,}, the step reached.")
    for run in chosen:
        if run.is_disposable and run.state == State.FINISHED and not artifacts.checkpoints_of(run.pk).exists():
            raise Conflict(
                f"This brief trial kept no checkpoint. Start a new run from its weights: init_from: {run.pk}."
            )
    return chosen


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
    runs = _changeable(runs, user)
    doomed = Run.objects.filter(pk__in=[run.pk for run in runs])
    for run in runs:
        access.require_role(user, run.experiment.project, access.role_to_delete(user, run.experiment.owner_id))
        _record(user, "deleted", run)
    if doomed.filter(state__in=ACTIVE_STATES).exists():
        raise Conflict("A run must end before it is deleted. Stop it first.")
    protection.require_deletable(runs)
    artifacts.discard(Artifact.objects.filter(run__in=doomed))
    doomed.delete()
    Experiment.objects.filter(pk__in={run.experiment_id for run in runs}, runs=None).delete()
    code.discard_unused(Code.objects.filter(pk__in={run.experiment.code_id for run in runs}))
    started_from = {run.experiment.starting_weights_id or 0 for run in runs}
    starting_weights.discard_unused(StartingWeights.objects.filter(pk__in=started_from))
    transaction.on_commit(_give_back_disk, robust=True)


@transaction.atomic
def delete_experiment(experiment: Experiment, user: User) -> None:
    """Its runs are read inside the transaction, so that a seed which has just been added cannot keep it alive."""
    delete(list(reload_experiment(experiment).runs.all()), user)


def _require_own_start(experiment: Experiment) -> None:
    if (trial := getattr(experiment, "trial", None)) and trial.parent_id:
        raise Conflict(f"{experiment} went on from other runs' checkpoints. Clone its study instead.")
    starting_weights.require_kept(experiment)


def _require_room_for_seeds(experiment: Experiment, count: int) -> None:
    room = MAX_SEEDS - len(experiment.document["seeds"])
    if room < 1:
        raise BadInput.at("count", f"An experiment has up to {MAX_SEEDS} seeds, and this one has no room for more.")
    if not 0 < count <= room:
        raise BadInput.at("count", f"Must be from 1 to {room}: an experiment has up to {MAX_SEEDS} seeds.")


def _give_back_disk() -> None:
    if connection.vendor == "sqlite":  # its file would otherwise keep the freed pages
        connection.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE);")


def _changeable(runs: Sequence[Run], user: User) -> list[Run]:
    """The runs as they are now, without those that somebody has deleted since they were read."""
    for project in {run.experiment.project for run in runs}:
        access.require_role(user, project, Role.MEMBER)
    found = list(Run.objects.filter(pk__in=[run.pk for run in runs]).select_related("experiment__project"))
    if runs and not found:
        raise Conflict(f"{runs[0].experiment} has just been deleted.")
    return found


def _record(user: User, verb: str, run: Run, detail: str = "") -> None:
    audit.record(user, f"{verb} {run} (run {run.pk}){detail}", run.experiment.project)


def require_priority(priority: int) -> None:
    if abs(priority) > MAX_PRIORITY:
        raise BadInput.at("priority", f"Must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}.")


def _require_room(runs: int) -> None:
    if Run.objects.filter(state=State.QUEUED).count() + runs > MAX_QUEUED_RUNS:
        raise BadInput.at("seeds", f"The queue holds up to {MAX_QUEUED_RUNS:,} runs, and is full.")
