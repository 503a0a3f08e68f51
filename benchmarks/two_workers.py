"""A pool of two workers with a delay between them, for the benchmarks of split runs."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import common
from tests import harness
from tests.drills.drill_pool import DrillPool

DELAY = 0.001  # The proxy adds this many seconds in each direction.
_ENV_MODULE = str(Path(__file__).parent / "envs/slow_steps.py")


@contextlib.contextmanager
def start() -> Iterator[DrillPool]:
    """The near worker has every core, and fills them from the first. The far one has the last core, behind a proxy."""
    flags = ("--env-module", _ENV_MODULE, "--cores", 1)
    near_flags = ("--cores", len(common.cores()))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workers = DrillPool(Path(folder), stack, flags, near_flags)
        workers.proxy.delay = DELAY
        yield workers


def train(workers: DrillPool, spec: dict[str, Any]) -> dict[str, Any]:
    return wait_until_finished(workers, workers.pool.launch(**spec))


def wait_until_finished(workers: DrillPool, run_id: int) -> dict[str, Any]:
    """Polls slowly, because the server answers on the cores that are being measured."""
    while True:
        run = workers.pool.get(f"runs/{run_id}")
        if run["status"] in harness.ENDED:
            assert run["status"] == "finished", run
            return run
        time.sleep(1)
