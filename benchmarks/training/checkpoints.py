"""Measures what checkpoints cost a fused SAC run with a full replay, of 200 MB and of ten times that."""

import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks import common
from triga.core.protocol import Job
from triga.core.spec import parse_spec
from triga.workers.daemon.devices import discovery
from triga.workers.training.checkpointer import Checkpointer
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import Progress, StopRequest

MEGABYTES = (200, 2000)
TRANSITION_BYTES = 40  # A transition of Pendulum has this size.
CHECKPOINTS = 5  # This many are timed while the run learns.
TARGET = 0.03
NOISE = 0.001  # Two shares that differ by less than this count as equal.


class CheckpointCost(NamedTuple):
    step: int
    train_seconds: float  # The run had trained for this long before it.
    seconds: float
    processor_seconds: float
    bytes_written: int


def run() -> bool:
    print(f"\nsac-small in the kernel, with a full replay: the cost of {CHECKPOINTS} checkpoints, one every 30 s")
    shares, verdicts = [], []
    for megabytes in MEGABYTES:
        result = common.run_for_json([sys.executable, "-m", __name__], megabytes, common.cores()[0])
        costs = [CheckpointCost(*fields) for fields in result["costs"]]
        filling, learning = costs[:-CHECKPOINTS], costs[-CHECKPOINTS:]
        share = _total_seconds(learning) / (learning[-1].train_seconds - filling[-1].train_seconds)
        shares.append(share)
        print(
            f"  {megabytes:,} MB: filling it by random play and the first updates took "
            f"{filling[-1].train_seconds:.0f} s, and the checkpoints meanwhile {_total_seconds(filling):.2f} s. "
            f"With those, the whole run's share is {_total_seconds(costs) / costs[-1].train_seconds:.2%}. "
            f"The process peaked at {result['peak_bytes'] / 1e6 - megabytes:.0f} MB beyond the replay."
        )
        claim = (
            f"{share:.2%} of the training time, and the target is under {TARGET:.0%}. Each took "
            f"{common.spread([1000 * cost.seconds for cost in learning], '.0f')} ms, "
            f"{1000 * statistics.median(cost.processor_seconds for cost in learning):.0f} of them on the processor, "
            f"and wrote {common.spread([cost.bytes_written / 1e6 for cost in learning], '.1f')} MB"
        )
        verdicts.append(common.verdict(share < TARGET, claim))
    claim = f"the share goes from {shares[0]:.2%} to {shares[1]:.2%}, and may rise by {100 * NOISE:g} points of noise"
    verdicts.append(common.verdict(shares[1] <= shares[0] + NOISE, claim))
    return all(verdicts)


def _total_seconds(costs: list[CheckpointCost]) -> float:
    return sum(cost.seconds for cost in costs)


def _measure(megabytes: int) -> dict[str, Any]:
    capacity = megabytes * 10**6 // TRANSITION_BYTES
    document = common.workload("sac-small") | {"steps": 10**9, "backend": "opencl", "native_env": True}
    document |= {"evaluation": {"every": 0}, "log_every": 100_000}
    document["hyperparameters"] |= {"buffer_size": capacity, "learning_starts": capacity}
    costs: list[CheckpointCost] = []
    save_checkpoint = Checkpointer.save_checkpoint
    stop = StopRequest()

    def timed_save(checkpointer: Checkpointer, progress: Progress) -> None:
        if stop.requested:
            return
        old_files = set(folder.iterdir())
        began, began_on_processor = time.perf_counter(), time.process_time()
        save_checkpoint(checkpointer, progress)
        seconds = time.perf_counter() - began
        processor_seconds = time.process_time() - began_on_processor
        bytes_written = sum(path.stat().st_size for path in set(folder.iterdir()) - old_files)
        costs.append(CheckpointCost(progress.step, progress.seconds, seconds, processor_seconds, bytes_written))
        # One more is needed, since the first after the replay fills still has transitions of the random play.
        after_filling = [cost for cost in costs if cost.step > capacity]
        stop.requested = len(after_filling) > CHECKPOINTS

    # /tmp may be in memory, and /var/tmp is on a disk.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as name,
        mock.patch.object(Checkpointer, "save_checkpoint", timed_save),
    ):
        folder = Path(name)
        job = Job(spec=parse_spec(document), seed=1, device=discovery.find_devices()[0], folder=folder)
        ended = run_job(job, lambda event: None, stop)
    assert ended.state == "stopped", ended
    return {"costs": costs, "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


if __name__ == "__main__":
    print(json.dumps(_measure(json.load(sys.stdin))))
