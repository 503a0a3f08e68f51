"""Checks that recurrent PPO, with RL Zoo's settings, solves the tasks whose velocities are hidden."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks import common

TARGET_RETURNS = {"cartpole-no-velocity": 500, "pendulum-no-velocity": -250}
SEEDS = range(1, 6)
EPISODES = 20


def run(jobs: int) -> bool:
    verdicts = []
    for name, target in TARGET_RETURNS.items():
        spec = common.workload(name) | {"evaluation": {"every": 0, "episodes": EPISODES}}
        with ThreadPoolExecutor(jobs) as executor:
            runs = executor.map(common.train, [spec | {"seeds": [seed]} for seed in SEEDS])
        returns = [run["eval_mean"] for run in runs]
        claim = f"{name} ends at {common.spread(returns, '.0f')} over {len(SEEDS)} seeds; the target is {target}"
        verdicts.append(common.verdict(statistics.median(returns) >= target, claim))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(0 if run(len(common.cores())) else 1)
