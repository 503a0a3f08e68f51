"""Simulates how many reprogrammings of FPGA boards the scheduler's bitstream affinity saves."""

from typing import NamedTuple

import numpy as np

from benchmarks import common
from tests.webapp.scheduling import factories
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.fair_share.simulator import simulate

SEEDS, RUNS, BOARDS = 10, 600, 3


class AffinityResult(NamedTuple):
    reprogrammings: float
    mean_wait: float
    longest_wait: float


def run() -> bool:
    print(f"\nSimulated: {RUNS} runs that need three bitstreams, on {BOARDS} boards, over {SEEDS} seeds")
    print("| Load | Affinity | Reprogrammings | Wait: mean | longest |")
    verdicts = []
    for load in (0.5, 0.8, 0.95):
        without_affinity = _mean_over_seeds(load, has_affinity=False)
        with_affinity = _mean_over_seeds(load, has_affinity=True)
        for label, result in (("no", without_affinity), ("yes", with_affinity)):
            waits = f"{result.mean_wait:,.0f} s | {result.longest_wait:,.0f} s"
            print(f"| {load:.0%} | {label} | {result.reprogrammings:.0f} | {waits} |")
        share = with_affinity.reprogrammings / without_affinity.reprogrammings
        verdicts.append(common.verdict(share <= 0.5, f"{share:.0%} as many; the bound is 50%"))
    return all(verdicts)


def _mean_over_seeds(load: float, has_affinity: bool) -> AffinityResult:
    results = []
    for seed in range(SEEDS):
        hosts, trace = factories.mix_for_boards(seed, RUNS, BOARDS, load, has_affinity)
        simulation = simulate(schedule_fair_share, hosts, factories.PROJECTS, trace)
        first_starts = {span.allocation.run: span.start for span in reversed(simulation.spans)}
        waits = [first_starts[task.job.run] - task.arrival for task in trace]
        results.append(AffinityResult(simulation.reprogrammings, float(np.mean(waits)), max(waits)))
    return AffinityResult(*np.mean(results, 0))
