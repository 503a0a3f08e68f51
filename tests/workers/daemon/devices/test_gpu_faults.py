"""How Triga reports a missing OpenCL driver and a GPU that runs out of memory, with stand-ins for the card."""

import sys
from pathlib import Path

import pytest
import torch

from tests import harness
from triga.core import conda
from triga.core.protocol import DeviceInfo
from triga.workers.training import error_classification

# NVML shows a card, and Oclgrind's library plays NVIDIA's OpenCL driver.
DOCTOR = """
import sys
from triga.cli.local import doctor
from triga.workers.backends import opencl_icd
from triga.workers.daemon.devices import merging, nvidia
nvidia.cards = lambda: [nvidia.NvidiaCard("aa", "Card", 1, 0, 0, None)]
opencl_icd.NVIDIA_LIBRARY = sys.argv[1]
print(merging.explain_missing_opencl([merging.Detection("torch", "gpu", "Card", 1, "aa")])[0].problem)
doctor.redis_server.find, doctor._test_backend = str, lambda *_: ("", "")
doctor.run()
import pyopencl
print(opencl_icd.nvidia_driver_status(), sorted(platform.name for platform in pyopencl.get_platforms()))
"""


def doctor(library, folder):
    for installed in conda.cache_dir().glob("pocl*"):
        (folder / installed.name).symlink_to(installed)
    result = harness.triga(library, command=[sys.executable, "-c", DOCTOR], TRIGA_CACHE_DIR=str(folder))
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.long
def test_doctor_reports_a_missing_driver_and_adds_nothing(cpu, tmp_path):
    first, *_, last = doctor("libnothing.so.1", tmp_path)
    assert "is not installed" in first
    assert last.startswith("absent")


def test_doctor_mends_a_missing_icd_file(cpu, tmp_path):
    library = next(Path("/usr/lib").glob("**/liboclgrind-rt-icd.so"), None) or pytest.skip("Oclgrind is not installed")
    first, *_, last = doctor(library, tmp_path)
    assert "no ICD file names it" in first
    assert last.startswith("listed")
    assert "Oclgrind" in last
    assert "Portable" in last


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("clEnqueueNDRangeKernel failed: MEM_OBJECT_ALLOCATION_FAILURE"),
    ],
)
def test_running_out_of_a_gpus_memory_is_named(error):
    ended = error_classification.classify_error(
        error, DeviceInfo(key="gpu0", kind="gpu", name="Card", memory=16 * 10**9)
    )
    assert (ended["cause"], ended["reason"].startswith("Card ran out of memory. It has 16")) == ("gpu_memory", True)
    assert (
        error_classification.classify_error(error, DeviceInfo(key="cpu", kind="cpu", name="CPU", memory=1))["cause"]
        != "gpu_memory"
    )
