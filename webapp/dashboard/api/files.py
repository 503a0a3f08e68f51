"""The routes that list and download artifacts, exported policies, code and starting weights."""

import io
import json
from typing import Any, Literal

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, Router, Schema
from ninja.errors import HttpError

from triga.interop.policy_export import SUFFIXES, VEC_NORMALIZE_SUFFIX, ExportedPolicy, PolicyFormat
from triga.webapp.dashboard.api.experiments import get_experiment
from triga.webapp.dashboard.api.runs import get_run
from triga.webapp.experiments.files import artifacts, downloads
from triga.webapp.experiments.models import Code, Run, StartingWeights

router = Router()
PolicyName = Literal["policy", "best"]
_NOTES_IN_HEADER = 8  # A proxy limits a header's length. The zip file has them all, in README.txt.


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
def download_onnx(request: HttpRequest, pk: int, name: PolicyName = "policy") -> StreamingHttpResponse:
    run = get_run(request, pk)
    return _exported_file(run, name, SUFFIXES["onnx"], _export(run, name, "onnx").content)


@router.get("runs/{int:pk}/c")
def download_c_header(request: HttpRequest, pk: int, name: PolicyName = "policy") -> StreamingHttpResponse:
    run = get_run(request, pk)
    return _exported_file(run, name, SUFFIXES["c"], _export(run, name, "c").content)


@router.get("runs/{int:pk}/sb3")
def download_sb3_model(request: HttpRequest, pk: int, name: PolicyName = "policy") -> StreamingHttpResponse:
    """The policy as a Stable-Baselines3 zip file.

    The header Triga-Notes is a JSON list of what its user must know. If it needs a VecNormalize file, the header Link
    has that file's address.
    """
    run = get_run(request, pk)
    exported = _export(run, name, "sb3")
    response = _exported_file(run, name, SUFFIXES["sb3"], exported.content)
    response["Triga-Notes"] = json.dumps(exported.notes[-_NOTES_IN_HEADER:])
    if exported.vec_normalize:
        response["Link"] = f'<{reverse("api:download_vec_normalize", args=[pk])}?name={name}>; rel="related"'
    return response


@router.get("runs/{int:pk}/vec-normalize")
def download_vec_normalize(request: HttpRequest, pk: int, name: PolicyName = "policy") -> StreamingHttpResponse:
    """The VecNormalize file of the policy's Stable-Baselines3 model."""
    run = get_run(request, pk)
    content = _export(run, name, "sb3").vec_normalize
    if not content:
        raise HttpError(404, "The model needs no VecNormalize file.")
    return _exported_file(run, name, VEC_NORMALIZE_SUFFIX, content)


def _export(run: Run, name: PolicyName, file_format: PolicyFormat) -> ExportedPolicy:
    artifact = run.artifacts.filter(name=f"{name}.safetensors").first()
    if artifact is None:
        is_logged = run.experiment.source == "logged"
        cause = " Its script sent only curves, so export the model that the script saved." if is_logged else ""
        raise HttpError(404, f"Run {run.pk} has no {'final' if name == 'policy' else name} policy.{cause}")
    return downloads.export_policy(artifact, file_format)


def _exported_file(run: Run, name: PolicyName, suffix: str, content: bytes) -> StreamingHttpResponse:
    return downloads.file_response(io.BytesIO(content), f"{run.file_stem}-{name}{suffix}")
