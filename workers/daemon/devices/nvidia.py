"""Lists NVIDIA cards and their MIG instances, and reads their load, through NVML."""

import contextlib
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
import pynvml

from triga.core.protocol import DeviceLoad

PCI_DEVICES = Path("/sys/bus/pci/devices")
_PCI_VENDOR = "0x10de"
T = TypeVar("T")


class NvidiaCard(NamedTuple):
    """A whole card, or one MIG instance of a card. One that cannot be used has a `problem`."""

    uuid: str
    name: str
    memory: int  # 0 where NVML does not report it
    domain: int | None = None  # The domain and the bus give its place on the PCI bus.
    bus: int | None = None
    handle: Any = None
    number: int = 0  # NVML's index of the whole card
    mig_parent: str = ""  # the UUID of the card that this is a MIG instance of
    has_unified_memory: bool = False  # It uses the host's memory, as DGX Spark's GPU does.
    problem: str = ""

    @property
    def cuda_name(self) -> str:
        """The value of CUDA_VISIBLE_DEVICES that selects it."""
        return f"{'MIG' if self.mig_parent else 'GPU'}-{self.uuid}"


def plain_uuid(uuid: str) -> str:
    return uuid.removeprefix("GPU-").removeprefix("MIG-").lower()


@cache
def cards() -> list[NvidiaCard]:
    """The list is empty on a host without NVIDIA's driver. Any other NVML error becomes a card with a problem."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError_LibraryNotFound:
        return []
    except pynvml.NVMLError as error:
        # Clusters often install the library on every node, with or without a card.
        if isinstance(error, pynvml.NVMLError_DriverNotLoaded) and not _has_nvidia_hardware():
            return []
        problem = f"NVML cannot list the cards: {error}. If nvidia-smi fails too, reboot or reinstall the driver."
        return [NvidiaCard("unreadable", "NVIDIA GPU", 0, problem=problem)]
    return [card for number in range(count) for card in _cards_at(number)]


def driver_version() -> str:
    return _optional(pynvml.nvmlSystemGetDriverVersion) or "unknown"


def load(uuid: str, own_processes: Collection[int]) -> DeviceLoad | None:
    """Returns None if the card's memory cannot be measured. Memory not traced to the pool counts as others'."""
    card = next((card for card in cards() if card.uuid == uuid and not card.problem), None)
    if card is None:
        return None
    if card.has_unified_memory:
        host = psutil.virtual_memory()
        used = host.total - host.available
    elif memory := _optional(pynvml.nvmlDeviceGetMemoryInfo, card.handle):
        used = memory.used
    else:
        return None
    processes = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, card.handle) or []
    own = sum(process.usedGpuMemory or 0 for process in processes if process.pid in own_processes)
    # NVML reports neither of these for a MIG instance.
    utilisation = _optional(pynvml.nvmlDeviceGetUtilizationRates, card.handle)
    milliwatts = _optional(pynvml.nvmlDeviceGetPowerUsage, card.handle)
    return DeviceLoad(
        busy=None if utilisation is None else min(1.0, utilisation.gpu / 100),
        memory_used=used,
        memory_of_others=max(0, used - own),
        watts=None if milliwatts is None else milliwatts / 1000,
    )


def _cards_at(number: int) -> list[NvidiaCard]:
    """Returns the card with this index, or its instances if it is in MIG mode."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(number)
        uuid = plain_uuid(pynvml.nvmlDeviceGetUUID(handle))
        name = _optional(pynvml.nvmlDeviceGetName, handle) or f"NVIDIA GPU {number}"
        card = NvidiaCard(uuid, name, 0, handle=handle, number=number)
        if pci := _optional(pynvml.nvmlDeviceGetPciInfo, handle):
            card = card._replace(domain=pci.domain, bus=pci.bus)
        current_mode, _ = _optional(pynvml.nvmlDeviceGetMigMode, handle) or (pynvml.NVML_DEVICE_MIG_DISABLE, None)
        if current_mode == pynvml.NVML_DEVICE_MIG_ENABLE:
            return _mig_instances(card)
    except pynvml.NVMLError as error:
        problem = f"NVML cannot read card {number}: {error}. See what nvidia-smi says of it."
        return [NvidiaCard(f"unreadable-{number}", f"NVIDIA GPU {number}", 0, number=number, problem=problem)]
    try:
        return [card._replace(memory=pynvml.nvmlDeviceGetMemoryInfo(handle).total)]
    except pynvml.NVMLError_NotSupported:
        return [card._replace(memory=psutil.virtual_memory().total, has_unified_memory=True)]
    except pynvml.NVMLError:
        return [card]  # torch may still know its memory.


def _mig_instances(parent: NvidiaCard) -> list[NvidiaCard]:
    instances = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent.handle)):
        # A slot may be empty, or hold an instance that belongs to another job or container.
        with contextlib.suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent.handle, slot)
            memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
            instance = parent._replace(
                uuid=plain_uuid(pynvml.nvmlDeviceGetUUID(handle)),
                name=_optional(pynvml.nvmlDeviceGetName, handle) or f"{parent.name} MIG",
                memory=memory.total if memory else 0,
                handle=handle,
                mig_parent=parent.uuid,
            )
            instances.append(instance)
    problem = "It is in MIG mode, and has no instance that this user may open. Create one with nvidia-smi mig."
    return instances or [parent._replace(problem=problem)]


def _optional(query: Callable[..., T], *arguments: Any) -> T | None:
    """Returns None if the card or its driver does not answer this query."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _has_nvidia_hardware() -> bool:
    return any(path.read_text().strip() == _PCI_VENDOR for path in PCI_DEVICES.glob("*/vendor"))
