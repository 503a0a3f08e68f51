"""Checks that dqn-zoo solves CartPole on both back ends."""

import statistics
from concurrent.futures import ThreadPoolExecutor

from benchmarks import common

SEEDS = range(1, 11)


def run() -> bool:
    print("\ndqn-zoo: each seed's best evaluation, of 10 episodes every 2,500 steps")
    verdicts = [_solves(backend) for backend in ("opencl", "torch")]
    return all(verdicts)


def _solves(backend: str) -> bool:
    spec = {**common.workload("dqn-zoo"), "backend": backend, "evaluation": {"every": 2500, "episodes": 10}}
    with ThreadPoolExecutor(len(common.cores())) as executor:
        runs = list(executor.map(common.train, ({**spec, "seeds": [seed]} for seed in SEEDS)))
    best = [max(run["evaluations"]) for run in runs]
    print(f"  {backend:<7} best  {_format_returns(best)}")
    print(f"  {'':<7} final {_format_returns([run['eval_mean'] for run in runs])}")
    return common.verdict(statistics.median(best) == 500, f"the median best is 500 on {backend}")


def _format_returns(returns: list[float]) -> str:
    columns = " ".join(f"{value:5.0f}" for value in returns)
    return f"{columns}   median {statistics.median(returns):.0f}"
