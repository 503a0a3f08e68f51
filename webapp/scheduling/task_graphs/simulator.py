"""The one simulator that every scheduler's plans go through. It is compiled, since search lives on its speed.

Tasks are placed in a given order, each in the first gap of its device that is long enough.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit

from triga.webapp.scheduling.task_graphs.types import GraphPlan, Numbers, TaskGraph, Times

# In place of a task's device: the earliest finish, the same with the outlook added, or the network's choice.
EARLIEST_FINISH, OPTIMISTIC_FINISH, DDQN_CHOICE = -1, -2, -3
CHOICES = 4  # the devices that the network chooses among: those with the earliest finishes
_EACH, _SHARED = 6, 4
FEATURES = CHOICES * _EACH + _SHARED

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Kept on disk, and free of the interpreter's lock while it runs."""
    return cast(Function, njit(function, cache=True, nogil=True, error_model="numpy", **options))


class DdqnWeights(NamedTuple):
    """Weights are [outputs, inputs]."""

    first: Any
    first_bias: Any
    second: Any
    second_bias: Any
    last: Any
    last_bias: Any


class SimulationState(NamedTuple):
    """Room to work in, and the last simulation's results."""

    starts: Times
    ends: Times
    busy_from: Times  # [device, task], in order of time
    busy_until: Times
    counts: Numbers
    finishes: Times  # of the task in hand, on each device
    loads: Times
    choices: Numbers  # -1 where fewer devices can run it
    features: Any
    hidden: Any

    @classmethod
    def allocate(cls, problem: TaskGraph) -> "SimulationState":
        tasks, devices = problem.costs.shape
        times = [np.zeros(shape) for shape in (tasks, tasks, (devices, tasks), (devices, tasks))]
        each = np.zeros(devices, np.int64), np.zeros(devices), np.zeros(devices)
        return cls(*times, *each, np.zeros(CHOICES, np.int64), np.zeros(FEATURES, "f4"), np.zeros((3, 256), "f4"))  # type: ignore[arg-type, call-arg]


NO_DDQN = DdqnWeights(*(np.zeros((1,) * axes, np.float32) for axes in (2, 1) * 3))


def simulate(problem: TaskGraph, order: Numbers, devices: Numbers | int, network: DdqnWeights = NO_DDQN) -> GraphPlan:
    desk, chosen = SimulationState.allocate(problem), np.full(len(order), devices, np.int64)
    place_tasks(problem, network, desk, order, chosen, len(order), np.inf)
    return GraphPlan(order, chosen, desk.starts, desk.ends)


@compiled
def place_tasks(
    problem: TaskGraph,
    network: DdqnWeights,
    desk: SimulationState,
    order: Numbers,
    devices: Numbers,
    count: int,
    limit: float,
) -> float:
    """The makespan of the first `count` tasks, whose open devices it fills in. Infinite once it passes `limit`.

    If a task is left, the desk then has that one's choices and features.
    """
    costs, outlooks, free_at = problem.costs, problem.outlooks, problem.free_at
    firsts, parents, transfers = problem.parents
    starts, ends, busy_from, busy_until, counts, finishes, loads = desk[:7]

    def first_gap(task: int, device: int) -> tuple[float, int]:
        """When it could start there, and before which of the device's tasks."""
        start, gap = free_at[device], counts[device]
        for edge in range(firsts[task], firsts[task + 1]):
            start = max(start, ends[parents[edge]] + transfers[edge] * (devices[parents[edge]] != device))
        while gap > 0 and busy_until[device, gap - 1] > start:
            gap -= 1
        while gap < counts[device] and start + costs[task, device] > busy_from[device, gap]:
            start = busy_until[device, gap]
            gap += 1
        return start, gap

    counts[:] = 0
    loads[:] = 0.0
    makespan = 0.0
    for place in range(min(count + 1, len(order))):
        task = order[place]
        wish = DDQN_CHOICE if place == count else devices[task]
        best = np.inf
        for other in range(len(counts) if wish < 0 else 0):
            finishes[other] = first_gap(task, other)[0] + costs[task, other]
            score = finishes[other] + (outlooks[task, other] if wish == OPTIMISTIC_FINISH else 0.0)
            if score < best:
                best = score
                devices[task] = other
        if wish == DDQN_CHOICE:
            _describe(problem, desk, task, place / len(order), makespan)
            if place == count:
                break
            devices[task] = desk.choices[_best_choice(network, desk)]
        device = devices[task]
        start, gap = first_gap(task, device)
        for later in range(counts[device], gap, -1):
            busy_from[device, later] = busy_from[device, later - 1]
            busy_until[device, later] = busy_until[device, later - 1]
        starts[task] = busy_from[device, gap] = start
        ends[task] = busy_until[device, gap] = start + costs[task, device]
        counts[device] += 1
        loads[device] += costs[task, device]
        makespan = max(makespan, ends[task])
        if ends[task] + outlooks[task, device] > limit * (1 + 1e-12):
            return np.inf
    return makespan


@compiled
def _describe(problem: TaskGraph, desk: SimulationState, task: int, done: float, makespan: float) -> None:
    """Every feature is a ratio of times, squashed, so none depends on the graph's size or units."""
    finishes, choices, features = desk.finishes, desk.choices, desk.features
    costs, outlooks = problem.costs[task], problem.outlooks[task]
    for number in range(CHOICES):
        choices[number], earliest = -1, np.inf
        for device in range(len(finishes)):
            is_open = True
            for earlier in range(number):
                is_open &= choices[earlier] != device
            if is_open and finishes[device] < earliest:
                choices[number], earliest = device, finishes[device]
    first = choices[0]
    unit, whole = costs[first] + 1e-9, max(makespan, finishes[first] + outlooks[first]) + 1e-9
    features[:] = 0
    for number in range(CHOICES):
        device = choices[number]
        if device >= 0:
            at, later = number * _EACH, finishes[device] - finishes[first]
            features[at] = later / unit
            features[at + 1] = costs[device] / unit - 1
            features[at + 2] = (later + outlooks[device] - outlooks[first]) / unit
            features[at + 3] = 4 * ((finishes[device] + outlooks[device]) / whole - 1)
            features[at + 4] = 2 * desk.loads[device] / whole
            features[at + 5] = 10 * later / whole
    at = CHOICES * _EACH
    features[at], features[at + 1] = done, 10 * unit / whole
    features[at + 2], features[at + 3] = 2 * outlooks[first] / whole, 2 * finishes[first] / whole
    for at in range(FEATURES):
        features[at] /= 1 + abs(features[at])


@compiled
def _best_choice(network: DdqnWeights, desk: SimulationState) -> int:
    hidden = desk.hidden
    _dense(network.first, network.first_bias, desk.features, hidden[0], np.float32(0))
    _dense(network.second, network.second_bias, hidden[0], hidden[1], np.float32(0))
    _dense(network.last, network.last_bias, hidden[1], hidden[2], np.float32(-1e30))
    best = 0
    for number in range(1, CHOICES):
        if desk.choices[number] >= 0 and hidden[2, number] > hidden[2, best]:
            best = number
    return best


@partial(compiled, fastmath=True)
def _dense(weights: Any, bias: Any, inputs: Any, outputs: Any, floor: Any) -> None:
    for output in range(len(bias)):
        total = bias[output]
        for at in range(weights.shape[1]):
            total += weights[output, at] * inputs[at]
        outputs[output] = max(floor, total)
