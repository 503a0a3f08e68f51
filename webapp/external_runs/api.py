"""The routes for what comes from other tools: RL Zoo's settings, log files, models and logged runs."""

import json
from typing import Any, Literal

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, File, Form, Router, Schema, Status, UploadedFile

from triga.core.documents import read_json
from triga.core.protocol import Points, Text
from triga.interop.zoo import converting
from triga.webapp.accounts import access
from triga.webapp.experiments.schemas import ExperimentOut, RunOut, request_body
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.external_runs import details, logged_runs
from triga.webapp.external_runs.descriptions import ExternalRunDescription, parse_description

router = Router()
_DESCRIPTION_BODY = request_body(ExternalRunDescription.model_json_schema(), "application/json")


class LoggedPoints(Schema):
    points: list[Points] = Field(
        [], description="A value at a metric's last step replaces the stored one. An empty list is a heartbeat."
    )


class LoggedRunEnd(Schema):
    status: Literal["finished", "stopped", "failed"] = "finished"
    reason: Text = ""


class PointCountsOut(Schema):
    read: int = Field(description="The sum of stored, merged and left_out.")
    stored: int
    merged: int = Field(description="How many were merged into a stored point of the same metric and step.")
    left_out: int
    reasons: dict[str, int] = Field(description="How many were left out for each reason.")


class ImportedRunOut(Schema):
    run: int
    seed: int
    files: list[str]
    points: PointCountsOut


class ImportReportOut(Schema):
    points: PointCountsOut
    summary: str = Field(description="The counts as a sentence.")
    runs: list[ImportedRunOut]
    notes: list[str] = Field(description="What was skipped or guessed.")


class ImportOut(ExperimentOut):
    report: ImportReportOut


class ImportedModelOut(RunOut):
    notes: list[str] = Field(description="What the conversion changed or left out.")


@router.post("zoo-specs", response=dict[str, Any], openapi_extra=request_body({"type": "object"}, "application/yaml"))
def read_zoo_entry(request: Any, response: HttpResponse, env: str, algorithm: str, entry: str = "") -> Any:
    """The body is one of RL Zoo's files. Nothing is launched.

    The header Triga-Notes is a JSON list of sentences: which entry was taken, and which keys were left out.
    """
    spec, notes = converting.convert_entry(request.body, env, algorithm, entry)
    response["Triga-Notes"] = json.dumps(notes)
    return spec


@router.post("imports", response={201: ImportOut})
def import_runs(
    request: Any,
    files: File[list[UploadedFile]],
    name: str,
    paths: Form[list[str]] = [],  # noqa: B006
    env: str = "",
    algorithm: str = "",
    return_metric: str = "",
    project: str = "",
) -> Any:
    """Makes one experiment of TensorBoard event files and Stable-Baselines3's monitor and progress CSVs.

    The files are grouped into runs by what they hold. `paths` gives each file's name with its folders, in the same
    order. An `env`, `algorithm` or `return_metric` that is not given is guessed.
    """
    from triga.webapp.external_runs import import_plans, imports  # They load protobuf, which would slow the start.

    destination = access.project_to_work_in(request.auth, project)
    optional = {"env": env, "algorithm": algorithm, "return_metric": return_metric}
    given = details.parse_details({"name": name} | {field: text for field, text in optional.items() if text.strip()})
    plan = import_plans.propose(imports.read_uploads(files, paths), given)
    import_plans.require_one_experiment(plan)
    experiment: Any = imports.store(plan, request.auth, destination)[0]
    runs = [
        {"run": run.pk, "seed": run.seed, "files": imported.paths, "points": imported.counts}
        for run, imported in zip(experiment.runs.all(), plan.runs, strict=False)
    ]
    experiment.report = {"points": plan.counts, "summary": str(plan.counts), "runs": runs, "notes": plan.notes}
    return Status(201, experiment)


@router.post("model-imports", response={201: ImportedModelOut})
def import_model(
    request: Any,
    model: File[UploadedFile],
    vec_normalize: File[UploadedFile | None] = None,
    unnormalised: bool = False,
    name: str = "",
    env: str = "",
    env_kwargs: str = "",
    wrappers: str = "",
    project: str = "",
) -> Any:
    """Makes a finished run of a Stable-Baselines3 zip file, and its VecNormalize file if it has one.

    A model that shows signs of a VecNormalize is refused without that file, unless `unnormalised` is true. With `env`,
    a worker then records a video and fills in the run's `eval_mean`. `env_kwargs` and `wrappers` are YAML or JSON, as
    in a spec. Sending the same again gives the same run.
    """
    from triga.webapp.external_runs import model_imports  # The server starts sooner without the converter.

    destination = access.project_to_work_in(request.auth, project)
    fields = {"name": name, "env": env, "env_kwargs": env_kwargs, "wrappers": wrappers}
    upload = model_imports.ModelUpload(model, vec_normalize, unnormalised, fields)
    imported = model_imports.import_model(upload, request.auth, destination)
    run: Any = runs_for(request.auth).get(pk=imported.run.pk)
    run.notes = imported.notes
    return Status(201, run)


@router.post("logged-runs", response={201: RunOut}, openapi_extra=_DESCRIPTION_BODY)
def open_logged_run(request: Any, project: str = "") -> Any:
    description = parse_description(read_json(request.body))
    destination = access.project_to_work_in(request.auth, project)
    return Status(201, logged_runs.open_run(description, request.auth, destination))


@router.post("logged-runs/{int:pk}/points", response={204: None})
def log_points(request: Any, pk: int, body: LoggedPoints) -> None:
    logged_runs.log(get_object_or_404(runs_for(request.auth), pk=pk), body.points, request.auth)


@router.put("logged-runs/{int:pk}/training", response={204: None})
def describe_logged_training(request: Any, pk: int, body: logged_runs.ScriptTraining) -> None:
    logged_runs.describe_training(get_object_or_404(runs_for(request.auth), pk=pk), body, request.auth)


@router.post("logged-runs/{int:pk}/reopen", response={204: None})
def reopen_logged_run(request: Any, pk: int) -> None:
    """Lets a script train further after its run has ended. A run that is open stays as it is."""
    logged_runs.reopen_run(get_object_or_404(runs_for(request.auth), pk=pk), request.auth)


@router.post("logged-runs/{int:pk}/end", response={204: None})
def close_logged_run(request: Any, pk: int, body: LoggedRunEnd) -> None:
    logged_runs.close_run(get_object_or_404(runs_for(request.auth), pk=pk), body.status, body.reason, request.auth)
