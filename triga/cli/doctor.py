"""`triga doctor`."""

from triga.cli import redis_server
from triga.cli.terminal import console
from triga.kernels import selftest
from triga.kernels.fpga.design import Need
from triga.workers.fpga import emulator
from triga.workers.fpga.inventory import Inventory
from triga.workers.host import conda, drivers, icd, nvidia, survey
from triga.workers.protocol import BackendName, Device

_OF_PROCESSORS: tuple[BackendName, ...] = ("opencl", "torch")


def run() -> int:
    passed = []
    if nvidia.cards() and icd.nvidia_driver() == "unlisted":
        console.print(f"NVIDIA's OpenCL driver lacked only its ICD file. Triga now uses {icd.add_nvidia()}.")
    if not emulator.obstacle():
        emulator.enable("")
    for device in drivers.find_devices():
        console.print(f"{device.key}: {device.name}, {device.memory / 2**30:.0f} GiB", style="bold")
        if device.board:
            passed += _examine_board(device, device.board)
        for backend in () if device.board else _OF_PROCESSORS:
            if device.problems.get(backend) in (icd.NVIDIA_PROBLEMS["absent"], survey.NO_OPENCL_ON_MIG):  # no fault
                console.print(f"  {backend:<8}no driver. {device.problems[backend]}", style="dim")
            elif backend in device.addresses or backend in device.problems:
                passed.append(_report(backend, *_examine(device, backend)))
            else:
                console.print(f"  {backend:<8}no driver. Install the maker's to use it here.", style="dim")
    console.print("server", style="bold")
    try:
        passed.append(_report("redis", "", redis_server.find()))
    except conda.InstallFailed as failure:
        passed.append(_report("redis", redis_server.advice(failure), ""))
    return 0 if all(passed) else 1


def _examine_board(device: Device, stock: Inventory) -> list[bool]:
    for line in (f"board {stock.board}", *(f"bitstream {it.name}" for it in stock.bitstreams), *stock.problems):
        console.print(f"  {'fpga':<8}{line}", style="dim")
    if stock.fitting(Need.of(selftest.CONFIG)):
        return [_report("fpga", *_examine(device, "fpga"))]
    console.print(
        f"  {'fpga':<8}not tested: that takes a bitstream with dqn. `triga fpga build` makes one.", style="dim"
    )
    return []


def _examine(device: Device, backend: BackendName) -> tuple[str, str]:
    if backend in device.problems:
        return device.problems[backend], ""
    agreement = f"{device.drivers[backend]}; gradients within {selftest.TOLERANCE:.0e} of float64"
    if device.kind == "gpu" and backend == "torch":  # Finding it has tested it, in a process of its own.
        return "", agreement
    return survey.self_test(backend, device.addresses[backend]), agreement


def _report(part: str, problem: str, success: str) -> bool:
    console.print(
        f"  {part:<8}" + (f"FAILED. {problem}" if problem else f"ok: {success}"), style="red" if problem else "green"
    )
    return not problem
