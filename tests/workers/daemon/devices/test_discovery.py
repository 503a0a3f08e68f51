import os
import subprocess
import sys

import pytest

from tests import harness
from triga.workers.daemon.devices import merging, opencl_self_test
from triga.workers.daemon.devices.merging import Detection

SPEC = harness.ROOT / "benchmarks/workloads/dqn-small.yaml"


def test_one_physical_device_is_listed_once():
    """The host has a CPU under two OpenCL drivers, two identical cards, and a third that only OpenCL sees."""
    cpu, first, second, third = merging.merge(
        [
            Detection("torch", "cpu", "CPU", 8, address="cpu"),
            Detection("torch", "gpu", "Card", 4, "aa", "cuda:0"),
            Detection("torch", "gpu", "Card", 4, "bb", problem="No CUDA."),
            Detection("opencl", "cpu", "broken", 8, address="Broken#0", problem="Wrong values."),
            Detection("opencl", "cpu", "pocl", 8, address="PoCL#0"),
            Detection("opencl", "gpu", "Card", 4, "bb", "NVIDIA#0"),
            Detection("opencl", "gpu", "Card", 4, "aa", "NVIDIA#1"),
            Detection("opencl", "gpu", "Other", 2, address="Other#0"),
        ],
        cores=6,
    )
    assert (cpu.name, cpu.cores, cpu.addresses, cpu.problems) == ("CPU", 6, {"torch": "cpu", "opencl": "PoCL#0"}, {})
    assert (first.key, first.addresses) == ("gpu0", {"torch": "cuda:0", "opencl": "NVIDIA#1"})
    assert (second.key, second.addresses, second.problems) == ("gpu1", {"opencl": "NVIDIA#0"}, {"torch": "No CUDA."})
    assert (third.key, third.addresses) == ("gpu2", {"opencl": "Other#0"})


def test_a_driver_that_computes_wrong_values_fails_its_self_test(cpu):
    command = [sys.executable, "-P", "-m", opencl_self_test.__name__]
    variables = {**os.environ, "POCL_EXTRA_BUILD_FLAGS": "-DACTIVATION=TANH"}
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert "wrong values" in merging.DETECTIONS.validate_json(result.stdout.splitlines()[-1])[0].problem


@pytest.mark.long
def test_the_kernel_works_on_a_machine_without_a_linker(cpu, tmp_path):
    result = harness.triga("doctor", PATH=str(tmp_path), POCL_CACHE_DIR=str(tmp_path), OCL_ICD_VENDORS=str(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "opencl  ok" in result.stdout
    assert "torch   ok" in result.stdout


@pytest.mark.long
def test_where_no_driver_can_be_had_it_says_so_and_trains_on_torch(tmp_path):
    nowhere = {
        "TRIGA_CACHE_DIR": str(tmp_path),
        "OCL_ICD_VENDORS": str(tmp_path),
        "TRIGA_CONDA_CHANNEL": tmp_path.as_uri(),
    }
    result = harness.triga("train", SPEC, "--set", "steps=50", "--json", cwd=tmp_path, **nowhere)
    (run,) = harness.last_json(result)["runs"]
    assert (run["status"], run["backend"]) == ("finished", "torch")
    assert "PoCL could not be installed" in run["backend_reason"]
    assert "PoCL could not be installed" in result.stderr

    doctor = harness.triga("doctor", **nowhere)
    assert doctor.returncode == 1
    assert "TRIGA_CONDA_CHANNEL" in doctor.stdout
