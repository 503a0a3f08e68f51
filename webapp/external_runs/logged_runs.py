"""Stores the runs that a user's own script logs as it trains."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from triga.core.protocol import Points
from triga.core.protocol.base import BackendName, Message, Name, Text
from triga.core.spec import MAX_SEEDS, MAX_STEPS
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Execution, Experiment, LogLine, Run, StateTransition
from triga.webapp.experiments.runs import lifecycle, speed
from triga.webapp.experiments.states import State
from triga.webapp.external_runs import details
from triga.webapp.external_runs.descriptions import DEVICE_NAME, ExternalRunDescription, create_experiment
from triga.webapp.metrics import returns, sparklines, storage

SCRIPT_TIMEOUT = timedelta(minutes=5)
_MAX_EXPERIMENTS_COMPARED = 20


class ScriptTraining(Message):
    """What can change while a script trains."""

    steps: int = Field(ge=1, le=MAX_STEPS, description="The step up to which it trains.")
    device: Name = Field("", description="Such as `cpu of laptop`.")
    backend: BackendName | None = None
    backend_reason: Text = ""


@transaction.atomic
def open_run(description: ExternalRunDescription, user: User, project: Project) -> Run:
    access.require_role(user, project, Role.MEMBER)
    env, notes = details.resolve_env(description.env)
    description = description.model_copy(update={"env": env})
    experiment = _join_or_create_experiment(description, user, project)
    run = Run(experiment=experiment, seed=description.seed, target_steps=description.steps, state=State.RUNNING)
    run.started = timezone.now()
    run.execution = Execution(device_name=DEVICE_NAME, script_last_seen=run.started)
    run.save()
    StateTransition.objects.create(run=run, state=run.state, reason=f"Logged by a script of {user}.")
    LogLine.objects.bulk_create(LogLine(run=run, text=note) for note in notes)
    return run


def _join_or_create_experiment(description: ExternalRunDescription, user: User, project: Project) -> Experiment:
    """Scripts whose descriptions differ only in the seed make one experiment."""
    same_name = Experiment.objects.filter(project=project, owner=user, name=description.name, source="logged")
    for experiment in same_name.exclude(runs__seed=description.seed)[:_MAX_EXPERIMENTS_COMPARED]:
        seeds = experiment.document["seeds"]
        if experiment.document == description.to_document(seeds) and len(seeds) < MAX_SEEDS:
            experiment.document = description.to_document(sorted([*seeds, description.seed]))
            experiment.save(update_fields=["document"])
            return experiment
    return create_experiment(description, [description.seed], user, project, "logged")


@transaction.atomic
def log(run: Run, points: Sequence[Points], user: User) -> None:
    """A value at a metric's last step replaces the stored one. A call without points is a heartbeat."""
    run = _reload_open_run(run, user)
    Execution.objects.filter(run=run).update(script_last_seen=timezone.now())
    if not points:
        return
    stored_points = _store_points(run, points)
    last = max(points, key=lambda point: (point.step, point.seconds))
    run.step = max(run.step, last.step)
    run.updates, run.train_seconds = last.updates, last.seconds
    run.cursor += 1
    run.save()
    sparklines.extend(run, stored_points, returns.return_metric_of(run.experiment))
    run.summary.speed_samples = speed.extend(run.summary.speed_samples, points, counts_updates=False)
    run.summary.save()


@transaction.atomic
def describe_training(run: Run, training: ScriptTraining, user: User) -> None:
    run = _reload_open_run(run, user)
    Execution.objects.filter(run=run).update(
        device_model=training.device, backend=training.backend or "", backend_reason=training.backend_reason
    )
    Run.objects.filter(pk=run.pk).update(target_steps=training.steps, cursor=run.cursor + 1)


@transaction.atomic
def reopen_run(run: Run, user: User) -> None:
    """Lets a script log to a run that has ended, because it trains the same model further."""
    run = _reload_own_run(run, user)
    if run.state != State.RUNNING:
        _set_running(run, "Its script trains it further.")


@transaction.atomic
def close_run(run: Run, state: Literal["finished", "stopped", "failed"], reason: str, user: User) -> None:
    run = _reload_open_run(run, user)
    storage.pack_run(run.pk)
    metric = details.final_metric(run.experiment)
    final_score = storage.last_finite(storage.read(run.pk, [metric]).get(metric))
    lifecycle.transition(run.pk, State(state), reason, eval_mean=final_score if state == "finished" else None)


def lose_silent_runs() -> None:
    silent = Run.objects.filter(state=State.RUNNING, execution__script_last_seen__lt=timezone.now() - SCRIPT_TIMEOUT)
    for run_id in silent.values_list("pk", flat=True):
        lifecycle.transition(run_id, State.LOST, "Its script has not been heard from for five minutes.")


def _store_points(run: Run, points: Sequence[Points]) -> list[Points]:
    """Returns the points as stored, without the values that this request or an earlier one has superseded."""
    last_steps = storage.read_last_steps(run.pk)
    latest = {(point.step, name): point for point in points for name in point.values}
    stored = []
    for point in points:
        values = {}
        for name, value in point.values.items():
            last_step = last_steps.get(name, -1)
            if latest[point.step, name] is not point or point.step < last_step:
                continue
            if point.step > last_step or storage.replace_last_value(run.pk, name, value, round(1000 * point.time)):
                values[name] = value
        stored.append(point.model_copy(update={"values": values}))
    storage.append({run.pk: stored})
    return stored


def _reload_own_run(run: Run, user: User) -> Run:
    access.require_role(user, run.experiment.project, Role.MEMBER)
    run = Run.objects.select_for_update().get(pk=run.pk)
    if run.experiment.source != "logged" or run.experiment.owner_id != user.pk:
        raise Conflict("This is not a run that your script is logging.")
    return run


def _reload_open_run(run: Run, user: User) -> Run:
    run = _reload_own_run(run, user)
    if run.state == State.LOST:  # The script had only lost its connection.
        _set_running(run, "Its script is back.")
    if run.state != State.RUNNING:
        raise Conflict(f"The run is {run.state}. {run.reason}".strip())
    return run


def _set_running(run: Run, reason: str) -> None:
    Run.objects.filter(pk=run.pk).update(state=State.RUNNING, reason="", ended=None, eval_mean=None)
    Execution.objects.filter(run=run).update(script_last_seen=timezone.now())
    StateTransition.objects.create(run=run, state=State.RUNNING, reason=reason)
    run.refresh_from_db()
