"""Does dqn-zoo solve CartPole, on both back ends?"""

import statistics
from concurrent.futures import ThreadPoolExecutor

from benchmarks import common

SEEDS = range(1, 11)


def run() -> bool:
    print("\ndqn-zoo: each seed's best evaluation, of 10 episodes every 2,500 steps")
    results = [_solves(backend) for backend in ("opencl", "torch")]
    return all(results)


def _solves(backend: str) -> bool:
    spec = {**common.workload("dqn-zoo"), "backend": backend, "evaluation": {"every": 2500, "episodes": 10}}
    with ThreadPoolExecutor(len(common.cores())) as pool:
        runs = list(pool.map(common.train, ({**spec, "seeds": [seed]} for seed in SEEDS)))
    best = [max(run["evaluations"]) for run in runs]
    print(f"  {backend:<7} best  {' '.join(f'{value:5.0f}' for value in best)}   median {statistics.median(best):.0f}")
    final = [run["eval_mean"] for run in runs]
    print(f"  {'':<7} final {' '.join(f'{value:5.0f}' for value in final)}   median {statistics.median(final):.0f}")
    return common.verdict(statistics.median(best) == 500, f"the median best is 500 on {backend}")
