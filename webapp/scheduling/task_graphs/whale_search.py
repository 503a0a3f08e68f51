"""The whale optimisation search of WORL-RTGS (Du et al., 2025), in which each whale holds a plan.

A whale moves by aiming for a plan at some finish time gap from a leader's. Plans that are further apart differ more in
finish time, so the gap sets how many of the leader's tasks are placed again. A rule places those: the double DQN, or
without it the earliest finish. Between such moves a whale keeps each mutation that makes its plan no worse.
"""

import math
from typing import NamedTuple

import numpy as np

from triga.webapp.scheduling.task_graphs.simulator import DdqnWeights, SimulationState, compiled, place_tasks
from triga.webapp.scheduling.task_graphs.types import GraphPlan, Indices, TaskGraph, Times

_MAX_REPLACED_SHARE = 0.3  # This share of the tasks is placed again for a gap of a whole makespan.
_PATIENCE = 8  # A whale moves after this many mutations for each task have gained nothing.


class Population(NamedTuple):
    """`orders` and `devices` have an extra last row, for the plan that is being tried."""

    orders: Indices  # [whale, position]
    devices: Indices  # [whale, task]
    makespans: Times  # [whale]
    failures: Indices  # [whale], the tries since its last gain

    @classmethod
    def from_plans(cls, plans: list[GraphPlan]) -> "Population":
        rows = [*plans, plans[0]]
        orders, devices = np.array([plan.order for plan in rows]), np.array([plan.devices for plan in rows])
        return cls(orders, devices, np.array([plan.makespan for plan in plans]), np.zeros(len(plans), np.int64))


@compiled
def run_whale_search(
    graph: TaskGraph,
    ddqn: DdqnWeights,
    state: SimulationState,
    population: Population,
    rule: int,
    progress: float,
    count: int,
    seed: int,
) -> None:
    """Evaluates `count` plans. `progress` is the share of the budget that is spent."""
    np.random.seed(seed)
    orders, devices, makespans, failures = population
    whales, tasks = len(makespans), orders.shape[1]
    trial = whales
    order, chosen = orders[trial], devices[trial]
    for _ in range(count):
        whale, best = _random_index(whales), int(np.argmin(makespans))
        moves = whale != best and failures[whale] > _PATIENCE * tasks
        leader, gap = _choose_leader_and_gap(makespans, whale, best, 2 * (1 - progress)) if moves else (whale, 0.0)
        _copy_plan(population, leader, trial)
        replaced = 1 + int(min(1.0, gap) * _MAX_REPLACED_SHARE * tasks)
        if moves:
            for _ in range(replaced):
                chosen[_random_index(tasks)] = rule
        for _ in range(1 + min(3, replaced // 2)):
            _mutate(graph, order, chosen, rule)
        makespan = place_tasks(graph, ddqn, state, order, chosen, tasks, np.inf if moves else makespans[whale])
        failures[whale] = 0 if moves or makespan < makespans[whale] else failures[whale] + 1
        if moves or makespan <= makespans[whale]:
            _copy_plan(population, trial, whale)
            makespans[whale] = makespan


@compiled
def run_random_search(
    graph: TaskGraph,
    ddqn: DdqnWeights,
    state: SimulationState,
    population: Population,
    rule: int,
    progress: float,
    count: int,
    seed: int,
) -> None:
    """The baseline evaluates `count` random plans, and keeps the best in the population's first row."""
    np.random.seed(seed)
    order, chosen = population.orders[-1], population.devices[-1]
    for _ in range(count):
        for task in range(len(order)):
            chosen[task] = _random_device(graph, task)
            _shift_task(graph, order, _random_index(len(order)))
        makespan = place_tasks(graph, ddqn, state, order, chosen, len(order), population.makespans[0])
        if makespan < population.makespans[0]:
            _copy_plan(population, len(population.makespans), 0)
            population.makespans[0] = makespan


@compiled
def _choose_leader_and_gap(makespans: Times, whale: int, best: int, amplitude: float) -> tuple[int, float]:
    """The gap is a share of the leader's makespan. The whale encircles the best, unless it spirals or explores."""
    leader = best
    step = amplitude * (2 * np.random.random() - 1)  # the whale algorithm's A
    leader_weight = 2 * np.random.random()  # its C
    if np.random.random() < 0.5:  # Spiral towards the best.
        turn = 2 * np.random.random() - 1
        step, leader_weight = math.exp(turn) * math.cos(2 * math.pi * turn), 1.0
    elif abs(step) >= 1:  # Explore around any whale.
        leader = _random_index(len(makespans))
    return leader, abs(step * (leader_weight * makespans[leader] - makespans[whale])) / (makespans[leader] + 1e-300)


@compiled
def _mutate(graph: TaskGraph, order: Indices, chosen: Indices, rule: int) -> None:
    """Reorders a task, swaps two tasks' devices, or moves a task. The rule may then place some later tasks again."""
    position, kind = _random_index(len(order)), np.random.random()
    task = order[position]
    if kind < 0.25:
        _shift_task(graph, order, position)
    elif kind < 0.5:
        other = _random_index(len(order))
        device, other_device = chosen[task], chosen[other]
        if min(device, other_device) >= 0 and graph.costs[task, other_device] + graph.costs[other, device] < np.inf:
            chosen[task], chosen[other] = other_device, device
    else:
        chosen[task] = device = _random_device(graph, task)
        for offsets, neighbours, _ in (graph.parents, graph.children):
            if np.random.random() < 0.25:  # These neighbours move with it.
                for edge in range(offsets[task], offsets[task + 1]):
                    chosen[neighbours[edge]] = device if graph.costs[neighbours[edge], device] < np.inf else rule
    if np.random.random() < 0.5:
        for _ in range(1 + _random_index(6)):
            later = order[position + _random_index(len(order) - position)]
            if later != task:
                chosen[later] = rule


@compiled
def _shift_task(graph: TaskGraph, order: Indices, position: int) -> None:
    """Moves a task towards a random position in the order, as far as its parents and children allow."""
    task, goal = order[position], _random_index(len(order))
    step = 1 if goal > position else -1
    offsets, neighbours, _ = graph.children if goal > position else graph.parents
    while position != goal:
        for edge in range(offsets[task], offsets[task + 1]):
            if neighbours[edge] == order[position + step]:
                return
        order[position], order[position + step] = order[position + step], task
        position += step


@compiled
def _random_device(graph: TaskGraph, task: int) -> int:
    while True:
        device: int = _random_index(len(graph.free_at))
        if graph.costs[task, device] < np.inf:
            return device


@compiled
def _random_index(size: int) -> int:
    return int(size * np.random.random())


@compiled
def _copy_plan(population: Population, source: int, target: int) -> None:
    orders, devices = population.orders, population.devices
    for index in range(orders.shape[1]):
        orders[target, index], devices[target, index] = orders[source, index], devices[source, index]
