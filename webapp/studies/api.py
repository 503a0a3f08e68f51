from datetime import datetime
from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.schemas import SPEC_BODY, LaunchOptions, read_document
from triga.webapp.studies import selectors, services
from triga.webapp.studies.models import Study
from triga.webapp.studies.reporting import reports
from triga.webapp.studies.reporting.schemas import PipelineReport, SweepReport

router = Router()


class StudyListItem(Schema):
    id: int
    name: str
    status: str = Field(alias="state")
    url: str = Field(alias="get_absolute_url")
    ended: datetime | None

    @staticmethod
    def resolve_name(study_or_step: object) -> str:
        return str(study_or_step)


@router.post("sweeps", response={201: SweepReport}, openapi_extra=SPEC_BODY)
def launch_sweep(request: Any, options: Query[LaunchOptions]) -> Any:
    """The body is a sweep, as JSON or YAML."""
    return Status(201, reports.build_sweep_report(_launch(request, options, is_sweep=True).steps.get()))


@router.get("sweeps", response=list[StudyListItem])
@paginate
def list_sweeps(request: Any) -> Any:
    """The list includes the sweeps that are steps of pipelines."""
    return selectors.sweeps_for(request.auth)


@router.get("sweeps/{int:pk}", response=SweepReport)
def get_sweep(request: Any, pk: int) -> Any:
    return reports.build_sweep_report(get_object_or_404(selectors.sweeps_for(request.auth), pk=pk))


@router.post("sweeps/{int:pk}/stop", response=SweepReport)
def stop_sweep(request: Any, pk: int) -> Any:
    services.stop(_find_standalone_sweep(request, pk), request.auth)
    return get_sweep(request, pk)


@router.post("sweeps/{int:pk}/retry", response=SweepReport)
def retry_sweep(request: Any, pk: int) -> Any:
    """Resumes a sweep that was stopped, or runs again the trials that failed or were stopped."""
    services.retry(_find_standalone_sweep(request, pk), request.auth)
    return get_sweep(request, pk)


@router.delete("sweeps/{int:pk}", response={204: None})
def delete_sweep(request: Any, pk: int) -> Any:
    services.delete(_find_standalone_sweep(request, pk), request.auth)
    return Status(204, None)


@router.post("pipelines", response={201: PipelineReport}, openapi_extra=SPEC_BODY)
def launch_pipeline(request: Any, options: Query[LaunchOptions]) -> Any:
    """The body is a pipeline, as JSON or YAML."""
    return Status(201, reports.build_pipeline_report(_launch(request, options, is_sweep=False)))


@router.get("pipelines", response=list[StudyListItem])
@paginate
def list_pipelines(request: Any) -> Any:
    return selectors.studies_for(request.auth).filter(is_sweep=False)


@router.get("pipelines/{int:pk}", response=PipelineReport)
def get_pipeline(request: Any, pk: int) -> Any:
    return reports.build_pipeline_report(_find_pipeline(request, pk))


@router.post("pipelines/{int:pk}/stop", response=PipelineReport)
def stop_pipeline(request: Any, pk: int) -> Any:
    services.stop(_find_pipeline(request, pk), request.auth)
    return get_pipeline(request, pk)


@router.post("pipelines/{int:pk}/retry", response=PipelineReport)
def retry_pipeline(request: Any, pk: int, step: str = "") -> Any:
    """Retries the named step, or all that failed or were stopped. If none did, it retries the sweeps' trials."""
    services.retry(_find_pipeline(request, pk), request.auth, step)
    return get_pipeline(request, pk)


@router.delete("pipelines/{int:pk}", response={204: None})
def delete_pipeline(request: Any, pk: int) -> Any:
    services.delete(_find_pipeline(request, pk), request.auth)
    return Status(204, None)


def _launch(request: Any, options: LaunchOptions, is_sweep: bool) -> Study:
    project, snapshot = options.destination(request.auth)
    document = read_document(request)
    return services.launch(document, is_sweep, request.auth, project, options.priority, snapshot, options.env_module)


def _find_pipeline(request: Any, pk: int) -> Study:
    return get_object_or_404(selectors.studies_for(request.auth), pk=pk, is_sweep=False)


def _find_standalone_sweep(request: Any, pk: int) -> Study:
    study = get_object_or_404(selectors.sweeps_for(request.auth), pk=pk).study
    if not study.is_sweep:
        raise Conflict(f"This sweep is a step of pipeline {study.pk}. Send the request to that pipeline instead.")
    return study
