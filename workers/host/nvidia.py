"""NVIDIA cards, through NVML. Without its driver there are none."""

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


def load(uuid: str) -> Load | None:
    """None where it cannot be measured."""
    try:
        handle = next(card.handle for card in cards() if card.uuid == uuid)
        busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        return Load(busy=busy, memory_used=pynvml.nvmlDeviceGetMemoryInfo(handle).used)
    except (StopIteration, pynvml.NVMLError):
        return None


def _card(handle: Any) -> Card:
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    uuid, name = plain_uuid(pynvml.nvmlDeviceGetUUID(handle)), pynvml.nvmlDeviceGetName(handle)
    return Card(uuid, name, pynvml.nvmlDeviceGetMemoryInfo(handle).total, pci.domain, pci.bus, handle)
