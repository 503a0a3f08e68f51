from datetime import datetime
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_list_or_404, get_object_or_404
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.experiments import artifacts, services
from triga.webapp.experiments.models import Artifact, Experiment, Run
from triga.webapp.experiments.states import State
from triga.workers.documents import read_json, read_yaml

router = Router()


class RunOut(Schema):
    id: int
    experiment: int = Field(alias="experiment_id")
    seed: int
    status: State = Field(alias="state")
    reason: str
    cause: str
    traceback: str
    steps: int = Field(alias="step")
    total_steps: int
    updates: int
    train_seconds: float
    eval_mean: float | None
    backend: str | None
    backend_reason: str
    native_env: bool
    native_env_reason: str
    device: str = Field(alias="device_name")
    device_model: str
    versions: dict[str, str]
    started: datetime | None
    ended: datetime | None

    @staticmethod
    def resolve_backend(run: Run) -> str | None:
        return run.backend or None


class ExperimentOut(Schema):
    id: int
    name: str
    created: datetime
    spec: dict[str, Any] = Field(alias="document")
    runs: list[RunOut]


class TransitionOut(Schema):
    status: State = Field(alias="state")
    reason: str
    time: datetime


class LogLineOut(Schema):
    id: int
    text: str
    warning: bool


class ArtifactOut(Schema):
    name: str
    step: int
    size: int
    url: str = Field(alias="get_absolute_url")


_SPEC_BODY = {
    "requestBody": {
        "required": True,
        "content": {kind: {"schema": {"type": "object"}} for kind in ("application/json", "application/yaml")},
    }
}


@router.post("experiments", response={201: ExperimentOut}, openapi_extra=_SPEC_BODY)
def launch_experiment(request: Any) -> Any:
    """The body is a spec, as JSON or YAML."""
    read = read_json if request.content_type == "application/json" else read_yaml
    return Status(201, services.launch(read(request.body), request.auth))


@router.get("experiments", response=list[ExperimentOut])
@paginate
def list_experiments(request: HttpRequest) -> Any:
    return Experiment.objects.prefetch_related("runs")


@router.get("experiments/{int:pk}", response=ExperimentOut)
def get_experiment(request: HttpRequest, pk: int) -> Any:
    return get_object_or_404(Experiment, pk=pk)


@router.post("experiments/{int:pk}/stop", response=ExperimentOut)
def stop_experiment(request: Any, pk: int) -> Any:
    services.stop(get_list_or_404(Run, experiment=pk), request.auth)
    return get_experiment(request, pk)


@router.delete("experiments/{int:pk}", response={204: None})
def delete_experiment(request: HttpRequest, pk: int) -> Any:
    services.delete(get_list_or_404(Run, experiment=pk))
    return Status(204, None)


@router.get("runs", response=list[RunOut])
@paginate
def list_runs(request: HttpRequest, status: State | None = None, experiment: int | None = None) -> Any:
    wanted = {"state": status, "experiment": experiment}
    runs = Run.objects.filter(**{name: value for name, value in wanted.items() if value is not None})
    return runs.select_related("experiment").order_by("-pk")


@router.get("runs/{int:pk}", response=RunOut)
def get_run(request: HttpRequest, pk: int) -> Any:
    return get_object_or_404(Run, pk=pk)


@router.post("runs/{int:pk}/stop", response=RunOut)
def stop_run(request: Any, pk: int) -> Any:
    services.stop([get_run(request, pk)], request.auth)
    return get_run(request, pk)


@router.delete("runs/{int:pk}", response={204: None})
def delete_run(request: HttpRequest, pk: int) -> Any:
    services.delete([get_run(request, pk)])
    return Status(204, None)


@router.get("runs/{int:pk}/transitions", response=list[TransitionOut])
def list_transitions(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).transitions.all()


@router.get("runs/{int:pk}/log", response=list[LogLineOut])
@paginate
def get_log(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).log.all()


@router.get("runs/{int:pk}/artifacts", response=list[ArtifactOut])
def list_artifacts(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).artifacts.all()


@router.get("runs/{int:pk}/artifacts/{name}")
def download_artifact(request: HttpRequest, pk: int, name: str) -> StreamingHttpResponse:
    artifact = get_object_or_404(Artifact, run=pk, name=name)
    file_name = f"{slugify(artifact.run.experiment.name) or 'run'}-seed-{artifact.run.seed}-{artifact.name}"
    return artifacts.response(artifact, **{"Content-Disposition": content_disposition_header(True, file_name)})
