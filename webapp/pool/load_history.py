"""Samples of each device's load: one every 30 s for an hour, and one every 12 min for a day."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from django.db.models import F, Q

from triga.webapp.pool.models import Device, Sample

SLOT_SECONDS = 30
POINTS = 120
STRIDES = {"hour": 1, "day": 24}


class Reading(NamedTuple):
    place: int  # from 0 to POINTS, which is now
    busy: float
    memory_used: int
    watts: float | None


def slot_at(time: datetime) -> int:
    return int(time.timestamp()) // SLOT_SECONDS


def seconds_in(span: str) -> int:
    return POINTS * STRIDES[span] * SLOT_SECONDS


def record(devices: Iterable[Device], now: datetime) -> None:
    samples = [
        Sample(device=it, slot=slot_at(now), busy=it.busy, memory_used=it.memory_used or 0, watts=it.watts)
        for it in devices
        if it.busy is not None
    ]
    Sample.objects.bulk_create(samples, ignore_conflicts=True)


def read(devices: Iterable[int], span: str, now: datetime) -> dict[int, list[Reading]]:
    stride = STRIDES[span]
    first = (slot_at(now) // stride - POINTS) * stride
    samples = Sample.objects.filter(device__in=devices, slot__in=range(first, slot_at(now) + 1, stride))
    readings = defaultdict(list)
    for device, slot, *load in samples.order_by("device_id", "slot").values_list(
        "device", "slot", *Reading._fields[1:]
    ):
        readings[device].append(Reading((slot - first) // stride, *load))
    return readings


def prune(now: datetime) -> None:
    slot, stride = slot_at(now), STRIDES["day"]
    unread = Q(slot__lt=slot - (POINTS + 1) * stride) | Q(slot__lt=slot - POINTS, rest__gt=0)
    Sample.objects.alias(rest=F("slot") % stride).filter(unread).delete()
