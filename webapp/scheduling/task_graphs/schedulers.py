"""Every scheduler of graphs, behind one interface."""

import time
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

import numpy as np
import safetensors.numpy

from triga.webapp.scheduling.task_graphs import list_scheduling, whale_search
from triga.webapp.scheduling.task_graphs.simulator import (
    DDQN_CHOICE,
    EARLIEST_FINISH,
    NO_DDQN,
    DdqnWeights,
    SimulationState,
    simulate,
)
from triga.webapp.scheduling.task_graphs.types import GraphPlan, TaskGraph

WHALES = 4
_ROUND_SECONDS, _ROUNDS = 0.02, 100


class SearchBudget(NamedTuple):
    """With a count of evaluations the clock plays no part, so a seed gives the same plan every time."""

    seconds: float = 5.0
    evaluations: int | None = None
    seed: int = 0


class GraphScheduler(Protocol):
    def __call__(self, problem: TaskGraph, budget: SearchBudget, /) -> GraphPlan: ...


@cache
def load_ddqn() -> DdqnWeights:
    """The double DQN's, as `make scheduler-weights` left it."""
    arrays = safetensors.numpy.load((files(__package__) / "ddqn.safetensors").read_bytes())
    return DdqnWeights(*(arrays[f"online.actor.{at}.{part}"].copy() for at in range(3) for part in ("weight", "bias")))


def worl(problem: TaskGraph, budget: SearchBudget, chooser: int = DDQN_CHOICE) -> GraphPlan:
    """It starts from HEFT's and PEFT's plans, and the best whale never moves on, so it is never worse than they."""
    weights, seeds = (
        load_ddqn() if chooser == DDQN_CHOICE else NO_DDQN,
        [list_scheduling.heft(problem), list_scheduling.peft(problem)],
    )
    seeds += [simulate(problem, plan.order, chooser, weights) for plan in seeds]
    return _search(problem, budget, seeds * (WHALES // 4), whale_search.swim, weights, chooser)


def random_search(problem: TaskGraph, budget: SearchBudget) -> GraphPlan:
    first = simulate(
        problem, list_scheduling.order_by_priority(problem, 0 * problem.ranks), np.isfinite(problem.costs).argmax(1)
    )
    return _search(problem, budget, [first], whale_search.drift, NO_DDQN, EARLIEST_FINISH)


def _search(
    problem: TaskGraph,
    budget: SearchBudget,
    seeds: list[GraphPlan],
    move: Callable[..., Any],
    weights: DdqnWeights,
    chooser: int,
) -> GraphPlan:
    rows = [np.array([getattr(plan, name) for plan in (*seeds, seeds[0])]) for name in ("order", "devices")]
    pod = whale_search.Pod(
        rows[0], rows[1], np.array([plan.makespan for plan in seeds]), np.zeros(len(seeds), np.int64)
    )
    advance = partial(move, problem, weights, SimulationState.allocate(problem), pod, chooser)
    advance(0.0, 0, 0)  # its first call compiles it, which is no part of the budget
    random, bound, most = np.random.default_rng(budget.seed), problem.lower_bound, budget.evaluations
    began, spent, count, done = time.perf_counter(), len(seeds), 4, 0.0
    while done < 1 and pod.makespans.min() > bound:
        count = count if most is None else max(0, min(most - spent, -(-most // _ROUNDS)))
        advance(done, count, int(random.integers(2**32)))
        spent, seconds = spent + count, time.perf_counter() - began
        done = seconds / budget.seconds if most is None else spent / most
        count = min(2 * count, 1 + int(spent * _ROUND_SECONDS / seconds))
    best = pod.makespans.argmin()
    return simulate(problem, pod.orders[best], pod.devices[best])._replace(evaluations=spent)


SCHEDULERS: dict[str, GraphScheduler] = {
    "heft": lambda problem, _: list_scheduling.heft(problem),
    "peft": lambda problem, _: list_scheduling.peft(problem),
    "worl": worl,
    "whales": partial(worl, chooser=EARLIEST_FINISH),
    "random": random_search,
}
