"""Each back end detects devices in its own way. This module merges those detections into one list of devices."""

import contextlib
import os
import platform
import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from pydantic import TypeAdapter

from triga.core.board_inventory import EMULATOR, BoardInventory
from triga.core.protocol import BackendName, DeviceInfo
from triga.workers.backends.opencl_icd import NVIDIA_PROBLEMS, nvidia_driver_status
from triga.workers.daemon.devices import nvidia

NO_TORCH = "torch is not installed. Run: pip install torch"
NO_OPENCL_ON_MIG = "A MIG instance is used only through torch, because OpenCL does not tell the instances apart."
APPLE_UUID = "apple"  # An Apple chip has one GPU, which reports no UUID.


class Detection(NamedTuple):
    """A device as one back end sees it."""

    backend: BackendName
    kind: Literal["cpu", "gpu", "fpga"]
    name: str
    memory: int
    uuid: str = ""
    address: str = ""
    driver: str = ""
    problem: str = ""  # why this back end cannot use the device
    board: BoardInventory | None = None


DETECTIONS = TypeAdapter(list[Detection])


def merge(detections: Iterable[Detection], cores: int) -> list[DeviceInfo]:
    """Returns each physical device once, named by its first detection. A back end uses its first working one."""
    groups: dict[str, list[Detection]] = {}
    for detection in detections:
        identity = "cpu" if detection.kind == "cpu" else detection.uuid or detection.address
        groups.setdefault(identity, []).append(detection)
    devices: list[DeviceInfo] = []
    for group in groups.values():
        first = group[0]
        working = {detection.backend: detection for detection in reversed(group) if not detection.problem}
        failing = [detection for detection in group if detection.backend not in working]
        device = DeviceInfo(
            key=_next_key(first, devices),
            kind=first.kind,
            name=first.name,
            cores=cores if first.kind == "cpu" else 0,
            memory=first.memory,
            uuid=first.uuid,
            addresses={backend: detection.address for backend, detection in working.items()},
            drivers={backend: detection.driver for backend, detection in working.items()},
            problems={detection.backend: detection.problem for detection in failing},
            board=first.board,
        )
        devices.append(device)
    return devices


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else (os.cpu_count() or 1)


def detect_cpu() -> Detection:
    problem = "" if find_spec("torch") else NO_TORCH
    memory = psutil.virtual_memory().total
    return Detection("torch", "cpu", _cpu_name(), memory, address="cpu", driver="CPU", problem=problem)


def explain_missing_opencl(detections: list[Detection]) -> list[Detection]:
    """Returns a failed OpenCL detection, with the reason, for each NVIDIA card that only torch or NVML sees."""
    with_opencl = {detection.uuid for detection in detections if detection.backend == "opencl"}
    without_opencl = {card.uuid: card for card in nvidia.cards() if card.uuid not in with_opencl and not card.problem}
    failed = []
    for detection in detections:
        if card := without_opencl.get(detection.uuid):
            problem = NO_OPENCL_ON_MIG if card.mig_parent else NVIDIA_PROBLEMS[nvidia_driver_status()]
            failed.append(detection._replace(backend="opencl", problem=problem))
    return failed


def _next_key(detection: Detection, earlier: list[DeviceInfo]) -> str:
    if detection.kind == "cpu":
        return "cpu"
    if detection.board and detection.board.is_emulator:
        return EMULATOR
    same_kind = [device for device in earlier if device.kind == detection.kind and device.key != EMULATOR]
    return f"{detection.kind}{len(same_kind)}"


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()
