import io
from datetime import datetime
from typing import Annotated, Any, Literal

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Count, OuterRef, Prefetch, Subquery
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_list_or_404, get_object_or_404
from ninja import Field, Query, Router, Schema, Status
from ninja.pagination import paginate

from triga.core.documents import read_json, read_yaml
from triga.core.errors import BadInput
from triga.core.protocol import RunStatistics
from triga.core.stages import RunStage
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, User
from triga.webapp.experiments import labelling, search, services
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.launching import preview, repeats
from triga.webapp.experiments.models import Code, Experiment, Run, StartingWeights
from triga.webapp.experiments.selectors import experiments_for, runs_for, stored_sizes
from triga.webapp.experiments.states import State
from triga.webapp.external_runs import details as descriptions
from triga.webapp.scheduling.placement.types import Placement

RUNS_LISTED = 10

router = Router()


class RunOut(Schema):
    id: int
    experiment: int = Field(alias="experiment_id")
    name: str = Field(alias="experiment.name")
    seed: int
    status: State = Field(alias="state")
    reason: str
    priority: int
    place: int | None = Field(description="In line, while it is queued.")
    restarts: int
    cause: str
    traceback: str = Field(description="Of its failure, or of the call in which it is stalled.")
    stalled_since: datetime | None = Field(description="When a call to its environment began that has not returned.")
    steps: int = Field(alias="step")
    total_steps: int
    updates: int
    train_seconds: float
    eval_mean: float | None = Field(description="The final evaluation of the last stage that finished.")
    eval_steps: int | None = Field(description="The total of steps of that stage.")
    stages: list[RunStage] = Field(description="Those that are over, if it was trained further.")
    later_totals: list[int] = Field(description="The totals of steps of the stages that follow the current one.")
    backend: str | None
    backend_reason: str
    native_env: bool
    native_env_reason: str
    device: str = Field(alias="device_name")
    device_model: str
    emulated: bool = Field(description="A role was on the FPGA emulator, so its times say nothing of a board.")
    versions: dict[str, str]
    started: datetime | None
    ended: datetime | None

    @staticmethod
    def resolve_backend(run: Run) -> str | None:
        return run.backend or None


class SizedRunOut(RunOut):
    size: int = Field(description="The bytes of its files, curves and log.")
    placement: Placement | None = Field(alias="composed")
    pulse: RunStatistics | None = Field(
        description="How its roles are doing, or did over its last attempt, if it is split."
    )
    seconds_left: float | None = Field(description="An estimate, while it is running.")
    cannot_repeat: list[str] = Field(description="Each reason why running it again would not give the same curves.")

    @staticmethod
    def resolve_cannot_repeat(run: Run) -> list[str]:
        return repeats.explain_unrepeatable(run)

    @staticmethod
    def resolve_size(run: Run) -> int:
        return stored_sizes([run])[run.pk]


class ExperimentOut(Schema):
    id: int
    project: str = Field(alias="project.name")
    code: int | None = Field(alias="code_id")
    code_digest: str | None = Field(description="Of the code that was sent, or of the host's module at launch.")
    starting_weights_digest: str | None = Field(description="Of the file that init_from named at launch.")
    name: str
    tags: list[str] = Field(alias="tag_names")
    notes: str
    archived: bool
    source: str = Field(description="imported or logged, where Triga did not train it.")
    return_metric: str = Field(description="The metric that is its return. Blank is rollout/ep_rew_mean.")
    created: datetime
    spec: dict[str, Any] = Field(alias="document")
    runs: list[RunOut]

    @staticmethod
    def resolve_code_digest(experiment: Experiment) -> str | None:
        return experiment.code.digest if experiment.code else experiment.module_digest

    @staticmethod
    def resolve_starting_weights_digest(experiment: Experiment) -> str | None:
        return (experiment.starting_weights and experiment.starting_weights.digest) or None


class LaunchedExperimentOut(ExperimentOut):
    warnings: list[str] = Field(description="How its runs will differ from what the spec suggests, as in their steps.")


class ListedExperimentOut(ExperimentOut):
    runs: list[RunOut] = Field(
        alias="first_runs", description=f"The first {RUNS_LISTED}. The experiment's own route has them all."
    )
    run_count: int


class TransitionOut(Schema):
    status: State = Field(alias="state")
    reason: str
    time: datetime


class RoleAttemptOut(Schema):
    id: int
    role: str
    device: str = Field(alias="device_name")
    created: datetime
    claimed: datetime | None
    ended: datetime | None
    outcome: str
    core_seconds: float | None = Field(description="For which a study's brief run had its core.")


class AttemptOut(RoleAttemptOut):
    parts: list[RoleAttemptOut] = Field(description="Its other roles, if it is split, with any that were replaced.")


class PlanOut(Schema):
    placements: list[Placement] = Field(description="Best first.")
    passed_over: list[Placement] = Field(description="Better by the objective, but by too little for what they take.")
    is_measuring: bool = Field(description="Workers are measuring, so it is worth asking again.")
    notes: list[str]


