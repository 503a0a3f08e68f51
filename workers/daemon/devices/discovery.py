"""Finds this host's devices, and an OpenCL driver that works: the system's, or else PoCL from conda-forge."""

import os
import subprocess
import sys

from triga.core import conda
from triga.core.protocol import DeviceInfo
from triga.workers.backends import opencl_icd
from triga.workers.daemon.devices import merging, opencl_self_test, torch_gpus
from triga.workers.daemon.devices.merging import Detection

_POCL = "pocl-7"
# PoCL links each kernel with an `ld` beside it or on PATH. Without one it raises nothing, and computes nothing.
_POCL_PACKAGES = ["pocl-cpu 7.*", "pocl-cpu-minimal 7.*", "ld_impl_linux-{arch}"]
_SELF_TEST_SECONDS = 240  # A host's first test also traces its kernel, and checks it against torch on each device.


def find_devices(with_opencl: bool = True, threads: int = 1, with_gpus: bool = True) -> list[DeviceInfo]:
    """Returns this host's devices, the CPU first, and sets the environment variables that their drivers need.

    Testing GPUs takes seconds, which a caller that needs none can save.
    """
    found = [merging.detect_cpu()]
    if with_gpus:
        found += torch_gpus.detect_gpus()
    if with_opencl:
        found += [detection for detection in _detect_opencl(threads) if with_gpus or detection.kind != "gpu"]
        found += merging.explain_missing_opencl(found)
    return merging.merge(found, merging.usable_cores())


def pocl_variables(threads: int) -> dict[str, str]:
    """A kernel launch costs 2 µs on PoCL's basic driver, and 50 µs on its threaded one."""
    return {"POCL_DEVICES": "basic" if threads == 1 else "basic pthread", "POCL_CPU_MAX_CU_COUNT": str(threads)}


def _detect_opencl(threads: int) -> list[Detection]:
    for name, value in pocl_variables(threads).items():
        os.environ.setdefault(name, value)
    found = []
    if not conda.installed(_POCL):
        if opencl_icd.has_added_drivers():
            opencl_icd.use_libraries(opencl_icd.libraries())
        found = _run_opencl_self_test()
        if any(detection.kind == "cpu" and not detection.problem for detection in found):
            return found
    try:
        _use_own_pocl()
    except conda.InstallFailed as failure:
        cause = next((cpu.problem for cpu in found if cpu.kind == "cpu"), "No OpenCL driver for the CPU was found.")
        problem = (
            f"{cause} PoCL could not be installed from conda-forge ({failure}). Restore the connection, "
            "set TRIGA_CONDA_CHANNEL to a mirror, or install your system's PoCL package."
        )
        accelerators = [detection for detection in found if detection.kind != "cpu"]
        return [*accelerators, _cpu_without_opencl(problem)]
    return _run_opencl_self_test()


def _use_own_pocl() -> None:
    if sys.platform != "linux":
        raise conda.InstallFailed("Triga installs it only on Linux")
    arch = os.uname().machine.replace("x86_64", "64")
    prefix = conda.install(_POCL, [package.format(arch=arch) for package in _POCL_PACKAGES], "an OpenCL driver (PoCL)")
    own_pocl = (prefix / "etc/OpenCL/vendors/pocl.icd").read_text().strip()
    others = [library for library in opencl_icd.libraries() if "pocl" not in library]  # Two PoCLs would clash.
    opencl_icd.use_libraries([own_pocl, *others])


def _run_opencl_self_test() -> list[Detection]:
    try:
        command = [sys.executable, "-P", "-m", opencl_self_test.__name__]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SELF_TEST_SECONDS)
        if result.returncode == 0:
            return merging.DETECTIONS.validate_json(result.stdout.splitlines()[-1])
        failure = f"crashed with status {result.returncode}: {result.stderr.strip()[-300:]}"
    except subprocess.TimeoutExpired:
        failure = f"gave no answer in {_SELF_TEST_SECONDS} s"
    problem = f"The test of the OpenCL drivers {failure}. Remove the faulty driver's file from /etc/OpenCL/vendors."
    return [_cpu_without_opencl(problem)]


def _cpu_without_opencl(problem: str) -> Detection:
    return merging.detect_cpu()._replace(backend="opencl", problem=problem)
