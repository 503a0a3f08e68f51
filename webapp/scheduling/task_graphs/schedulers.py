"""The schedulers of task graphs, by name."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from triga.webapp.scheduling.task_graphs import simulator, whale_search
from triga.webapp.scheduling.task_graphs.list_scheduling import heft, order_by_priority, peft
from triga.webapp.scheduling.task_graphs.types import GraphPlan, TaskGraph

# A search runs in rounds, and checks its budget after each.
_ROUND_SECONDS = 0.02
_ROUNDS = 100  # for a budget of evaluations


class SearchBudget(NamedTuple):
    """With a count of evaluations the clock plays no part, so a seed gives the same plan every time."""

    seconds: float = 5.0
    evaluations: int | None = None
    seed: int = 0


@cache
def load_ddqn() -> simulator.DdqnWeights:
    """Loads the weights that `make scheduler-weights` trained."""
    arrays = safetensors.numpy.load((files(__package__) / "ddqn.safetensors").read_bytes())
    names = [f"online.actor.{layer}.{part}" for layer in range(3) for part in ("weight", "bias")]
    return simulator.DdqnWeights(*(arrays[name].copy() for name in names))


def worl(graph: TaskGraph, budget: SearchBudget, rule: int = simulator.DDQN_CHOICE) -> GraphPlan:
    """WORL-RTGS, with four whales. The best never leaves its plan, so the result is no worse than HEFT's or PEFT's."""
    initial_plans = [heft(graph), peft(graph)]
    initial_plans += [simulator.simulate(graph, plan.order, rule, _ddqn_for(rule)) for plan in initial_plans]
    return _search(graph, budget, initial_plans, whale_search.run_whale_search, rule)


def random_search(graph: TaskGraph, budget: SearchBudget) -> GraphPlan:
    order = order_by_priority(graph, np.zeros_like(graph.upward_ranks))
    initial_plan = simulator.simulate(graph, order, np.isfinite(graph.costs).argmax(1))
    return _search(graph, budget, [initial_plan], whale_search.run_random_search, simulator.EARLIEST_FINISH)


def _ddqn_for(rule: int) -> simulator.DdqnWeights:
    return load_ddqn() if rule == simulator.DDQN_CHOICE else simulator.NO_DDQN


def _search(
    graph: TaskGraph, budget: SearchBudget, initial_plans: list[GraphPlan], search: Callable[..., None], rule: int
) -> GraphPlan:
    population = whale_search.Population.from_plans(initial_plans)
    run_round = partial(search, graph, _ddqn_for(rule), simulator.SimulationState.allocate(graph), population, rule)
    run_round(0.0, 0, 0)  # The first call compiles the search, which does not count against the budget.
    random, lower_bound, limit = np.random.default_rng(budget.seed), graph.lower_bound, budget.evaluations
    start = time.perf_counter()
    evaluations, round_size, progress = len(initial_plans), 4, 0.0
    while progress < 1 and population.makespans.min() > lower_bound:
        if limit is not None:
            round_size = max(0, min(limit - evaluations, math.ceil(limit / _ROUNDS)))
        run_round(progress, round_size, int(random.integers(2**32)))
        evaluations += round_size
        seconds = time.perf_counter() - start
        progress = seconds / budget.seconds if limit is None else evaluations / limit
        round_size = min(2 * round_size, 1 + int(evaluations * _ROUND_SECONDS / seconds))
    best = population.makespans.argmin()
    plan = simulator.simulate(graph, population.orders[best], population.devices[best])
    return plan._replace(evaluations=evaluations)


SCHEDULERS: dict[str, Callable[[TaskGraph, SearchBudget], GraphPlan]] = {
    "heft": lambda graph, _: heft(graph),
    "peft": lambda graph, _: peft(graph),
    "worl": worl,
    "whales": partial(worl, rule=simulator.EARLIEST_FINISH),
    "random": random_search,
}
