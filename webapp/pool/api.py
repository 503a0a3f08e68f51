from typing import Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema
from ninja.pagination import paginate

from triga.webapp.pool import selectors, services

router = Router()


class DeviceOut(Schema):
    id: int
    name: str
    host: str = Field(alias="host.name")
    kind: str
    model: str
    slots: int
    memory: int
    drivers: dict[str, str]
    problems: dict[str, str]
    online: bool
    busy: float | None
    memory_used: int | None
    labels: list[str]
    enabled: bool
    runs: list[int]

    @staticmethod
    def resolve_runs(device: Any) -> list[int]:
        return [attempt.run_id for attempt in device.live_attempts]


class DeviceChange(Schema, extra="forbid"):
    labels: list[str] | None = None
    enabled: bool | None = None


@router.get("devices", response=list[DeviceOut])
@paginate
def list_devices(request: HttpRequest) -> Any:
    return selectors.devices()


@router.get("devices/{int:pk}", response=DeviceOut)
def get_device(request: HttpRequest, pk: int) -> Any:
    return get_object_or_404(selectors.devices(), pk=pk)


@router.patch("devices/{int:pk}", response=DeviceOut)
def change_device(request: HttpRequest, pk: int, change: DeviceChange) -> Any:
    device = get_object_or_404(selectors.devices(), pk=pk)
    services.change_device(device, change.labels, change.enabled)
    return device
