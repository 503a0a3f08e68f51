"""Lists this host's devices and tests each OpenCL driver. Run as a subprocess, since a driver may crash."""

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

from triga.kernels import selftest
from triga.kernels.fpga.faults import BoardFault
from triga.workers.backends import BACKENDS
from triga.workers.envs.faults import describe_exception
from triga.workers.fpga import boards
from triga.workers.fpga.inventory import EMULATOR, Inventory
from triga.workers.host import icd, nvidia
from triga.workers.protocol import BackendName, Device

DEVICES = TypeAdapter(list[Device])
_ROCM_DRIVER = Path("/dev/kfd")
_APPLE = "apple"  # for a uuid: its chips have one GPU
_FPGA_DRIVERS = {"intel": "Intel FPGA SDK", "amd": "XRT", "emulator": "emulator"}
_NO_CUDA = "This build of torch has no CUDA. Install one that has, from pytorch.org."


class Sighting(NamedTuple):
    """A device as one back end sees it."""

    backend: BackendName
    kind: Literal["cpu", "gpu", "fpga"]
    name: str
    memory: int
    uuid: str = ""
    address: str = ""
    driver: str = ""
    problem: str = ""
    board: Inventory | None = None


def merge(sightings: Iterable[Sighting], cores: int) -> list[Device]:
    """One device for each physical one. The first sighting names it, and each back end's first that works serves it."""
    groups: dict[str, list[Sighting]] = {}
    for seen in sightings:
        identity = "cpu" if seen.kind == "cpu" else seen.uuid or seen.address
        groups.setdefault(identity, []).append(seen)
    devices: list[Device] = []
    for group in groups.values():
        first = group[0]
        working = {seen.backend: seen for seen in reversed(group) if not seen.problem}
        like = sum(device.kind == first.kind and device.key != EMULATOR for device in devices)
        key = EMULATOR if first.board and first.board.is_emulator else f"{first.kind}{like}"
        devices.append(
            Device(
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
        error = selftest.gradient_error(BACKENDS[backend].agent(selftest.CONFIG, address))
    except BoardFault as fault:
        return str(fault)
    except Exception as failure:
        return f"Its test kernel raised {describe_exception(failure)[:300]} Update or reinstall the driver."
    if error > selftest.TOLERANCE:
        return (
            f"Its test kernel gave wrong values (relative error {error:.1e}). Update or reinstall the driver. "
            "PoCL does this when the linker `ld` is missing: install binutils."
        )
    return ""


def torch_sightings() -> list[Sighting]:
    missing = "" if find_spec("torch") else "torch is not installed. Run: pip install torch"
    sightings = [Sighting("torch", "cpu", _cpu_name(), psutil.virtual_memory().total, "", "cpu", "CPU", missing)]
    if cards := nvidia.cards():  # importing torch takes seconds, so only where it may find something
        addresses, driver = ({}, "") if missing else _cuda_addresses()
        for card in cards:
            if card.uuid in addresses:
                sightings.append(
                    Sighting("torch", "gpu", card.name, card.memory, card.uuid, addresses[card.uuid], driver)
                )
            elif "CUDA_VISIBLE_DEVICES" not in os.environ:
                sightings.append(
                    Sighting("torch", "gpu", card.name, card.memory, card.uuid, problem=missing or _NO_CUDA)
                )
    elif not missing and (sys.platform == "darwin" or _ROCM_DRIVER.exists()):
        sightings += _other_gpus()
    return sightings


def lacking_opencl(sightings: list[Sighting]) -> list[Sighting]:
    """For each NVIDIA card that torch or NVML sees and OpenCL does not, the reason."""
    reached = {seen.uuid for seen in sightings if seen.backend == "opencl"}
    unreached = {card.uuid for card in nvidia.cards()} - reached
    problem = icd.NVIDIA_PROBLEMS[icd.nvidia_driver()] if unreached else ""
    return [seen._replace(backend="opencl", problem=problem) for seen in sightings if seen.uuid in unreached]


def opencl_sightings() -> list[Sighting]:
    import pyopencl as cl

    from triga.kernels.opencl.runtime import list_devices

    sightings = []
    for address, device in list_devices().items():
        if maker := boards.maker_of(device):  # not tested here: that would program it, and it may be in use
            stock = boards.inventory(address, boards.board_of(device))
            name = "Intel's FPGA emulator" if stock.is_emulator else device.name.strip()
            uuid, driver = EMULATOR * stock.is_emulator, f"{_FPGA_DRIVERS[maker]} {device.driver_version}"
            sightings.append(Sighting("fpga", "fpga", name, device.global_mem_size, uuid, address, driver, board=stock))
        elif device.type & (cl.device_type.CPU | cl.device_type.GPU):
            kind: Literal["cpu", "gpu"] = "cpu" if device.type & cl.device_type.CPU else "gpu"
            driver = f"{device.platform.name} {device.driver_version}".replace("Portable Computing Language", "PoCL")
            facts = (device.name.strip(), device.global_mem_size, _opencl_uuid(device), address, driver)
            sightings.append(Sighting("opencl", kind, *facts, problem=self_test("opencl", address)))
    return sightings


def _other_gpus() -> list[Sighting]:
    """Apple's, or AMD's, which torch's ROCm build shows as CUDA devices."""
    import torch

    if torch.backends.mps.is_available():
        return [Sighting("torch", "gpu", "Apple GPU", torch.mps.recommended_max_memory(), _APPLE, "mps", "Metal")]
    count = torch.cuda.device_count() if torch.version.hip else 0
    cards: list[Any] = [torch.cuda.get_device_properties(number) for number in range(count)]
    places = [f"pci-{it.pci_bus_id}-{it.pci_device_id}" if hasattr(it, "pci_bus_id") else "" for it in cards]
    return [
        Sighting("torch", "gpu", card.name, card.total_memory, place, f"cuda:{number}", f"ROCm {torch.version.hip}")
        for number, (card, place) in enumerate(zip(cards, places, strict=True))
    ]


def _cuda_addresses() -> tuple[dict[str, str], str]:
    import torch

    count = torch.cuda.device_count()
    addresses = {nvidia.plain_uuid(str(torch.cuda.get_device_properties(i).uuid)): f"cuda:{i}" for i in range(count)}
    return addresses, f"CUDA {torch.version.cuda}"


def _opencl_uuid(device: Any) -> str:
    """The same as NVML's for an NVIDIA card, which is matched by its place on the PCI bus."""
    if "cl_nv_device_attribute_query" in device.extensions:
        on_bus = [card for card in nvidia.cards() if card.bus == device.pci_bus_id_nv]
        matches = [card for card in on_bus if len(on_bus) == 1 or card.domain == device.pci_domain_id_nv]
        return matches[0].uuid if matches else ""
    if "cl_amd_device_attribute_query" in device.extensions:
        with contextlib.suppress(Exception):
            return f"pci-{device.topology_amd.bus}-{device.topology_amd.device}"
    return _APPLE if device.vendor == "Apple" and device.name.startswith("Apple") else ""


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()


if __name__ == "__main__":
    sightings = [*torch_sightings(), *opencl_sightings()]
    found = merge([*sightings, *lacking_opencl(sightings)], usable_cores())
    sys.stdout.write(f"\n{DEVICES.dump_json(found).decode()}\n")
