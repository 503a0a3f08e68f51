"""Prioritized sampling and updating at a million entries, beside cpprb. Also run as a script, once for each side."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

ENTRIES, ALPHA, BETA, EPSILON = 1_000_000, 0.6, 0.4, 1e-6
BATCHES = (32, 256, 1024)
ROUNDS, CALLS, TARGET = 5, 3000, 2


def run() -> bool:
    from benchmarks import common

    print(f"\nOne sample and one update of priorities among {ENTRIES:,}, from Python; median (range) of {ROUNDS}")
    commands = [[sys.executable, "-m", __name__, "triga"], [common.PEERS_PYTHON, "-P", __file__, "cpprb"]]
    rounds = [[common.last_line_of(command, None, common.cores()[-1]) for command in commands] for _ in range(ROUNDS)]
    verdicts = []
    for index, batch in enumerate(BATCHES):
        ours, theirs = ([each[index] * 1e6 for each in side] for side in zip(*rounds, strict=True))
        ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
        claim = f"batch {batch}: {common.spread(ours, '.1f')} µs, cpprb {common.spread(theirs, '.1f')} µs"
        claim += f", {common.spread(ratios, '.1f')} times; the target is {TARGET}"
        verdicts.append(common.verdict(statistics.median(ratios) >= TARGET, claim))
    return all(verdicts)


# Each side draws slots and weights, fetches one stored number for each slot, and updates their priorities.
def _triga(errors: Any) -> Callable[[int, Any], None]:
    from benchmarks import peak
    from triga.workers.daemon.devices import discovery

    runtime = peak.runtime_at(discovery.find_devices()[0].addresses["opencl"])
    from triga.kernels.opencl.sum_tree import SumTree

    tree, stored = SumTree(runtime, ENTRIES, ALPHA, EPSILON), np.zeros((ENTRIES, 1), np.float32)
    tree.load((errors + EPSILON) ** ALPHA, 1)

    def cycle(call: int, fresh: Any) -> None:
        slots, _ = tree.sample(1, call, len(fresh), BETA)
        stored.take(slots, axis=0)
        tree.update(slots, fresh)

    return cycle


def _cpprb(errors: Any) -> Callable[[int, Any], None]:
    from cpprb import PrioritizedReplayBuffer

    buffer = PrioritizedReplayBuffer(ENTRIES, {"stored": {}}, alpha=ALPHA, eps=EPSILON)
    buffer.add(stored=np.zeros(ENTRIES, np.float32), priorities=errors)

    def cycle(call: int, fresh: Any) -> None:
        buffer.update_priorities(buffer.sample(len(fresh), BETA)["indexes"], fresh)

    return cycle


def _measure(side: str) -> None:
    random = np.random.default_rng(0)
    cycle = {"triga": _triga, "cpprb": _cpprb}[side](random.random(ENTRIES, np.float32))
    seconds = []
    for batch in BATCHES:
        errors = random.random((CALLS, batch), np.float32)
        cycle(0, errors[0])
        began = time.perf_counter()
        for call, fresh in enumerate(errors):
            cycle(call, fresh)
        seconds.append((time.perf_counter() - began) / CALLS)
    print(json.dumps(seconds))


if __name__ == "__main__":
    _measure(sys.argv[1])
