"""Compares prioritized sampling and updating with cpprb's, among a million entries.

Run as a script, it measures one library. For cpprb that is in the peers' environment, so Triga is imported late.
"""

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
    core = common.cores()[-1]
    triga_rounds, cpprb_rounds = [], []
    for _ in range(ROUNDS):
        triga_rounds.append(common.run_for_json([sys.executable, "-m", __name__, "triga"], None, core))
        cpprb_rounds.append(common.run_for_json([common.PEERS_PYTHON, "-P", __file__, "cpprb"], None, core))
    verdicts = []
    for index, batch in enumerate(BATCHES):
        triga_times = [1e6 * seconds[index] for seconds in triga_rounds]
        cpprb_times = [1e6 * seconds[index] for seconds in cpprb_rounds]
        ratios = common.ratios(cpprb_times, triga_times)
        claim = (
            f"batch {batch}: {common.spread(triga_times, '.1f')} µs, cpprb {common.spread(cpprb_times, '.1f')} µs, "
            f"{common.spread(ratios, '.1f')} times; the target is {TARGET}"
        )
        verdicts.append(common.verdict(statistics.median(ratios) >= TARGET, claim))
    return all(verdicts)


# A cycle samples slots and weights, fetches one stored number for each slot, and updates their priorities.
def _triga_cycle(errors: Any) -> Callable[[int, Any], None]:
    from benchmarks.training import peak
    from triga.workers.daemon.devices import discovery

    runtime = peak.open_runtime(discovery.find_devices()[0].addresses["opencl"])
    from triga.kernels.opencl.sum_tree import SumTree

    tree = SumTree(runtime, ENTRIES, ALPHA, EPSILON)
    stored = np.zeros((ENTRIES, 1), np.float32)
    tree.load((errors + EPSILON) ** ALPHA, 1)

    def cycle(call: int, td_errors: Any) -> None:
        slots, _ = tree.sample(1, call, len(td_errors), BETA)
        stored.take(slots, axis=0)
        tree.update(slots, td_errors)

    return cycle


def _cpprb_cycle(errors: Any) -> Callable[[int, Any], None]:
    from cpprb import PrioritizedReplayBuffer

    buffer = PrioritizedReplayBuffer(ENTRIES, {"stored": {}}, alpha=ALPHA, eps=EPSILON)
    buffer.add(stored=np.zeros(ENTRIES, np.float32), priorities=errors)

    def cycle(call: int, td_errors: Any) -> None:
        buffer.update_priorities(buffer.sample(len(td_errors), BETA)["indexes"], td_errors)

    return cycle


def _measure(library: str) -> None:
    random = np.random.default_rng(0)
    create_cycle = _triga_cycle if library == "triga" else _cpprb_cycle
    cycle = create_cycle(random.random(ENTRIES, np.float32))
    seconds = []
    for batch in BATCHES:
        errors = random.random((CALLS, batch), np.float32)
        cycle(0, errors[0])
        began = time.perf_counter()
        for call, td_errors in enumerate(errors):
            cycle(call, td_errors)
        seconds.append((time.perf_counter() - began) / CALLS)
    print(json.dumps(seconds))


if __name__ == "__main__":
    _measure(sys.argv[1])
