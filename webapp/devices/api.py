"""The API's routes for hosts and devices."""

from datetime import datetime
from typing import Any, Literal

from django.db import transaction
from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.core.board_inventory import BoardInventory
from triga.webapp.accounts import access
from triga.webapp.devices import services
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.pool import membership
from triga.webapp.pool.models import Device, Host

router = Router()


class DeviceOut(Schema):
    id: int
    name: str
    host: str = Field(alias="host.name")
    kind: str
    model: str
    cores: int
    memory: int
    drivers: dict[str, str]
    problems: dict[str, str] = Field(alias="backend_errors")
    is_emulator: bool
    board: BoardInventory | None = Field(description="An FPGA's bitstreams, and the one that is loaded.")
    online: bool
    busy: float | None
    memory_used: int | None
    memory_of_others: int
    watts: float | None = Field(description="The measured power.")
    rated_watts: float | None
    labels: list[str]
    enabled: bool
    draining: bool
    quarantine: str = Field(description="Why it is quarantined, if it is.")
    benchmark: dict[str, Any] | None
    reservations: int = Field(description="How many runs hold a part of it.")
    runs: list[int] = Field(description="The runs on it that you may see.")

    @staticmethod
    def resolve_quarantine(device: Device, context: dict[str, Any]) -> str:
        """The reason quotes a run, which may be any project's."""
        is_hidden = device.quarantine and not context["request"].auth.is_superuser
        return "An operator can see why." if is_hidden else device.quarantine

    @staticmethod
    def resolve_reservations(device: Any) -> int:
        return len({attempt.run_id for attempt in device.live_attempts})

    @staticmethod
    def resolve_runs(device: Any, context: dict[str, Any]) -> list[int]:
        held = [attempt.run_id for attempt in device.live_attempts]
        return list(runs_for(context["request"].auth).filter(pk__in=held).values_list("pk", flat=True))


class DeviceChange(Schema, extra="forbid"):
    labels: list[str] | None = None
    enabled: bool | None = None
    rated_watts: float | None = None


class HostOut(Schema):
    id: int
    name: str
    version: str
    online: bool
    revoked: bool
    temporary: bool
    code_projects: list[str]
    last_seen: datetime | None

    @staticmethod
    def resolve_code_projects(host: Host, context: dict[str, Any]) -> list[str]:
        return access.visible_project_names(context["request"].auth, host.code_projects)


class DrainRequest(Schema, extra="forbid"):
    runs: Literal["finish", "move"]


class InvitationOut(Schema):
    token: str


@router.get("devices", response=list[DeviceOut])
@paginate
def list_devices(request: HttpRequest) -> Any:
    return _devices()


@router.get("devices/{int:pk}", response=DeviceOut)
def get_device(request: HttpRequest, pk: int) -> Any:
    return get_object_or_404(_devices(), pk=pk)


@router.patch("devices/{int:pk}", response=DeviceOut)
def change_device(request: Any, pk: int, change: DeviceChange) -> Any:
    """Enabling ends a drain and a quarantine too."""
    user = request.auth
    access.require_operator(user)
    with transaction.atomic():
        device = get_object_or_404(Device, pk=pk)
        if change.labels is not None:
            services.set_labels(device, change.labels, user)
        if "rated_watts" in change.model_fields_set:
            services.set_rated_watts(device, change.rated_watts, user)
        if change.enabled:
            services.enable(device, user)
        elif change.enabled is not None:
            services.disable(device, user)
    return get_device(request, pk)


@router.post("devices/{int:pk}/drain", response=DeviceOut)
def drain_device(request: Any, pk: int, drain: DrainRequest) -> Any:
    services.drain(get_object_or_404(Device, pk=pk), drain.runs == "move", request.auth)
    return get_device(request, pk)


@router.post("devices/{int:pk}/benchmark", response={202: None})
def benchmark_device(request: Any, pk: int) -> None:
    services.benchmark(get_object_or_404(Device, pk=pk), request.auth)


@router.delete("devices/{int:pk}", response={204: None})
@transaction.atomic
def remove_device(request: Any, pk: int) -> None:
    services.remove(get_object_or_404(Device, pk=pk), request.auth)


@router.get("hosts", response=list[HostOut])
@paginate
def list_hosts(request: HttpRequest) -> Any:
    return Host.objects.all()


@router.post("invitations", response={201: InvitationOut})
def invite_host(request: Any, reusable: bool = False, host: int | None = None) -> Any:
    """A token for `triga worker`: for one host within an hour, or if reusable for any number within a week.

    With the id of a revoked `host`, the machine that uses the token takes that host's name, devices and labels.
    """
    access.require_operator(request.auth)
    returning = None if host is None else get_object_or_404(Host, pk=host)
    return Status(201, {"token": membership.invite(request.auth, reusable, returning)})


@router.post("hosts/{int:pk}/drain", response={204: None})
def drain_host(request: Any, pk: int, drain: DrainRequest) -> None:
    services.drain(get_object_or_404(Host, pk=pk), drain.runs == "move", request.auth)


@router.post("hosts/{int:pk}/revoke", response={204: None})
def revoke_host(request: Any, pk: int) -> None:
    services.revoke(get_object_or_404(Host, pk=pk), request.auth)


@router.delete("hosts/{int:pk}", response={204: None})
def remove_host(request: Any, pk: int) -> None:
    services.remove(get_object_or_404(Host, pk=pk), request.auth)


def _devices() -> QuerySet[Device]:
    """Each device has its unended attempts as `live_attempts`."""
    live = Prefetch("attempts", Attempt.objects.filter(ended=None), to_attr="live_attempts")
    return Device.objects.select_related("host").prefetch_related(live).order_by("host__name", "key")
