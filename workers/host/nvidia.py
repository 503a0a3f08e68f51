"""NVIDIA cards, through NVML. Without its driver there are none."""

import contextlib
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import pynvml

from triga.workers.protocol import Load


class Card(NamedTuple):
    uuid: str
    name: str
    memory: int
    domain: int
    bus: int
    handle: Any


def plain_uuid(uuid: str) -> str:
    return uuid.removeprefix("GPU-").lower()


@cache
def cards() -> list[Card]:
    try:
        pynvml.nvmlInit()
        return [_card(pynvml.nvmlDeviceGetHandleByIndex(index)) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []


def load(uuid: str, own_processes: Collection[int]) -> Load | None:
    """None where it cannot be measured. Memory that cannot be traced to the pool counts as others'."""
    try:
        handle = next(card.handle for card in cards() if card.uuid == uuid)
        busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        used = pynvml.nvmlDeviceGetMemoryInfo(handle).used
    except (StopIteration, pynvml.NVMLError):
        return None
    own, watts = 0, None
    with contextlib.suppress(pynvml.NVMLError):
        users = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        own = sum(user.usedGpuMemory or 0 for user in users if user.pid in own_processes)
    with contextlib.suppress(pynvml.NVMLError):
        watts = pynvml.nvmlDeviceGetPowerUsage(handle) / 1000
    return Load(busy=busy, memory_used=used, memory_of_others=max(0, used - own), watts=watts)


def _card(handle: Any) -> Card:
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    uuid, name = plain_uuid(pynvml.nvmlDeviceGetUUID(handle)), pynvml.nvmlDeviceGetName(handle)
    return Card(uuid, name, pynvml.nvmlDeviceGetMemoryInfo(handle).total, pci.domain, pci.bus, handle)