class LogLineOut(Schema):
    id: int
    text: str
    warning: bool


class ArtifactOut(Schema):
    name: str
    step: int
    size: int
    url: str = Field(alias="get_absolute_url")
    segments: list[str] = Field(description="The names of the further artifacts that hold a checkpoint's replay.")


SPEC_BODY = {
    "requestBody": {
        "required": True,
        "content": {kind: {"schema": {"type": "object"}} for kind in ("application/json", "application/yaml")},
    }
}


class Resumption(Schema, extra="forbid"):
    steps: int | None = Field(None, description="A new total, with which a finished run trains further.")


class ExperimentChange(Schema, extra="forbid"):
    tags: list[str] | None = Field(None, description="Replaces all of its tags.")
    add_tags: list[str] = []
    remove_tags: list[str] = []
    notes: str | None = None
    previous_notes: str | None = Field(None, description="If its notes are no longer these, the answer is 409.")
    archived: bool | None = None
    name: str | None = Field(None, description="This and the next three are for imported and logged experiments.")
    env: str | None = None
    algorithm: str | None = None
    return_metric: str | None = None


class RunChange(Schema, extra="forbid"):
    priority: int


class LaunchOptions(Schema):
    project: str = Field("", description="Unset is the oldest of which you are a member.")
    priority: int = Field(0, description="Within the project, higher goes first.")
    code: int | None = Field(None, description="The id of a snapshot.")
    env_module: list[str] = Field([], description="The snapshot's modules to import. Unset, they are looked for.")

    def destination(self, user: User) -> tuple[Project, Code | None]:
        project = access.project_to_work_in(user, self.project)
        snapshot = Code.objects.filter(project=project, pk=self.code).first() if self.code is not None else None
        if (self.code is not None or self.env_module) and not snapshot:
            raise BadInput.at("code", f"Must be the id of a snapshot that was sent to {project}.")
        return project, snapshot


@router.post("experiments", response={201: LaunchedExperimentOut}, openapi_extra=SPEC_BODY)
def launch_experiment(request: Any, options: Query[LaunchOptions]) -> Any:
    """The body is a spec, as JSON or YAML."""
    (project, snapshot), document = options.destination(request.auth), read_document(request)
    return Status(201, services.launch(document, request.auth, project, options.priority, snapshot, options.env_module))


@router.post("plans", response=PlanOut, openapi_extra=SPEC_BODY)
def plan_experiment(request: Any, project: str = "", measure: bool = False) -> Any:
    """The placements of the spec in the body. `measure` asks the workers for the figures that are missing."""
    return preview.preview_launch(
        read_document(request), request.auth, access.project_to_work_in(request.auth, project), measure
    )._asdict()


@router.get("experiments", response=list[ListedExperimentOut])
@paginate
def list_experiments(request: Any, project: str | None = None) -> Any:
    first_runs = Prefetch("runs", Run.objects.all()[:RUNS_LISTED], to_attr="first_runs")
    counts = Run.objects.filter(experiment=OuterRef("pk")).order_by().values("experiment").annotate(count=Count("pk"))
    experiments = (
        experiments_for(request.auth)
        .prefetch_related(first_runs, "tags")
        .annotate(run_count=Subquery(counts.values("count")))
    )
    return experiments if project is None else experiments.filter(project__name=project)


@router.get("experiments/{int:pk}", response=ExperimentOut)
def get_experiment(request: Any, pk: int) -> Any:
    return get_object_or_404(experiments_for(request.auth), pk=pk)


@router.patch("experiments/{int:pk}", response=ExperimentOut)
def change_experiment(request: Any, pk: int, change: ExperimentChange) -> Any:
    experiment, details = get_experiment(request, pk), set(descriptions.ExperimentDetails.model_fields)
    with transaction.atomic():
        descriptions.change(experiment, request.auth, change.model_dump(include=details))
        labelling.change(experiment, request.auth, **change.model_dump(exclude=details))
    return get_experiment(request, pk)


@router.get("experiments/{int:pk}/code")
def download_code(request: Any, pk: int) -> StreamingHttpResponse:
    """A snapshot of a host's own module is for operators only."""
    experiment = get_experiment(request, pk)
    if experiment.module_snapshot_id and not request.auth.is_superuser:
        raise PermissionDenied("This code belongs to a host, so only an operator can download it.")
    snapshot = get_object_or_404(Code.objects.exclude(file=""), pk=experiment.code_id or experiment.module_snapshot_id)
    return artifacts.response(snapshot, f"code-{snapshot}.zip")


