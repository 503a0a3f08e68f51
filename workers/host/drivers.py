"""Finding an OpenCL driver that works: the system's, or else PoCL from conda-forge."""

import os
import subprocess
import sys

from triga.workers.host import conda, icd, survey
from triga.workers.protocol import Device

_POCL = "pocl-7"
# PoCL links each kernel with an `ld` beside it or on PATH. Without one it raises nothing, and computes nothing.
_POCL_PACKAGES = ["pocl-cpu 7.*", "pocl-cpu-minimal 7.*", "ld_impl_linux-{arch}"]
_SURVEY_SECONDS = 120


def find_devices(with_opencl: bool = True, threads: int = 1) -> list[Device]:
    """This host's devices, the CPU first. Sets the variables by which this process and its children reach them."""
    if not with_opencl:
        return survey.merge(survey.torch_sightings(), survey.usable_cores())
    for name, value in variables_for(threads).items():
        os.environ.setdefault(name, value)
    if not conda.installed(_POCL):
        if icd.has_additions():
            icd.use(icd.libraries())
        devices = _survey()
        if "opencl" in devices[0].addresses:
            return devices
    try:
        _use_own_pocl()
    except conda.InstallFailed as failure:
        broken = devices[0].problems.get("opencl", "No OpenCL driver for the CPU was found.")
        problem = (
            f"{broken} PoCL could not be installed from conda-forge ({failure}). Restore the connection, "
            "set TRIGA_CONDA_CHANNEL to a mirror, or install your system's PoCL package."
        )
        return _with_cpu_problem(devices, problem)
    return _survey()


def variables_for(threads: int) -> dict[str, str]:
    """A launch costs 2 µs on PoCL's first driver, and 50 on its threaded one."""
    return {"POCL_DEVICES": "basic" if threads == 1 else "basic pthread", "POCL_CPU_MAX_CU_COUNT": str(threads)}


def _use_own_pocl() -> None:
    if sys.platform != "linux":
        raise conda.InstallFailed("Triga installs it only on Linux")
    arch = os.uname().machine.replace("x86_64", "64")
    prefix = conda.install(_POCL, [package.format(arch=arch) for package in _POCL_PACKAGES], "an OpenCL driver (PoCL)")
    others = [library for library in icd.libraries() if "pocl" not in library]  # two PoCLs in a process would clash
    icd.use([(prefix / "etc/OpenCL/vendors/pocl.icd").read_text().strip(), *others])


def _survey() -> list[Device]:
    try:
        command = [sys.executable, "-P", "-m", survey.__name__]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SURVEY_SECONDS)
        if result.returncode == 0:
            return survey.DEVICES.validate_json(result.stdout.splitlines()[-1])
        problem = f"crashed with status {result.returncode}: {result.stderr.strip()[-300:]}"
    except subprocess.TimeoutExpired:
        problem = f"gave no answer in {_SURVEY_SECONDS} s"
    problem = f"The test of the OpenCL drivers {problem}. Remove the faulty driver's file from /etc/OpenCL/vendors."
    return _with_cpu_problem(find_devices(with_opencl=False), problem)


def _with_cpu_problem(devices: list[Device], problem: str) -> list[Device]:
    cpu, *others = devices
    return [cpu.model_copy(update={"problems": {**cpu.problems, "opencl": problem}}), *others]
