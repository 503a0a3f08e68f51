"""Runs that `triga train` made elsewhere. Sending one again replaces what was sent before."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import IO, Annotated, Any, Literal

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import Field

from triga.core.protocol import Cause, Count, Finite, Message, Name, Points, Text
from triga.core.spec import parse_spec
from triga.core.stages import RunStage, TrainingSegment
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.files import artifacts, module_snapshots
from triga.webapp.experiments.models import Experiment, Run, Transition
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.metrics import sparklines, storage

_UNDER_WAY = "It is being uploaded. If that was cut short, run triga sync again."


class UploadedSeed(Message):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    origin: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class UploadedResult(Message):
    """What run.json has."""

    status: Literal["finished", "stopped", "failed"]
    reason: Text = ""
    cause: Cause = ""
    steps: Count = 0
    updates: Count = 0
    train_seconds: Finite = 0.0
    eval_mean: Finite | None = None
    backend: Annotated[Name, Field(max_length=10)] | None = None
    backend_reason: Text | None = None
    native_env: bool = False
    emulated: bool = False
    replay_lost_at: Count | None = None
    native_env_reason: Text | None = None
    device_model: Name | None = None
    versions: dict[Name, Name] | None = None
    # These three are from inputs.json.
    total_steps: Annotated[Count, Field(ge=1)] | None = None
    stages: list[RunStage] = Field([], max_length=1000)
    segments: list[TrainingSegment] = Field([], max_length=10_000)


@transaction.atomic
def begin(
    document: Any, seeds: Sequence[UploadedSeed], user: User, project: Project, module_digest: str | None = None
) -> list[Run]:
    # Its plug-in need not be in the pool, and its init_from was a file elsewhere.
    algorithm = str(document.get("algorithm")).strip().lower() if isinstance(document, dict) else ""
    spec = parse_spec(document, [algorithm])
    spec = spec.model_copy(update={"init_from": spec.init_from and str(spec.init_from)})
    own = Run.objects.filter(experiment__project=project, experiment__owner=user)
    homes = dict(own.filter(origin__in=[each.origin for each in seeds]).values_list("origin", "experiment"))
    usual = min(homes.values(), default=0) or Experiment.objects.create(project=project, owner=user, document={}).pk
    runs = []
    for each in seeds:
        number = homes.get(each.origin, usual)
        if own.filter(Q(state__in=ACTIVE_STATES) | Q(attempts__isnull=False), experiment=number).exists():
            raise Conflict(f"{spec.name} has been resumed in the pool since it was uploaded, so it is not replaced.")
        fields = {"origin": each.origin, "steps_wanted": spec.steps, "state": State.STOPPED, "reason": _UNDER_WAY}
        fresh = {
            "step": 0,
            "sparkline": [],
            "eval_mean": None,
            "ended": None,
            "replay_lost_at": None,
            "earlier_stages": [],
        }
        run, _ = Run.objects.update_or_create(experiment_id=number, seed=each.seed, defaults=fields | fresh)
        storage.discard_after(run.pk, -1)
        artifacts.discard(run.artifacts.all())
        runs.append(run)
    for number in {run.experiment_id for run in runs}:
        document = spec.model_dump() | {"seeds": sorted(own.filter(experiment=number).values_list("seed", flat=True))}
        snapshot = module_snapshots.with_digest(module_digest) if module_digest else None
        Experiment.objects.filter(pk=number).update(
            name=spec.name, document=document, needs_digest="", probed=None, module_snapshot=snapshot
        )
        audit.record(user, f"uploaded {spec.name} (experiment {number})", project)
    return runs


@transaction.atomic
def add_points(run: Run, points: Sequence[Points], user: User) -> None:
    run = _under_way(run, user)
    storage.append({run.pk: points})
    storage.pack_run(run.pk)
    run.step, run.updates = max(run.step, points[-1].step), points[-1].updates
    run.started = run.started or datetime.fromtimestamp(points[0].time, UTC)
    sparklines.extend(run, points)
    run.cursor += 1
    run.save()


def add_file(run: Run, name: str, step: int, content: IO[Any], user: User) -> None:
    """A checkpoint whose folder lacks part of its replay is accepted, since its weights are still of use."""
    _under_way(run, user)
    artifacts.store(
        run.pk, name, step, content, Run.objects.filter(pk=run.pk, reason=_UNDER_WAY), requires_segments=False
    )


@transaction.atomic
def finish(run: Run, result: UploadedResult, user: User) -> None:
    run = _under_way(run, user)
    for name, value in result.model_dump(
        exclude={"status", "steps", "total_steps", "stages"}, exclude_none=True
    ).items():
        setattr(run, name, value)
    run.state, run.step, run.ended = result.status, result.steps or run.step, timezone.now()
    run.steps_wanted = result.total_steps or run.steps_wanted
    run.earlier_stages = [stage.model_dump() for stage in result.stages]
    run.eval_mean = run.stage_results[-1].eval_mean if run.stage_results else None
    run.device_name, run.cursor = "outside the pool", run.cursor + 1
    run.save()
    Transition.objects.create(run=run, state=run.state, reason=f"Uploaded by {user}.")


def runs_being_uploaded(user: User) -> QuerySet[Run]:
    own = Run.objects.filter(experiment__owner=user, experiment__project__in=access.projects_of(user, Role.MEMBER))
    return own.filter(reason=_UNDER_WAY).exclude(origin="")


def _under_way(run: Run, user: User) -> Run:
    access.require_role(user, run.experiment.project, Role.MEMBER)
    if not (current := runs_being_uploaded(user).filter(pk=run.pk).first()):
        raise Conflict("This is not a run that you are uploading.")
    return current
