"""Measures what one run of sac-zoo gains from a second thread."""

import statistics

from benchmarks import common

ROUNDS = 3
STEPS = 5000  # Every step after the first hundred is the same work.
TARGET = 1.6


def run() -> bool:
    print(f"\nsac-zoo's first {STEPS:,} steps on one thread and on two, in turn; median (range) of {ROUNDS}")
    if len(common.cores()) < 2:
        return common.verdict(False, "not measured: it needs two cores")
    verdicts = []
    for title, native_env in (("Gymnasium", False), ("in the kernel", True)):
        spec = {**common.workload("sac-zoo"), "steps": STEPS, "native_env": native_env, "evaluation": {"every": 0}}
        rates: dict[int, list[float]] = {1: [], 2: []}
        for _ in range(ROUNDS):
            for threads in rates:
                run = common.train(spec, threads=threads)
                assert run["threads"] == threads
                rates[threads].append(STEPS / run["train_seconds"])
        ratios = common.ratios(rates[2], rates[1])
        claim = (
            f"{title}: {common.spread(rates[1], '.0f')} and {common.spread(rates[2], '.0f')} steps/s, "
            f"{common.spread(ratios, '.2f')} times; the target is {TARGET}"
        )
        verdicts.append(common.verdict(statistics.median(ratios) >= TARGET, claim))
    return all(verdicts)