@router.get("experiments/{int:pk}/starting-weights")
def download_starting_weights(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    weights = get_object_or_404(StartingWeights, pk=get_experiment(request, pk).starting_weights_id)
    return artifacts.response(weights, f"experiment-{pk}-starting-weights.safetensors")


@router.post("experiments/{int:pk}/stop", response=ExperimentOut)
def stop_experiment(request: Any, pk: int) -> Any:
    services.stop(_runs_of(request, pk), request.auth)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/pause", response=ExperimentOut)
def pause_experiment(request: Any, pk: int) -> Any:
    services.pause(_runs_of(request, pk), request.auth)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/resume", response=ExperimentOut)
def resume_experiment(request: Any, pk: int, body: Resumption | None = None) -> Any:
    services.resume(_runs_of(request, pk), request.auth, body.steps if body else None)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/seeds", response=ExperimentOut)
def add_seeds(request: Any, pk: int, count: int = 1) -> Any:
    services.add_seeds({get_experiment(request, pk): count}, request.auth)
    return get_experiment(request, pk)


@router.delete("experiments/{int:pk}", response={204: None})
def delete_experiment(request: Any, pk: int) -> Any:
    services.delete_experiment(get_experiment(request, pk), request.auth)
    return Status(204, None)


@router.get("runs", response=list[RunOut])
@paginate
def list_runs(
    request: Any,
    status: State | None = None,
    experiment: Annotated[int | None, Field(ge=0, lt=2**63)] = None,
    q: str = "",
    sort: str = "",
) -> Any:
    """`q` and `sort` are as on the Experiments page. With neither, the newest come first, archived or not."""
    wanted = {"state": status, "experiment": experiment}
    runs = runs_for(request.auth).filter(**{name: value for name, value in wanted.items() if value is not None})
    return search.find(runs, q, sort) if q or sort else runs.order_by("-pk")


@router.get("runs/{int:pk}", response=SizedRunOut)
def get_run(request: Any, pk: int) -> Any:
    return get_object_or_404(runs_for(request.auth), pk=pk)


@router.patch("runs/{int:pk}", response=RunOut)
def change_run(request: Any, pk: int, change: RunChange) -> Any:
    services.set_priority([get_run(request, pk)], change.priority, request.auth)
    return get_run(request, pk)


@router.post("runs/{int:pk}/stop", response=RunOut)
def stop_run(request: Any, pk: int, at_once: bool = False) -> Any:
    """`at_once` waits for no checkpoint."""
    services.stop([get_run(request, pk)], request.auth, at_once)
    return get_run(request, pk)


@router.post("runs/{int:pk}/pause", response=RunOut)
def pause_run(request: Any, pk: int) -> Any:
    services.pause([get_run(request, pk)], request.auth)
    return get_run(request, pk)


@router.post("runs/{int:pk}/resume", response=RunOut)
def resume_run(request: Any, pk: int, body: Resumption | None = None) -> Any:
    services.resume([get_run(request, pk)], request.auth, body.steps if body else None)
    return get_run(request, pk)


@router.post("runs/{int:pk}/again", response={201: ExperimentOut})
def run_again(request: Any, pk: int, fused: bool = False) -> Any:
    """The run's `cannot_repeat` says if its curves would differ. `fused` keeps a split run in one process."""
    return Status(201, services.run_again(get_run(request, pk), request.auth, fused))


@router.delete("runs/{int:pk}", response={204: None})
def delete_run(request: Any, pk: int) -> Any:
    services.delete([get_run(request, pk)], request.auth)
    return Status(204, None)


@router.get("runs/{int:pk}/transitions", response=list[TransitionOut])
def list_transitions(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).transitions.all()


@router.get("runs/{int:pk}/attempts", response=list[AttemptOut])
def list_attempts(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).attempts.filter(lead=None).prefetch_related("parts").order_by("pk")


@router.get("runs/{int:pk}/log", response=list[LogLineOut])
@paginate
def get_log(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).log.all()


@router.get("runs/{int:pk}/artifacts", response=list[ArtifactOut])
def list_artifacts(request: HttpRequest, pk: int) -> Any:
    return artifacts.policies_and_checkpoints(get_run(request, pk).pk)


@router.get("runs/{int:pk}/artifacts/{name}")
def download_artifact(request: HttpRequest, pk: int, name: str) -> StreamingHttpResponse:
    run = get_run(request, pk)
    artifact = get_object_or_404(run.artifacts, name=name)
    return artifacts.response(artifact, f"{run.file_stem}-{artifact.name}")


@router.get("runs/{int:pk}/onnx")
def download_onnx(request: HttpRequest, pk: int, name: Literal["policy", "best"] = "policy") -> StreamingHttpResponse:
    run = get_run(request, pk)
    model = artifacts.as_onnx(get_object_or_404(run.artifacts, name=f"{name}.safetensors"))
    return artifacts.download(io.BytesIO(model), f"{run.file_stem}-{name}.onnx")


def read_document(request: HttpRequest) -> Any:
    return (read_json if request.content_type == "application/json" else read_yaml)(request.body)


def _runs_of(request: Any, experiment: int) -> list[Run]:
    return get_list_or_404(runs_for(request.auth), experiment=get_experiment(request, experiment))
