"""Samples of each device's load: one every 30 s for the last hour, and one every 12 min for the last day."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from django.db.models import F, Q

from triga.webapp.pool.models import Device, LoadSample

SLOT_SECONDS = 30
POINTS = 120
STRIDES = {"hour": 1, "day": 24}  # the slots between two points, by the span that is shown


class LoadPoint(NamedTuple):
    position: int  # from 0 to POINTS, which is now
    busy: float
    memory_used: int
    watts: float | None


def slot_at(time: datetime) -> int:
    return int(time.timestamp()) // SLOT_SECONDS


def seconds_in(span: str) -> int:
    return POINTS * STRIDES[span] * SLOT_SECONDS


def record(devices: Iterable[Device], now: datetime) -> None:
    """Keeps the first sample of each slot."""
    slot = slot_at(now)
    samples = [
        LoadSample(device=device, slot=slot, busy=device.busy, memory_used=device.memory_used or 0, watts=device.watts)
        for device in devices
        if device.busy is not None
    ]
    LoadSample.objects.bulk_create(samples, ignore_conflicts=True)


def read(devices: Iterable[int], span: str, now: datetime) -> dict[int, list[LoadPoint]]:
    stride = STRIDES[span]
    first = (slot_at(now) // stride - POINTS) * stride
    samples = LoadSample.objects.filter(device__in=devices, slot__in=range(first, slot_at(now) + 1, stride))
    rows = samples.order_by("device_id", "slot").values_list("device", "slot", "busy", "memory_used", "watts")
    points = defaultdict(list)
    for device, slot, busy, memory_used, watts in rows:
        points[device].append(LoadPoint((slot - first) // stride, busy, memory_used, watts))
    return points


def prune(now: datetime) -> None:
    """Deletes the samples that neither span shows."""
    slot, stride = slot_at(now), STRIDES["day"]
    is_unused = Q(slot__lt=slot - (POINTS + 1) * stride) | Q(slot__lt=slot - POINTS, remainder__gt=0)
    LoadSample.objects.alias(remainder=F("slot") % stride).filter(is_unused).delete()
