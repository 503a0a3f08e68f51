"""Finding this host's devices, and an OpenCL driver that works: the system's, or else PoCL from conda-forge."""

import os
import subprocess
import sys

from triga.core.protocol import DeviceInfo
from triga.workers.daemon import conda
from triga.workers.daemon.devices import detections, opencl_icd, torch_gpus

_POCL = "pocl-7"
# PoCL links each kernel with an `ld` beside it or on PATH. Without one it raises nothing, and computes nothing.
_POCL_PACKAGES = ["pocl-cpu 7.*", "pocl-cpu-minimal 7.*", "ld_impl_linux-{arch}"]
_SURVEY_SECONDS = 120


def find_devices(with_opencl: bool = True, threads: int = 1, with_gpus: bool = True) -> list[DeviceInfo]:
    """This host's devices, the CPU first. Sets the variables by which this process and its children reach them.

    Testing GPUs takes seconds, which a caller that needs none can save.
    """
    sightings = [detections.detect_cpu()]
    if with_gpus:
        sightings += torch_gpus.sightings()
    if with_opencl:
        sightings += [seen for seen in _opencl_sightings(threads) if with_gpus or seen.kind != "gpu"]
        sightings += detections.explain_missing_opencl(sightings)
    return detections.merge(sightings, detections.usable_cores())


def _opencl_sightings(threads: int) -> list[detections.Detection]:
    for name, value in pocl_variables(threads).items():
        os.environ.setdefault(name, value)
    found = []
    if not conda.installed(_POCL):
        if opencl_icd.has_additions():
            opencl_icd.use_libraries(opencl_icd.libraries())
        found = _survey()
        if any(seen.kind == "cpu" and not seen.problem for seen in found):
            return found
    try:
        _use_own_pocl()
    except conda.InstallFailed as failure:
        broken = next((seen.problem for seen in found if seen.kind == "cpu"), "No OpenCL driver for the CPU was found.")
        problem = (
            f"{broken} PoCL could not be installed from conda-forge ({failure}). Restore the connection, "
            "set TRIGA_CONDA_CHANNEL to a mirror, or install your system's PoCL package."
        )
        return [*(seen for seen in found if seen.kind != "cpu"), _cpu_problem(problem)]
    return _survey()


def pocl_variables(threads: int) -> dict[str, str]:
    """A launch costs 2 µs on PoCL's first driver, and 50 on its threaded one."""
    return {"POCL_DEVICES": "basic" if threads == 1 else "basic pthread", "POCL_CPU_MAX_CU_COUNT": str(threads)}


def _use_own_pocl() -> None:
    if sys.platform != "linux":
        raise conda.InstallFailed("Triga installs it only on Linux")
    arch = os.uname().machine.replace("x86_64", "64")
    prefix = conda.install(_POCL, [package.format(arch=arch) for package in _POCL_PACKAGES], "an OpenCL driver (PoCL)")
    others = [
        library for library in opencl_icd.libraries() if "pocl" not in library
    ]  # two PoCLs in a process would clash
    opencl_icd.use_libraries([(prefix / "etc/OpenCL/vendors/pocl.icd").read_text().strip(), *others])


def _survey() -> list[detections.Detection]:
    try:
        command = [sys.executable, "-P", "-m", detections.__name__]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SURVEY_SECONDS)
        if result.returncode == 0:
            return detections.DETECTIONS.validate_json(result.stdout.splitlines()[-1])
        problem = f"crashed with status {result.returncode}: {result.stderr.strip()[-300:]}"
    except subprocess.TimeoutExpired:
        problem = f"gave no answer in {_SURVEY_SECONDS} s"
    problem = f"The test of the OpenCL drivers {problem}. Remove the faulty driver's file from /etc/OpenCL/vendors."
    return [_cpu_problem(problem)]


def _cpu_problem(problem: str) -> detections.Detection:
    return detections.detect_cpu()._replace(backend="opencl", problem=problem)
