"""Lists the OpenCL devices and runs a test kernel on each. It runs as a subprocess, because a driver may crash."""

import contextlib
import os
from typing import Any

from triga.core.board_inventory import EMULATOR
from triga.core.error_text import describe_exception
from triga.core.protocol import BackendName
from triga.kernels import selftest
from triga.kernels.compiler.errors import CompileError
from triga.kernels.fpga.errors import BoardError
from triga.workers.backends.fpga import boards
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import nvidia
from triga.workers.daemon.devices.merging import APPLE_UUID, DETECTIONS, Detection

_FPGA_DRIVERS = {"intel": "Intel FPGA SDK", "amd": "XRT", "emulator": "emulator"}
_WRONG_VALUES_ADVICE = (
    "Update or reinstall the driver. PoCL gives wrong values when the linker `ld` is missing: install binutils."
)


def self_test(backend: BackendName, address: str) -> str:
    """Returns what is wrong with the device, or an empty string."""
    try:
        error = selftest.gradient_error(BACKENDS[backend].create_agent(selftest.CONFIG, address))
    except BoardError as failure:
        return str(failure)
    except CompileError as failure:
        return f"Its test kernel was refused. {failure.reason} {_WRONG_VALUES_ADVICE}"
    except Exception as failure:
        return f"Its test kernel raised {describe_exception(failure)[:300]} Update or reinstall the driver."
    if error > selftest.TOLERANCE:
        return f"Its test kernel gave wrong values (relative error {error:.1e}). {_WRONG_VALUES_ADVICE}"
    return ""


def detect_opencl_devices() -> list[Detection]:
    import pyopencl as cl

    from triga.kernels.opencl.runtime import list_devices

    found = []
    for address, device in list_devices().items():
        if vendor := boards.vendor_of(device):
            found.append(_describe_board(device, address, vendor))
            continue
        card = _find_nvidia_card(device)
        if (card and card.mig_parent) or not device.type & (cl.device_type.CPU | cl.device_type.GPU):
            continue
        detection = Detection(
            backend="opencl",
            kind="cpu" if device.type & cl.device_type.CPU else "gpu",
            name=device.name.strip(),
            memory=device.global_mem_size,
            uuid=card.uuid if card else _substitute_uuid(device),
            address=address,
            driver=f"{device.platform.name} {device.driver_version}".replace("Portable Computing Language", "PoCL"),
            problem=self_test("opencl", address),
        )
        found.append(detection)
    return found


def _describe_board(device: Any, address: str, vendor: str) -> Detection:
    """An FPGA board is not tested here. That would reprogram it, and it may be in use."""
    inventory = boards.read_inventory(address, boards.board_name(device))
    return Detection(
        backend="fpga",
        kind="fpga",
        name="Intel's FPGA emulator" if inventory.is_emulator else device.name.strip(),
        memory=device.global_mem_size,
        uuid=EMULATOR if inventory.is_emulator else "",
        address=address,
        driver=f"{_FPGA_DRIVERS[vendor]} {device.driver_version}",
        board=inventory,
    )


def _find_nvidia_card(device: Any) -> nvidia.NvidiaCard | None:
    """Returns the card that NVML lists at this OpenCL device's place on the PCI bus."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return None
    on_bus = [card for card in nvidia.cards() if card.bus == device.pci_bus_id_nv]
    return next((card for card in on_bus if len(on_bus) == 1 or card.domain == device.pci_domain_id_nv), None)


def _substitute_uuid(device: Any) -> str:
    """Identifies an AMD or Apple GPU in the same way as torch_self_test does."""
    if "cl_amd_device_attribute_query" in device.extensions:
        with contextlib.suppress(Exception):
            return f"pci-{device.topology_amd.bus}-{device.topology_amd.device}"
    return APPLE_UUID if device.vendor == "Apple" and device.name.startswith("Apple") else ""


if __name__ == "__main__":
    print(f"\n{DETECTIONS.dump_json(detect_opencl_devices()).decode()}", flush=True)
    os._exit(0)  # Every `triga train` waits for this process, and an orderly exit takes a tenth of its time.
