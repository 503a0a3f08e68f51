import contextlib

import pytest

from tests import harness
from tests.drills.drill_pool import DrillPool


@pytest.fixture(scope="module")
def _shared_drill(cpu, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield DrillPool(tmp_path_factory.mktemp("drill"), stack)


@pytest.fixture
def drill(_shared_drill):
    if _shared_drill.far.process.poll() is not None:
        _shared_drill.join()
    harness.wait_for(lambda: all(host["online"] for host in _shared_drill.pool.hosts().values()))
    yield _shared_drill
    for run in _shared_drill.runs:
        _shared_drill.pool.post(f"runs/{run}/stop")
