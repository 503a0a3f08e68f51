"""Stores the runs that `triga train` made elsewhere. Sending one again replaces what was sent before."""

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
from triga.webapp.experiments.models import Execution, Experiment, Run, RunSummary, StateTransition
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.external_runs.descriptions import DEVICE_NAME
from triga.webapp.metrics import sparklines, storage


class UploadedSeed(Message):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    origin: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class _UploadedExecution(Message):
    """The fields of a result that are stored in the run's Execution."""

    backend: Annotated[Name, Field(max_length=10)] | None = None
    backend_reason: Text | None = None
    native_env: bool = False
    emulated: bool = False
    replay_lost_at: Count | None = None
    native_env_reason: Text | None = None
    device_model: Name | None = None
    versions: dict[Name, Name] | None = None
    segments: list[TrainingSegment] = Field([], max_length=10_000)


class UploadedResult(_UploadedExecution):
    """The contents of a seed's run.json, with `total_steps`, `stages` and `segments` from its inputs.json."""

    status: Literal["finished", "stopped", "failed"]
    reason: Text = ""
    cause: Cause = ""
    steps: Count = 0
    updates: Count = 0
    train_seconds: Finite = 0.0
    eval_mean: Finite | None = None
    total_steps: Annotated[Count, Field(ge=1)] | None = None
    stages: list[RunStage] = Field([], max_length=1000)


@transaction.atomic
def begin(
    document: Any, seeds: Sequence[UploadedSeed], user: User, project: Project, module_digest: str | None = None
) -> list[Run]:
    """A seed that was uploaded before stays in its experiment, and new seeds join the oldest of those."""
    # The spec's plug-in need not be in the pool, and its init_from was a file on another machine.
    algorithm = str(document.get("algorithm")).strip().lower() if isinstance(document, dict) else ""
    spec = parse_spec(document, [algorithm])
    if spec.init_from:
        spec = spec.model_copy(update={"init_from": str(spec.init_from)})
    own_runs = Run.objects.filter(experiment__project=project, experiment__owner=user)
    earlier_uploads = own_runs.filter(execution__upload_digest__in=[seed.origin for seed in seeds])
    experiment_ids = dict(earlier_uploads.values_list("execution__upload_digest", "experiment"))
    if experiment_ids:
        default_id = min(experiment_ids.values())
    else:
        default_id = Experiment.objects.create(project=project, owner=user, document={}).pk
    runs = []
    for seed in seeds:
        experiment_id = experiment_ids.get(seed.origin, default_id)
        if own_runs.filter(Q(state__in=ACTIVE_STATES) | Q(attempts__isnull=False), experiment=experiment_id).exists():
            raise Conflict(f"{spec.name} has been resumed in the pool since it was uploaded, so it is not replaced.")
        runs.append(_create_or_reset_run(experiment_id, seed, spec.steps))
    for experiment_id in {run.experiment_id for run in runs}:
        all_seeds = sorted(own_runs.filter(experiment=experiment_id).values_list("seed", flat=True))
        Experiment.objects.filter(pk=experiment_id).update(
            name=spec.name,
            document=spec.model_dump() | {"seeds": all_seeds},
            requirements_digest="",
            probed_workload=None,
            module_snapshot=module_snapshots.get_or_create(module_digest) if module_digest else None,
        )
        audit.record(user, f"uploaded {spec.name} (experiment {experiment_id})", project)
    return runs


def _create_or_reset_run(experiment_id: int, seed: UploadedSeed, steps: int) -> Run:
    reason = "It is being uploaded. If that was cut short, run triga sync again."
    no_progress: dict[str, Any] = {"step": 0, "eval_mean": None, "ended": None, "earlier_stages": []}
    fields = {"target_steps": steps, "state": State.STOPPED, "reason": reason, **no_progress}
    run, _ = Run.objects.update_or_create(experiment_id=experiment_id, seed=seed.seed, defaults=fields)
    Execution.objects.filter(run=run).update(upload_digest=seed.origin, is_uploading=True, replay_lost_at=None)
    RunSummary.objects.filter(run=run).update(sparkline=[])
    storage.discard_after(run.pk, -1)
    artifacts.discard(run.artifacts.all())
    return run


@transaction.atomic
def add_points(run: Run, points: Sequence[Points], user: User) -> None:
    run = _reload_uploading_run(run, user)
    storage.append({run.pk: points})
    storage.pack_run(run.pk)
    run.step = max(run.step, points[-1].step)
    run.updates = points[-1].updates
    run.started = run.started or datetime.fromtimestamp(points[0].time, UTC)
    run.cursor += 1
    run.save()
    sparklines.extend(run, points)
    run.summary.save()


def add_file(run: Run, name: str, step: int, content: IO[Any], user: User) -> None:
    """A checkpoint whose folder lacks part of its replay is accepted, since its weights are still of use."""
    _reload_uploading_run(run, user)
    still_uploading = Run.objects.filter(pk=run.pk, execution__is_uploading=True)
    artifacts.store(run.pk, name, step, content, still_uploading, requires_segments=False)


@transaction.atomic
def finish(run: Run, result: UploadedResult, user: User) -> None:
    run = _reload_uploading_run(run, user)
    run.state, run.reason, run.cause = result.status, result.reason, result.cause
    run.ended = timezone.now()
    run.step = result.steps or run.step
    run.updates, run.train_seconds = result.updates, result.train_seconds
    run.target_steps = result.total_steps or run.target_steps
    run.earlier_stages = [stage.model_dump() for stage in result.stages]
    run.eval_mean = result.eval_mean
    if result.status != "finished":  # The score is then that of the last stage that finished.
        run.eval_mean = run.stage_results[-1].eval_mean if run.stage_results else None
    run.cursor += 1
    run.save()
    execution = result.model_dump(include=set(_UploadedExecution.model_fields), exclude_none=True)
    Execution.objects.filter(run=run).update(device_name=DEVICE_NAME, is_uploading=False, **execution)
    StateTransition.objects.create(run=run, state=run.state, reason=f"Uploaded by {user}.")


def runs_being_uploaded(user: User) -> QuerySet[Run]:
    own_runs = Run.objects.filter(experiment__owner=user, experiment__project__in=access.projects_of(user, Role.MEMBER))
    return own_runs.filter(execution__is_uploading=True)


def _reload_uploading_run(run: Run, user: User) -> Run:
    access.require_role(user, run.experiment.project, Role.MEMBER)
    if reloaded := runs_being_uploaded(user).filter(pk=run.pk).first():
        return reloaded
    raise Conflict("This is not a run that you are uploading.")
