"""`triga doctor`: tests each back end on each device of this host, and the Redis server."""

from triga.cli.server import redis_server
from triga.cli.terminal import console
from triga.core import conda
from triga.core.board_inventory import BoardInventory
from triga.core.protocol import BackendName, DeviceInfo
from triga.kernels import selftest
from triga.kernels.fpga.design import BitstreamRequirement
from triga.workers.backends import opencl_icd
from triga.workers.backends.fpga import emulator
from triga.workers.daemon.devices import discovery, merging, nvidia, opencl_self_test

_CPU_AND_GPU_BACKENDS: tuple[BackendName, ...] = ("opencl", "torch")


def run() -> int:
    passed = []
    if nvidia.cards() and opencl_icd.nvidia_driver_status() == "unlisted":
        console.print(f"NVIDIA's OpenCL driver lacked only its ICD file. Triga now uses {opencl_icd.add_nvidia_icd()}.")
    if not emulator.unavailable_reason():
        emulator.enable("")
    for device in discovery.find_devices():
        console.print(f"{device.key}: {device.name}, {device.memory / 2**30:.0f} GiB", style="bold")
        passed += _check_board(device, device.board) if device.board else _check_processor(device)
    console.print("server", style="bold")
    try:
        passed.append(_report("redis", "", redis_server.find()))
    except conda.InstallFailed as failure:
        passed.append(_report("redis", redis_server.advice(failure), ""))
    return 0 if all(passed) else 1


def _check_processor(device: DeviceInfo) -> list[bool]:
    harmless_problems = (opencl_icd.NVIDIA_PROBLEMS["absent"], merging.NO_OPENCL_ON_MIG)
    passed = []
    for backend in _CPU_AND_GPU_BACKENDS:
        if device.problems.get(backend) in harmless_problems:
            _note(backend, f"no driver. {device.problems[backend]}")
        elif backend in device.addresses or backend in device.problems:
            passed.append(_report(backend, *_test_backend(device, backend)))
        else:
            _note(backend, "no driver. Install the vendor's to use it here.")
    return passed


def _check_board(device: DeviceInfo, inventory: BoardInventory) -> list[bool]:
    bitstreams = [f"bitstream {bitstream.name}" for bitstream in inventory.bitstreams]
    for line in (f"board {inventory.board}", *bitstreams, *inventory.problems):
        _note("fpga", line)
    if inventory.matching_bitstreams(BitstreamRequirement.for_config(selftest.CONFIG)):
        return [_report("fpga", *_test_backend(device, "fpga"))]
    _note("fpga", "not tested: that takes a bitstream with dqn. `triga fpga build` makes one.")
    return []


def _test_backend(device: DeviceInfo, backend: BackendName) -> tuple[str, str]:
    """Returns the `problem` and `success` arguments of `_report`."""
    if backend in device.problems:
        return device.problems[backend], ""
    agreement = f"{device.drivers[backend]}; gradients within {selftest.TOLERANCE:.0e} of float64"
    if device.kind == "gpu" and backend == "torch":  # Discovery has already tested it, in another process.
        return "", agreement
    return opencl_self_test.self_test(backend, device.addresses[backend]), agreement


def _note(label: str, text: str) -> None:
    console.print(f"  {label:<8}{text}", style="dim")


def _report(label: str, problem: str, success: str) -> bool:
    if problem:
        console.print(f"  {label:<8}FAILED. {problem}", style="red")
    else:
        console.print(f"  {label:<8}ok: {success}", style="green")
    return not problem
