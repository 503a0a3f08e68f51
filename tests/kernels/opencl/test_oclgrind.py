"""A GPU's kernels under Oclgrind, which reports each race and each access out of bounds."""

import shutil
import subprocess
import sys

import pytest

from tests import harness
from tests.marks import long

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")


def run_under_oclgrind(scenario):
    python = [sys.executable, "-m", "tests.kernels.opencl.oclgrind_scenarios", scenario]
    command = ["oclgrind", "--data-races", "--num-threads", "1", *python]
    environment = harness.clean_environment(PYOPENCL_NO_CACHE="1")
    result = subprocess.run(command, capture_output=True, text=True, cwd=harness.ROOT, env=environment)
    assert (result.returncode, result.stdout) == (0, "ran on Oclgrind\n"), result.stderr[-3000:]
    return result.stderr


@pytest.mark.parametrize("scenario", ["batched_runs", "wide_networks", "images", long("recurrent_networks")])
def test_there_is_no_race_and_no_access_out_of_bounds(scenario):
    assert run_under_oclgrind(scenario)[:3000] == ""


def test_a_missing_barrier_would_be_found():
    assert "data race" in run_under_oclgrind("without_barriers")
