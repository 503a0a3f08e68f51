"""What checkpoints cost a fused SAC run whose replay is full, at 200 MB and at ten times that."""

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
ROW_BYTES = 40  # of Pendulum
CHECKPOINTS = 5  # while it learns
TARGET = 0.03
NOISE = 0.001  # a difference of two shares that counts as none


class Saving(NamedTuple):
    step: int
    trained: float  # the run's seconds of training so far
    seconds: float
    processor_seconds: float
    written: int  # the bytes of its new files


def run() -> bool:
    print(f"\nsac-small in the kernel, with a full replay: the cost of {CHECKPOINTS} checkpoints, one every 30 s")
    command = [sys.executable, "-m", "benchmarks.checkpoints"]
    shares, verdicts = [], []
    for megabytes in MEGABYTES:
        answer = common.last_line_of(command, megabytes, common.cores()[0])
        savings = [Saving(*each) for each in answer["savings"]]
        filling, learning = savings[:-CHECKPOINTS], savings[-CHECKPOINTS:]
        trained = learning[-1].trained - filling[-1].trained
        shares.append(sum(each.seconds for each in learning) / trained)
        print(
            f"  {megabytes:,} MB: filling it by random play and the first updates took {filling[-1].trained:.0f} s, "
            f"and the checkpoints meanwhile {sum(each.seconds for each in filling):.2f} s. "
            f"With those, the whole run's share is {sum(each.seconds for each in savings) / savings[-1].trained:.2%}. "
            f"The process peaked at {answer['peak'] / 1e6 - megabytes:.0f} MB beyond the replay."
        )
        claim = (
            f"{shares[-1]:.2%} of the training time, and the target is under {TARGET:.0%}. Each took "
            f"{common.spread([1000 * each.seconds for each in learning], '.0f')} ms, "
            f"{1000 * statistics.median(each.processor_seconds for each in learning):.0f} of them on the processor, "
            f"and wrote {common.spread([each.written / 1e6 for each in learning], '.1f')} MB"
        )
        verdicts.append(common.verdict(shares[-1] < TARGET, claim))
    claim = f"the share goes from {shares[0]:.2%} to {shares[1]:.2%}, and may rise by {100 * NOISE:g} points of noise"
    return all([*verdicts, common.verdict(shares[1] <= shares[0] + NOISE, claim)])


def _measure(megabytes: int) -> dict[str, Any]:
    capacity = megabytes * 10**6 // ROW_BYTES
    document = common.workload("sac-small") | {"steps": 10**9, "backend": "opencl", "native_env": True}
    document |= {"evaluation": {"every": 0}, "log_every": 100_000}
    document["hyperparameters"] |= {"buffer_size": capacity, "learning_starts": capacity}
    savings: list[Saving] = []
    save, stop = Checkpointer.save_checkpoint, StopRequest()

    def timed(archive: Checkpointer, progress: Progress) -> None:
        if stop.requested:
            return
        before = set(folder.iterdir())
        began, began_on_processor = time.perf_counter(), time.process_time()
        save(archive, progress)
        seconds = time.perf_counter() - began, time.process_time() - began_on_processor
        written = sum(path.stat().st_size for path in set(folder.iterdir()) - before)
        savings.append(Saving(progress.step, progress.seconds, *seconds, written))
        # The first checkpoint after the replay is full still has rows of the random play.
        stop.requested = sum(each.step > capacity for each in savings) > CHECKPOINTS

    # /tmp may be in memory, and /var/tmp is on a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, mock.patch.object(Checkpointer, "save_checkpoint", timed):
        folder = Path(name)
        job = Job(spec=parse_spec(document), seed=1, device=discovery.find_devices()[0], folder=folder)
        ended = run_job(job, lambda event: None, stop)
    assert ended.state == "stopped", ended
    return {"savings": savings, "peak": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


if __name__ == "__main__":
    print(json.dumps(_measure(json.load(sys.stdin))))
