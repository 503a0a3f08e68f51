"""`triga doctor`."""

from triga.cli import redis_server
from triga.cli.terminal import console
from triga.kernels import selftest
from triga.workers.backends import BACKENDS
from triga.workers.host import conda, drivers, icd, nvidia, survey
from triga.workers.protocol import BackendName, Device


def run() -> int:
    passed = []
    if nvidia.cards() and icd.nvidia_driver() == "unlisted":
        console.print(f"NVIDIA's OpenCL driver lacked only its ICD file. Triga now uses {icd.add_nvidia()}.")
    for device in drivers.find_devices():
        console.print(f"{device.key}: {device.name}, {device.memory / 2**30:.0f} GiB", style="bold")
        for backend in BACKENDS:
            if device.problems.get(backend) == icd.NVIDIA_PROBLEMS["absent"]:  # a choice, and no fault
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


def _examine(device: Device, backend: BackendName) -> tuple[str, str]:
    if backend in device.problems:
        return device.problems[backend], ""
    agreement = f"{device.drivers[backend]}; gradients within {selftest.TOLERANCE:.0e} of float64"
    return survey.self_test(backend, device.addresses[backend]), agreement


def _report(part: str, problem: str, success: str) -> bool:
    console.print(
        f"  {part:<8}" + (f"FAILED. {problem}" if problem else f"ok: {success}"), style="red" if problem else "green"
    )
    return not problem
