"""The routes that list and download artifacts, code and starting weights."""

import io
from typing import Any, Literal

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from triga.webapp.dashboard.api.experiments import get_experiment
from triga.webapp.dashboard.api.runs import get_run
from triga.webapp.experiments.files import artifacts, downloads
from triga.webapp.experiments.models import Code, StartingWeights

router = Router()


class ArtifactOut(Schema):
    name: str
    step: int
    size: int
    url: str = Field(alias="get_absolute_url")
    segments: list[str] = Field(description="The names of the further artifacts that hold a checkpoint's replay.")


@router.get("experiments/{int:pk}/code")
def download_code(request: Any, pk: int) -> StreamingHttpResponse:
    """A snapshot of a host's own module is for operators only."""
    experiment = get_experiment(request, pk)
    if experiment.module_snapshot_id and not request.auth.is_superuser:
        raise PermissionDenied("This code belongs to a host, so only an operator can download it.")
    snapshot = get_object_or_404(Code.objects.exclude(file=""), pk=experiment.code_id or experiment.module_snapshot_id)
    return downloads.stored_file_response(snapshot, f"code-{snapshot}.zip")


@router.get("experiments/{int:pk}/starting-weights")
def download_starting_weights(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    weights = get_object_or_404(StartingWeights, pk=get_experiment(request, pk).starting_weights_id)
    return downloads.stored_file_response(weights, f"experiment-{pk}-starting-weights.safetensors")


@router.get("runs/{int:pk}/artifacts", response=list[ArtifactOut])
def list_artifacts(request: HttpRequest, pk: int) -> Any:
    return artifacts.policies_and_checkpoints(get_run(request, pk).pk)


@router.get("runs/{int:pk}/artifacts/{name}")
def download_artifact(request: HttpRequest, pk: int, name: str) -> StreamingHttpResponse:
    run = get_run(request, pk)
    artifact = get_object_or_404(run.artifacts, name=name)
    return downloads.stored_file_response(artifact, f"{run.file_stem}-{artifact.name}")


@router.get("runs/{int:pk}/onnx")
def download_onnx(request: HttpRequest, pk: int, name: Literal["policy", "best"] = "policy") -> StreamingHttpResponse:
    run = get_run(request, pk)
    model = downloads.export_onnx(get_object_or_404(run.artifacts, name=f"{name}.safetensors"))
    return downloads.file_response(io.BytesIO(model), f"{run.file_stem}-{name}.onnx")
