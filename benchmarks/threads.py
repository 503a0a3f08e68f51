"""What a second core gives one run of sac-zoo."""

import statistics

from benchmarks import common

ROUNDS = 3
STEPS = 5000  # every step after the first hundred is the same work
TARGET = 1.6


def run() -> bool:
    print(f"\nsac-zoo's first {STEPS:,} steps on one thread and on two, in turn; median (range) of {ROUNDS}")
    if len(common.cores()) < 2:
        return common.verdict(False, "not measured: it needs two cores")
    verdicts = []
    for title, native_env in (("Gymnasium", False), ("in the kernel", True)):
        spec = {**common.workload("sac-zoo"), "steps": STEPS, "native_env": native_env, "evaluation": {"every": 0}}
        pairs = [[common.train(spec, threads=threads) for threads in (1, 2)] for _ in range(ROUNDS)]
        assert {(one["threads"], two["threads"]) for one, two in pairs} == {(1, 2)}
        one, two = ([STEPS / run["train_seconds"] for run in runs] for runs in zip(*pairs, strict=True))
        ratios = [fast / slow for slow, fast in zip(one, two, strict=True)]
        rates = f"{title}: {common.spread(one, '.0f')} and {common.spread(two, '.0f')} steps/s"
        claim = f"{rates}, {common.spread(ratios, '.2f')} times; the target is {TARGET}"
        verdicts.append(common.verdict(statistics.median(ratios) >= TARGET, claim))
    return all(verdicts)
