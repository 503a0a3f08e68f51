"""This host's devices as each back end sees them. As a subprocess it tests each OpenCL driver, since one may crash."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil
from pydantic import TypeAdapter

from triga.core.board_inventory import EMULATOR, BoardInventory
from triga.core.error_text import describe_exception
from triga.core.protocol import BackendName, DeviceInfo
from triga.kernels import selftest
from triga.kernels.fpga.errors import BoardError
from triga.workers.backends.fpga import boards
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import nvidia, opencl_icd
from triga.workers.daemon.devices.torch_self_test import APPLE

NO_TORCH = "torch is not installed. Run: pip install torch"
_FPGA_DRIVERS = {"intel": "Intel FPGA SDK", "amd": "XRT", "emulator": "emulator"}
NO_OPENCL_ON_MIG = "A MIG instance is used only through torch, because OpenCL does not tell the instances apart."


class Detection(NamedTuple):
    """A device as one back end sees it."""

    backend: BackendName
    kind: Literal["cpu", "gpu", "fpga"]
    name: str
    memory: int
    uuid: str = ""
    address: str = ""
    driver: str = ""
    problem: str = ""
    board: BoardInventory | None = None


DETECTIONS = TypeAdapter(list[Detection])


def merge(sightings: Iterable[Detection], cores: int) -> list[DeviceInfo]:
    """One device for each physical one. The first sighting names it, and each back end's first that works serves it."""
    groups: dict[str, list[Detection]] = {}
    for seen in sightings:
        identity = "cpu" if seen.kind == "cpu" else seen.uuid or seen.address
        groups.setdefault(identity, []).append(seen)
    devices: list[DeviceInfo] = []
    for group in groups.values():
        first = group[0]
        working = {seen.backend: seen for seen in reversed(group) if not seen.problem}
        like = sum(device.kind == first.kind and device.key != EMULATOR for device in devices)
        key = EMULATOR if first.board and first.board.is_emulator else f"{first.kind}{like}"
        devices.append(
            DeviceInfo(
                key="cpu" if first.kind == "cpu" else key,
                kind=first.kind,
                name=first.name,
                cores=cores if first.kind == "cpu" else 0,
                memory=first.memory,
                uuid=first.uuid,
                addresses={backend: seen.address for backend, seen in working.items()},
                drivers={backend: seen.driver for backend, seen in working.items()},
                problems={seen.backend: seen.problem for seen in group if seen.backend not in working},
                board=first.board,
            )
        )
    return devices


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def self_test(backend: BackendName, address: str) -> str:
    """What is wrong with the device, or nothing."""
    try:
        error = selftest.gradient_error(BACKENDS[backend].create_agent(selftest.CONFIG, address))
    except BoardError as fault:
        return str(fault)
    except Exception as failure:
        return f"Its test kernel raised {describe_exception(failure)[:300]} Update or reinstall the driver."
    if error > selftest.TOLERANCE:
        return (
            f"Its test kernel gave wrong values (relative error {error:.1e}). Update or reinstall the driver. "
            "PoCL does this when the linker `ld` is missing: install binutils."
        )
    return ""


def detect_cpu() -> Detection:
    problem = "" if find_spec("torch") else NO_TORCH
    return Detection("torch", "cpu", _cpu_name(), psutil.virtual_memory().total, "", "cpu", "CPU", problem)


def explain_missing_opencl(sightings: list[Detection]) -> list[Detection]:
    """For each NVIDIA card that torch or NVML sees and OpenCL does not, the reason."""
    reached = {seen.uuid for seen in sightings if seen.backend == "opencl"}
    unreached = {card.uuid: card for card in nvidia.cards() if card.uuid not in reached and not card.problem}
    lacking = []
    for seen in sightings:
        if card := unreached.get(seen.uuid):
            problem = (
                NO_OPENCL_ON_MIG if card.mig_parent else opencl_icd.NVIDIA_PROBLEMS[opencl_icd.nvidia_driver_status()]
            )
            lacking.append(seen._replace(backend="opencl", problem=problem))
    return lacking


def detect_opencl_devices() -> list[Detection]:
    import pyopencl as cl

    from triga.kernels.opencl.runtime import list_devices

    sightings = []
    for address, device in list_devices().items():
        if maker := boards.vendor_of(device):  # not tested here: that would program it, and it may be in use
            stock = boards.read_inventory(address, boards.board_name(device))
            name = "Intel's FPGA emulator" if stock.is_emulator else device.name.strip()
            uuid, driver = EMULATOR * stock.is_emulator, f"{_FPGA_DRIVERS[maker]} {device.driver_version}"
            sightings.append(
                Detection("fpga", "fpga", name, device.global_mem_size, uuid, address, driver, board=stock)
            )
        elif (card := _nvidia_card(device)) and card.mig_parent:
            continue
        elif device.type & (cl.device_type.CPU | cl.device_type.GPU):
            kind: Literal["cpu", "gpu"] = "cpu" if device.type & cl.device_type.CPU else "gpu"
            driver = f"{device.platform.name} {device.driver_version}".replace("Portable Computing Language", "PoCL")
            facts = (device.name.strip(), device.global_mem_size, _opencl_uuid(device), address, driver)
            sightings.append(Detection("opencl", kind, *facts, problem=self_test("opencl", address)))
    return sightings


def _nvidia_card(device: Any) -> nvidia.NvidiaCard | None:
    """NVML's card at an OpenCL device's place on the PCI bus."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return None
    on_bus = [card for card in nvidia.cards() if card.bus == device.pci_bus_id_nv]
    return next((card for card in on_bus if len(on_bus) == 1 or card.domain == device.pci_domain_id_nv), None)


def _opencl_uuid(device: Any) -> str:
    if card := _nvidia_card(device):
        return card.uuid
    if "cl_amd_device_attribute_query" in device.extensions:
        with contextlib.suppress(Exception):
            return f"pci-{device.topology_amd.bus}-{device.topology_amd.device}"
    return APPLE if device.vendor == "Apple" and device.name.startswith("Apple") else ""


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()


if __name__ == "__main__":
    sys.stdout.write(f"\n{DETECTIONS.dump_json(detect_opencl_devices()).decode()}\n")
