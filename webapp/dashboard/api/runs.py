"""The routes that list, read and control single runs."""

from datetime import datetime
from typing import Annotated, Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.core.protocol import RunStatistics
from triga.webapp.dashboard.storage_use import stored_sizes
from triga.webapp.experiments import search, services
from triga.webapp.experiments.launching import repeats
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.schemas import ExperimentOut, RunOut
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.experiments.states import State
from triga.webapp.scheduling.placement.types import Placement

router = Router()
_OptionalId = Annotated[int | None, Field(ge=0, lt=2**63)]


class DetailedRunOut(RunOut):
    size: int = Field(description="The bytes of the run's files, curves and log.")
    placement: Placement | None = Field(alias="execution.parsed_placement")
    pulse: RunStatistics | None = Field(
        alias="execution.statistics", description="The statistics of a split run's roles, in its latest attempt."
    )
    seconds_left: float | None = Field(description="An estimate, while the run is running.")
    cannot_repeat: list[str] = Field(description="Each reason why running it again would not give the same curves.")

    @staticmethod
    def resolve_cannot_repeat(run: Run) -> list[str]:
        return repeats.explain_unrepeatable(run)

    @staticmethod
    def resolve_size(run: Run) -> int:
        return stored_sizes([run])[run.pk]


class StateTransitionOut(Schema):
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
    core_seconds: float | None = Field(description="How long a study's short run had its core.")


class AttemptOut(RoleAttemptOut):
    parts: list[RoleAttemptOut] = Field(
        alias="remote_roles", description="The other roles of a split run, including any that were replaced."
    )


class LogLineOut(Schema):
    id: int
    text: str
    warning: bool


class ResumeRequest(Schema, extra="forbid"):
    steps: int | None = Field(None, description="A new total, with which a finished run trains further.")


class RunChange(Schema, extra="forbid"):
    priority: int


@router.get("runs", response=list[RunOut])
@paginate
def list_runs(
    request: Any, status: State | None = None, experiment: _OptionalId = None, q: str = "", sort: str = ""
) -> Any:
    """`q` and `sort` are as on the Experiments page. With neither, the newest come first, archived or not."""
    runs = runs_for(request.auth)
    if status is not None:
        runs = runs.filter(state=status)
    if experiment is not None:
        runs = runs.filter(experiment=experiment)
    return search.find(runs, q, sort) if q or sort else runs.order_by("-pk")


@router.get("runs/{int:pk}", response=DetailedRunOut)
def get_run(request: Any, pk: int) -> Any:
    return get_object_or_404(runs_for(request.auth), pk=pk)


@router.patch("runs/{int:pk}", response=RunOut)
def change_run(request: Any, pk: int, change: RunChange) -> Any:
    services.set_priority([get_run(request, pk)], change.priority, request.auth)
    return get_run(request, pk)


@router.delete("runs/{int:pk}", response={204: None})
def delete_run(request: Any, pk: int) -> None:
    services.delete([get_run(request, pk)], request.auth)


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
def resume_run(request: Any, pk: int, body: ResumeRequest | None = None) -> Any:
    services.resume([get_run(request, pk)], request.auth, body.steps if body else None)
    return get_run(request, pk)


@router.post("runs/{int:pk}/again", response={201: ExperimentOut})
def run_again(request: Any, pk: int, fused: bool = False) -> Any:
    """The run's `cannot_repeat` says if its curves would differ. `fused` keeps a split run in one process."""
    return Status(201, services.run_again(get_run(request, pk), request.auth, fused))


@router.get("runs/{int:pk}/transitions", response=list[StateTransitionOut])
def list_transitions(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).transitions.all()


@router.get("runs/{int:pk}/attempts", response=list[AttemptOut])
def list_attempts(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).attempts.filter(coordinator=None).prefetch_related("remote_roles").order_by("pk")


@router.get("runs/{int:pk}/log", response=list[LogLineOut])
@paginate
def get_log(request: HttpRequest, pk: int) -> Any:
    return get_run(request, pk).log.all()
