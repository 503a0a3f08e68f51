"""WORL-RTGS's search (Du et al., 2025). Whales move in finish times, and a chooser turns a gap back into a plan.

A whale wishes for a plan at some finish time gap from a leader's. Plans that are further apart differ more in finish
time, so the gap says how many of the leader's tasks are opened again. The chooser places those: the double DQN, or
without it the earliest finish. Between such moves a whale keeps each small change that makes its plan no worse.
"""

import math
from typing import NamedTuple

import numpy as np

from triga.webapp.scheduling.task_graphs.simulator import DdqnWeights, SimulationState, compiled, place_tasks
from triga.webapp.scheduling.task_graphs.types import Numbers, TaskGraph, Times

_SHARE_FOR_A_GAP = 0.3  # of the tasks, that is opened for a gap of a whole makespan
_PATIENCE = 8  # changes for each task that gain nothing, before a whale moves on


class Pod(NamedTuple):
    """`orders` and `devices` have one more row, for the plan that is being tried."""

    orders: Numbers  # [whale, place]
    devices: Numbers  # [whale, task]
    makespans: Times
    idle: Numbers  # tries since its last gain


@compiled
def swim(
    problem: TaskGraph,
    network: DdqnWeights,
    desk: SimulationState,
    pod: Pod,
    chooser: int,
    done: float,
    count: int,
    seed: int,
) -> None:
    """Evaluates `count` plans. `done` is the share of the budget that is spent."""
    np.random.seed(seed)
    orders, devices, makespans, idle = pod
    trial, tasks = len(makespans), orders.shape[1]
    order, chosen = orders[trial], devices[trial]
    for _ in range(count):
        whale, best = _below(trial), int(np.argmin(makespans))
        moves_on = whale != best and idle[whale] > _PATIENCE * tasks
        leader, gap = _wish(makespans, whale, best, 2 * (1 - done)) if moves_on else (whale, 0.0)
        _copy(pod, leader, trial)
        opened = 1 + int(min(1.0, gap) * _SHARE_FOR_A_GAP * tasks)
        for _ in range(opened if moves_on else 0):
            chosen[_below(tasks)] = chooser
        for _ in range(1 + min(3, opened // 2)):
            _change(problem, order, chosen, chooser)
        makespan = place_tasks(problem, network, desk, order, chosen, tasks, np.inf if moves_on else makespans[whale])
        idle[whale] = 0 if moves_on or makespan < makespans[whale] else idle[whale] + 1
        if moves_on or makespan <= makespans[whale]:
            _copy(pod, trial, whale)
            makespans[whale] = makespan


@compiled
def drift(
    problem: TaskGraph,
    network: DdqnWeights,
    desk: SimulationState,
    pod: Pod,
    chooser: int,
    done: float,
    count: int,
    seed: int,
) -> None:
    """The baseline: plans drawn at random, of which the first whale keeps the best."""
    np.random.seed(seed)
    order, chosen = pod.orders[-1], pod.devices[-1]
    for _ in range(count):
        for task in range(len(order)):
            chosen[task] = _any_device(problem, task)
            _shift(problem, order, _below(len(order)))
        makespan = place_tasks(problem, network, desk, order, chosen, len(order), pod.makespans[0])
        if makespan < pod.makespans[0]:
            _copy(pod, len(pod.makespans), 0)
            pod.makespans[0] = makespan


@compiled
def _wish(makespans: Times, whale: int, best: int, a: float) -> tuple[int, float]:
    """A leader, and a gap from it as a share of its makespan: by spiralling, exploring or encircling."""
    leader, stride, emphasis = best, a * (2 * np.random.random() - 1), 2 * np.random.random()  # A and C
    if np.random.random() < 0.5:
        turn = 2 * np.random.random() - 1
        stride, emphasis = math.exp(turn) * math.cos(2 * math.pi * turn), 1.0
    elif abs(stride) >= 1:
        leader = _below(len(makespans))
    return leader, abs(stride * (emphasis * makespans[leader] - makespans[whale])) / (makespans[leader] + 1e-300)


@compiled
def _change(problem: TaskGraph, order: Numbers, chosen: Numbers, chooser: int) -> None:
    """One task, or one with its neighbours, goes elsewhere. The chooser may then place some of those after it."""
    place, kind = _below(len(order)), np.random.random()
    task = order[place]
    if kind < 0.25:
        _shift(problem, order, place)
    elif kind < 0.5:
        other = _below(len(order))
        here, there = chosen[task], chosen[other]
        if min(here, there) >= 0 and problem.costs[task, there] + problem.costs[other, here] < np.inf:
            chosen[task], chosen[other] = there, here
    else:
        chosen[task] = device = _any_device(problem, task)
        for firsts, others, _ in (problem.parents, problem.children):
            for edge in range(firsts[task], firsts[task + 1] if np.random.random() < 0.25 else 0):
                chosen[others[edge]] = device if problem.costs[others[edge], device] < np.inf else chooser
    if np.random.random() < 0.5:
        for _ in range(1 + _below(6)):
            later = order[place + _below(len(order) - place)]
            if later != task:
                chosen[later] = chooser


@compiled
def _shift(problem: TaskGraph, order: Numbers, place: int) -> None:
    """Towards a place at random, as far as its parents and children allow."""
    task, goal = order[place], _below(len(order))
    step = 1 if goal > place else -1
    firsts, others, _ = problem.children if goal > place else problem.parents
    while place != goal:
        for edge in range(firsts[task], firsts[task + 1]):
            if others[edge] == order[place + step]:
                return
        order[place], order[place + step] = order[place + step], task
        place += step


@compiled
def _any_device(problem: TaskGraph, task: int) -> int:
    while True:
        device: int = _below(len(problem.free_at))
        if problem.costs[task, device] < np.inf:
            return device


@compiled
def _below(limit: int) -> int:
    return int(limit * np.random.random())


@compiled
def _copy(pod: Pod, source: int, target: int) -> None:
    orders, devices = pod.orders, pod.devices
    for at in range(orders.shape[1]):
        orders[target, at], devices[target, at] = orders[source, at], devices[source, at]
