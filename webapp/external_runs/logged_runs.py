"""Runs that Triga did not train: how they are described, and how a user's own script logs one as it goes."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from triga.core.documents import require_storable
from triga.core.fields import Section, Whole, validate
from triga.core.protocol import Points
from triga.core.spec import MAX_SEEDS, MAX_STEPS, Line
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, LogLine, Run, Transition
from triga.webapp.experiments.runs import lifecycle, speed
from triga.webapp.experiments.states import State
from triga.webapp.external_runs import details
from triga.webapp.metrics import returns, revising, sparklines, storage

SILENT_SCRIPT = timedelta(minutes=5)
DEVICE_NAME = "outside the pool"


class ExternalRunDescription(Section):
    """It is kept as it is given, since Triga's defaults were not these runs'."""

    name: Annotated[Line, Field(min_length=1)]
    env: Line = ""
    algorithm: Line = ""
    steps: Whole = Field(1, ge=1, le=MAX_STEPS)
    seed: Whole = Field(1, ge=0, lt=2**32)
    hyperparameters: dict[str, Any] = {}


def parse_description(fields: Any) -> ExternalRunDescription:
    require_storable(fields)
    return validate(ExternalRunDescription, fields)


@transaction.atomic
def open_run(about: ExternalRunDescription, user: User, project: Project) -> Run:
    """Scripts that give the same description and other seeds are one experiment."""
    access.require_role(user, project, Role.MEMBER)
    env, notes = details.resolve_env(about.env)
    about = about.model_copy(update={"env": env})
    own = Experiment.objects.filter(project=project, owner=user, name=about.name, source="logged")
    for experiment in own.exclude(runs__seed=about.seed)[:20]:
        seeds = experiment.document["seeds"]
        if experiment.document == _document(about, seeds) and len(seeds) < MAX_SEEDS:
            Experiment.objects.filter(pk=experiment.pk).update(document=_document(about, sorted([*seeds, about.seed])))
            break
    else:
        experiment = create_experiment(about, 1, user, project, "logged")
    now = timezone.now()
    facts = {"state": State.RUNNING, "device_name": DEVICE_NAME, "started": now, "paced_since": now, "heard": now}
    run = Run.objects.create(experiment=experiment, seed=about.seed, steps_wanted=about.steps, **facts)
    Transition.objects.create(run=run, state=run.state, reason=f"Logged by a script of {user}.")
    LogLine.objects.bulk_create(LogLine(run=run, text=note) for note in notes)
    return run


@transaction.atomic
def log(run: Run, points: Sequence[Points], user: User) -> None:
    """A value at a metric's last step replaces the stored one. With no points, it only says that the script lives."""
    run = _being_logged(run, user)
    if points:
        stored = _store(run, points)
        last = max(points, key=lambda each: each.step)
        run.step, run.updates, run.train_seconds = max(run.step, last.step), last.updates, last.seconds
        sparklines.extend(run, stored, returns.return_metric_of(run.experiment))
        run.pace_samples = speed.extend(run.pace_samples, points, counts_updates=False)
    run.heard, run.cursor = timezone.now(), run.cursor + bool(points)
    run.save()


@transaction.atomic
def close_run(run: Run, state: Literal["finished", "stopped", "failed"], reason: str, user: User) -> None:
    run = _being_logged(run, user)
    storage.pack_run(run.pk)
    metric = details.final_metric(run.experiment)
    final = storage.last_finite(storage.read(run.pk, [metric]).get(metric))
    lifecycle.transition(run.pk, State(state), reason, eval_mean=final if state == "finished" else None)


def lose_silent_runs() -> None:
    silent = Run.objects.filter(state=State.RUNNING, heard__lt=timezone.now() - SILENT_SCRIPT)
    for run in silent.values_list("pk", flat=True):
        lifecycle.transition(run, State.LOST, "Its script has not been heard from for five minutes.")


def _store(run: Run, points: Sequence[Points]) -> list[Points]:
    """Returns the points without the values that an earlier request has outdated."""
    last_steps = storage.read_last_steps(run.pk)
    latest = {(each.step, name): each for each in points for name in each.values}
    stored = []
    for each in points:
        values = {}
        for name, value in each.values.items():
            last_step = last_steps.get(name, -1)
            if latest[each.step, name] is not each or each.step < last_step:
                continue
            if each.step > last_step or revising.replace_last(run.pk, name, value, round(1000 * each.time)):
                values[name] = value
        stored.append(each.model_copy(update={"values": values}))
    storage.append({run.pk: stored})
    return stored


def _being_logged(run: Run, user: User) -> Run:
    access.require_role(user, run.experiment.project, Role.MEMBER)
    run = Run.objects.select_for_update().get(pk=run.pk)
    if run.experiment.source != "logged" or run.experiment.owner_id != user.pk:
        raise Conflict("This is not a run that your script is logging.")
    if run.state == State.LOST:  # it was only cut off
        Run.objects.filter(pk=run.pk).update(state=State.RUNNING, reason="", ended=None, heard=timezone.now())
        Transition.objects.create(run=run, state=State.RUNNING, reason="Its script is back.")
        run.refresh_from_db()
    if run.state != State.RUNNING:
        raise Conflict(f"The run is {run.state}. {run.reason}".strip())
    return run


def _document(about: ExternalRunDescription, seeds: list[int]) -> dict[str, Any]:
    return about.model_dump(exclude={"seed"}) | {"seeds": seeds}


def create_experiment(
    about: ExternalRunDescription, runs: int, user: User, project: Project, source: str, return_metric: str = ""
) -> Experiment:
    document = _document(about, list(range(about.seed, about.seed + runs)))
    made = Experiment.objects.create(
        project=project, owner=user, name=about.name, document=document, source=source, return_metric=return_metric
    )
    audit.record(user, f"{source} {made} (experiment {made.pk})", project)
    return made
