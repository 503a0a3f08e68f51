import contextlib

import pytest

from tests import harness
from tests.drills.drill_pool import DrillPool


@pytest.fixture(scope="module")
def _lab(cpu, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield DrillPool(tmp_path_factory.mktemp("lab"), stack)


@pytest.fixture
def lab(_lab):
    if _lab.far.process.poll() is not None:
        _lab.join()
    harness.wait_for(lambda: all(host["online"] for host in _lab.pool.hosts().values()))
    yield _lab
    for run in _lab.runs:
        _lab.pool.post(f"runs/{run}/stop")
