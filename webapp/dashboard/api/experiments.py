"""The routes that launch, list and change experiments."""

from typing import Any

from django.db import transaction
from django.db.models import Count, OuterRef, Prefetch, Subquery
from django.shortcuts import get_list_or_404, get_object_or_404
from ninja import Field, Query, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.accounts import access
from triga.webapp.dashboard.api.runs import ResumeRequest
from triga.webapp.experiments import labelling, services
from triga.webapp.experiments.launching import pinning, preview
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.schemas import SPEC_BODY, ExperimentOut, LaunchOptions, RunOut, read_document
from triga.webapp.experiments.selectors import experiments_for, runs_for
from triga.webapp.external_runs import details
from triga.webapp.scheduling.placement.types import Placement

RUNS_LISTED = 10

router = Router()


class LaunchedExperimentOut(ExperimentOut):
    warnings: list[str] = Field(description="How the runs will differ from what the spec suggests, such as in steps.")


class ListedExperimentOut(ExperimentOut):
    runs: list[RunOut] = Field(
        alias="first_runs", description=f"The first {RUNS_LISTED} runs. The experiment's own route has them all."
    )
    run_count: int


class LaunchPreviewOut(Schema):
    placements: list[Placement] = Field(description="The best is first.")
    passed_over: list[Placement] = Field(
        description="These are better by the objective, but by too little for their cost."
    )
    is_measuring: bool = Field(description="Workers are measuring, so it is worth asking again.")
    notes: list[str]


class ExperimentChange(Schema, extra="forbid"):
    tags: list[str] | None = Field(None, description="Replaces all of the experiment's tags.")
    add_tags: list[str] = []
    remove_tags: list[str] = []
    notes: str | None = None
    previous_notes: str | None = Field(None, description="If the notes are no longer these, the answer is 409.")
    archived: bool | None = None
    name: str | None = Field(None, description="This and the next three are for imported and logged experiments.")
    env: str | None = None
    algorithm: str | None = None
    return_metric: str | None = None


class PinChange(Schema, extra="forbid"):
    old: str | list[str] = Field(description="A device or a list of labels, as the spec's placement has it.")
    new: str | list[str] = Field(description="Another device or list of labels, or auto.")


@router.post("experiments", response={201: LaunchedExperimentOut}, openapi_extra=SPEC_BODY)
def launch_experiment(request: Any, options: Query[LaunchOptions]) -> Any:
    """The body is a spec, as JSON or YAML."""
    project, snapshot = options.destination(request.auth)
    document = read_document(request)
    return Status(201, services.launch(document, request.auth, project, options.priority, snapshot, options.env_module))


@router.post("plans", response=LaunchPreviewOut, openapi_extra=SPEC_BODY)
def plan_experiment(request: Any, project: str = "", measure: bool = False) -> Any:
    """Gives the placements of the spec in the body. `measure` asks the workers for the figures that are missing."""
    document = read_document(request)
    destination = access.project_to_work_in(request.auth, project)
    return preview.preview_launch(document, request.auth, destination, measure)._asdict()


@router.get("experiments", response=list[ListedExperimentOut])
@paginate
def list_experiments(request: Any, project: str | None = None) -> Any:
    first_runs = Prefetch("runs", Run.objects.with_details()[:RUNS_LISTED], to_attr="first_runs")
    counts = Run.objects.filter(experiment=OuterRef("pk")).order_by().values("experiment").annotate(count=Count("pk"))
    experiments = experiments_for(request.auth).prefetch_related(first_runs, "tags")
    experiments = experiments.annotate(run_count=Subquery(counts.values("count")))
    return experiments if project is None else experiments.filter(project__name=project)


@router.get("experiments/{int:pk}", response=ExperimentOut)
def get_experiment(request: Any, pk: int) -> Any:
    return get_object_or_404(experiments_for(request.auth), pk=pk)


@router.patch("experiments/{int:pk}", response=ExperimentOut)
def change_experiment(request: Any, pk: int, change: ExperimentChange) -> Any:
    experiment = get_experiment(request, pk)
    detail_fields = set(details.ExperimentDetails.model_fields)
    with transaction.atomic():
        details.change(experiment, request.auth, change.model_dump(include=detail_fields))
        labelling.change(experiment, request.auth, **change.model_dump(exclude=detail_fields))
    return get_experiment(request, pk)


@router.delete("experiments/{int:pk}", response={204: None})
def delete_experiment(request: Any, pk: int) -> None:
    services.delete_experiment(get_experiment(request, pk), request.auth)


@router.post("experiments/{int:pk}/stop", response=ExperimentOut)
def stop_experiment(request: Any, pk: int) -> Any:
    services.stop(_runs_of(request, pk), request.auth)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/pause", response=ExperimentOut)
def pause_experiment(request: Any, pk: int) -> Any:
    services.pause(_runs_of(request, pk), request.auth)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/resume", response=ExperimentOut)
def resume_experiment(request: Any, pk: int, body: ResumeRequest | None = None) -> Any:
    services.resume(_runs_of(request, pk), request.auth, body.steps if body else None)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/seeds", response=ExperimentOut)
def add_seeds(request: Any, pk: int, count: int = 1) -> Any:
    services.add_seeds({get_experiment(request, pk): count}, request.auth)
    return get_experiment(request, pk)


@router.post("experiments/{int:pk}/pin", response=ExperimentOut)
def change_pin(request: Any, pk: int, change: PinChange) -> Any:
    """Changes the pin for all seeds, from their next attempts on."""
    pinning.change_pin(get_experiment(request, pk), change.old, change.new, request.auth)
    return get_experiment(request, pk)


def _runs_of(request: Any, pk: int) -> list[Run]:
    return get_list_or_404(runs_for(request.auth), experiment=get_experiment(request, pk))
