"""Measures what a split run gains from a second core, and from many actors."""

import statistics

from benchmarks import common, two_workers

ROUNDS = 3
TWO_CORE_STEPS = 300_000
MANY_ACTORS = 16
STEPS_PER_ACTOR = 2000


def run_two_cores() -> bool:
    print(f"\nDQN on Gymnasium's CartPole: fused on one core and split on two, in turn; median (range) of {ROUNDS}")
    if len(common.cores()) < 2:
        return common.verdict(False, "not measured: it needs two cores")
    spec = {**common.workload("dqn-small"), "steps": TWO_CORE_STEPS, "native_env": False, "evaluation": {"every": 0}}
    fused_rates, split_rates = [], []
    for _ in range(ROUNDS):
        fused = common.train(spec, common.cores()[0])
        split = common.train({**spec, "placement": {"actor": {"count": 1}}})
        assert fused["updates"] == split["updates"]
        fused_rates.append(common.steps_per_second(fused))
        split_rates.append(common.steps_per_second(split))
    ratios = common.ratios(split_rates, fused_rates)
    waits = ", ".join(f"the {role['name']} waits {role['waiting']:.0%}" for role in split["roles"])
    claim = (
        f"{common.spread(fused_rates, ',.0f')} and {common.spread(split_rates, ',.0f')} steps/s, "
        f"{common.spread(ratios, '.2f')} times ({waits}); the target is 1.6"
    )
    return common.verdict(statistics.median(ratios) >= 1.6, claim)


def run_many_actors() -> bool:
    delay = 1000 * two_workers.DELAY
    print(f"\nDQN on an environment that waits 5 ms, with its actors on another worker, {delay:g} ms away")
    spec = {"env": "SlowCartPole-v1", "env_kwargs": {"waits": 0.005}, "evaluation": {"every": 0, "episodes": 1}}
    rates: dict[int, list[float]] = {1: [], MANY_ACTORS: []}
    with two_workers.start() as workers:
        for _ in range(ROUNDS):
            for count in rates:
                actors = {"device": f"{workers.far.host}/cpu", "count": count}
                placement = {"learner": f"{workers.near_host}/cpu", "actor": actors}
                run = two_workers.train(workers, {**spec, "steps": STEPS_PER_ACTOR * count, "placement": placement})
                rates[count].append(common.steps_per_second(run))
    ratios = common.ratios(rates[MANY_ACTORS], rates[1])
    claim = (
        f"one gives {common.spread(rates[1], ',.0f')} steps/s and {MANY_ACTORS} give "
        f"{common.spread(rates[MANY_ACTORS], ',.0f')}, {common.spread(ratios, '.1f')} times; the target is 13"
    )
    return common.verdict(statistics.median(ratios) >= 13, claim)
