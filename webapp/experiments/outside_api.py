"""The routes for what comes from other tools: RL Zoo's settings, old curves, and a script's live ones."""

from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import Field, File, Router, Schema, Status, UploadedFile

from triga.webapp.accounts import access
from triga.webapp.experiments import outside
from triga.webapp.experiments.api import ExperimentOut, RunOut
from triga.webapp.experiments.selectors import runs_for
from triga.workers import zoo
from triga.workers.documents import read_json
from triga.workers.protocol import Points, Sentences

router = Router()


def _body(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema}}}}


class Logged(Schema):
    points: list[Points] = Field([], description="With none, it only says that the script lives.")


class Ending(Schema):
    status: Literal["finished", "stopped", "failed"] = "finished"
    reason: Sentences = ""


@router.post("zoo-specs", response=dict[str, Any], openapi_extra=_body("application/yaml", {"type": "object"}))
def read_zoo_entry(request: Any, env: str, algorithm: str) -> Any:
    """The body is one of RL Zoo's files. Nothing is launched."""
    return zoo.spec_of(request.body, env, algorithm)


@router.post("imports", response={201: ExperimentOut})
def import_baselines(
    request: Any, files: File[list[UploadedFile]], name: str, env: str = "", algorithm: str = "", project: str = ""
) -> Any:
    """TensorBoard event files, or Stable-Baselines3's monitor or progress CSVs: a run for each."""
    about = outside.describe({"name": name, "env": env, "algorithm": algorithm})
    contents = [(file.name or "", file.read()) for file in files]
    return Status(
        201, outside.import_baselines(contents, about, request.auth, access.project_to_work_in(request.auth, project))
    )


@router.post(
    "logged-runs",
    response={201: RunOut},
    openapi_extra=_body("application/json", outside.Description.model_json_schema()),
)
def open_logged_run(request: Any, project: str = "") -> Any:
    about = outside.describe(read_json(request.body))
    return Status(201, outside.open_run(about, request.auth, access.project_to_work_in(request.auth, project)))


@router.post("logged-runs/{int:pk}/points", response={204: None})
def log_points(request: Any, pk: int, body: Logged) -> Any:
    outside.log(get_object_or_404(runs_for(request.auth), pk=pk), body.points, request.auth)
    return Status(204, None)


@router.post("logged-runs/{int:pk}/end", response={204: None})
def close_logged_run(request: Any, pk: int, body: Ending) -> Any:
    outside.close_run(get_object_or_404(runs_for(request.auth), pk=pk), body.status, body.reason, request.auth)
    return Status(204, None)
