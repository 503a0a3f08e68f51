"""Simulates a plan for every scheduler. Numba compiles it, since a search depends on its speed.

Tasks are placed in a given order, each in the first gap on its device that is long enough. The double DQN's forward
pass is here too, because Numba's cache notices a change only in the file of the function that is called.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from triga.webapp.scheduling.task_graphs.types import GraphPlan, Indices, TaskGraph, Times

# One of these rules can stand in place of a task's device. They are HEFT's, PEFT's and the double DQN's.
EARLIEST_FINISH, OPTIMISTIC_FINISH, DDQN_CHOICE = -1, -2, -3
CHOICES = 4  # The double DQN chooses among this many devices, which are those with the earliest finishes.
_FEATURES_PER_CHOICE, _SHARED_FEATURES = 6, 4
FEATURES = CHOICES * _FEATURES_PER_CHOICE + _SHARED_FEATURES

Floats = NDArray[np.float32]
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Compiles with Numba. The code is cached on disk, and releases the GIL while it runs."""
    return cast(Function, njit(function, cache=True, nogil=True, error_model="numpy", **options))


class DdqnWeights(NamedTuple):
    """The three layers of the double DQN. Weights are [outputs, inputs]."""

    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats
    last_bias: Floats


class SimulationState(NamedTuple):
    """Scratch arrays, which hold the results of the last simulation."""

    starts: Times  # [task]
    ends: Times  # [task]
    busy_from: Times  # [device, slot], in order of time
    busy_until: Times  # [device, slot]
    task_counts: Indices  # [device]
    finishes: Times  # [device], for the current task
    loads: Times  # [device]
    choices: Indices  # [CHOICES], with -1 where fewer devices can run the current task
    features: Floats  # [FEATURES]
    activations: Floats  # [layer, unit]

    @classmethod
    def allocate(cls, graph: TaskGraph) -> "SimulationState":
        tasks, devices = graph.costs.shape
        return cls(
            starts=np.zeros(tasks),
            ends=np.zeros(tasks),
            busy_from=np.zeros((devices, tasks)),
            busy_until=np.zeros((devices, tasks)),
            task_counts=np.zeros(devices, np.int64),
            finishes=np.zeros(devices),
            loads=np.zeros(devices),
            choices=np.zeros(CHOICES, np.int64),
            features=np.zeros(FEATURES, np.float32),
            activations=np.zeros((3, 256), np.float32),
        )


# It has the types of real weights, so that Numba compiles each function once.
NO_DDQN = DdqnWeights(*(np.zeros(shape, np.float32) for shape in [(1, 1), (1,)] * 3))


def simulate(graph: TaskGraph, order: Indices, devices: Indices | int, ddqn: DdqnWeights = NO_DDQN) -> GraphPlan:
    """`devices` has a device or a rule for each task, or is one rule for all."""
    state, chosen = SimulationState.allocate(graph), np.full(len(order), devices, np.int64)
    place_tasks(graph, ddqn, state, order, chosen, len(order), np.inf)
    return GraphPlan(order, chosen, state.starts, state.ends)


@compiled
def place_tasks(
    graph: TaskGraph,
    ddqn: DdqnWeights,
    state: SimulationState,
    order: Indices,
    devices: Indices,
    count: int,
    limit: float,
) -> float:
    """Places the first `count` tasks, and replaces their rules in `devices` by the chosen devices.

    Returns their makespan, or infinity as soon as it is sure to exceed `limit`. If a task is left, the state then has
    that task's choices and features.
    """
    costs, optimistic_costs, free_at = graph.costs, graph.optimistic_costs, graph.free_at
    offsets, parents, transfers = graph.parents
    starts, ends, busy_from, busy_until, task_counts, finishes, loads = state[:7]

    def first_gap(task: int, device: int) -> tuple[float, int]:
        """Returns when the task could start on the device, and the slot that it would take."""
        start, slot = free_at[device], task_counts[device]
        for edge in range(offsets[task], offsets[task + 1]):
            # Multiplying avoids a branch that the processor could not predict, in the search's innermost loop.
            start = max(start, ends[parents[edge]] + transfers[edge] * (devices[parents[edge]] != device))
        while slot > 0 and busy_until[device, slot - 1] > start:
            slot -= 1
        while slot < task_counts[device] and start + costs[task, device] > busy_from[device, slot]:
            start = busy_until[device, slot]
            slot += 1
        return start, slot

    task_counts[:] = 0
    loads[:] = 0.0
    makespan = 0.0
    for position in range(min(count + 1, len(order))):
        task = order[position]
        rule = DDQN_CHOICE if position == count else devices[task]
        if rule < 0:
            best = np.inf
            for candidate in range(len(task_counts)):
                finishes[candidate] = first_gap(task, candidate)[0] + costs[task, candidate]
                score = finishes[candidate] + (optimistic_costs[task, candidate] if rule == OPTIMISTIC_FINISH else 0.0)
                if score < best:
                    best = score
                    devices[task] = candidate
        if rule == DDQN_CHOICE:
            _compute_features(graph, state, task, position / len(order), makespan)
            if position == count:
                break
            devices[task] = state.choices[_greedy_choice(ddqn, state)]
        device = devices[task]
        start, slot = first_gap(task, device)
        for later in range(task_counts[device], slot, -1):
            busy_from[device, later] = busy_from[device, later - 1]
            busy_until[device, later] = busy_until[device, later - 1]
        starts[task] = busy_from[device, slot] = start
        ends[task] = busy_until[device, slot] = start + costs[task, device]
        task_counts[device] += 1
        loads[device] += costs[task, device]
        makespan = max(makespan, ends[task])
        if ends[task] + optimistic_costs[task, device] > limit * (1 + 1e-12):
            return np.inf
    return makespan


@compiled
def _compute_features(graph: TaskGraph, state: SimulationState, task: int, progress: float, makespan: float) -> None:
    """Every feature is a squashed ratio of times, so none depends on the graph's size or units."""
    finishes, choices, features = state.finishes, state.choices, state.features
    costs, optimistic = graph.costs[task], graph.optimistic_costs[task]
    for choice in range(CHOICES):
        choices[choice], earliest = -1, np.inf
        for device in range(len(finishes)):
            is_unchosen = True
            for earlier in range(choice):
                is_unchosen &= choices[earlier] != device
            if is_unchosen and finishes[device] < earliest:
                choices[choice], earliest = device, finishes[device]
    first = choices[0]
    task_time, horizon = costs[first] + 1e-9, max(makespan, finishes[first] + optimistic[first]) + 1e-9
    features[:] = 0
    for choice in range(CHOICES):
        device = choices[choice]
        if device >= 0:
            offset, delay = choice * _FEATURES_PER_CHOICE, finishes[device] - finishes[first]
            features[offset] = delay / task_time
            features[offset + 1] = costs[device] / task_time - 1
            features[offset + 2] = (delay + optimistic[device] - optimistic[first]) / task_time
            features[offset + 3] = 4 * ((finishes[device] + optimistic[device]) / horizon - 1)
            features[offset + 4] = 2 * state.loads[device] / horizon
            features[offset + 5] = 10 * delay / horizon
    offset = CHOICES * _FEATURES_PER_CHOICE
    features[offset], features[offset + 1] = progress, 10 * task_time / horizon
    features[offset + 2], features[offset + 3] = 2 * optimistic[first] / horizon, 2 * finishes[first] / horizon
    for index in range(FEATURES):
        features[index] /= 1 + abs(features[index])


@compiled
def _greedy_choice(ddqn: DdqnWeights, state: SimulationState) -> int:
    activations = state.activations
    _dense(ddqn.first, ddqn.first_bias, state.features, activations[0], np.float32(0))
    _dense(ddqn.second, ddqn.second_bias, activations[0], activations[1], np.float32(0))
    _dense(ddqn.last, ddqn.last_bias, activations[1], activations[2], np.float32(-1e30))
    best = 0
    for choice in range(1, CHOICES):
        if state.choices[choice] >= 0 and activations[2, choice] > activations[2, best]:
            best = choice
    return best


@partial(compiled, fastmath=True)
def _dense(weights: Floats, bias: Floats, inputs: Floats, outputs: Floats, floor: Any) -> None:
    """A linear layer whose outputs are at least `floor`. A floor of zero is ReLU."""
    for output in range(len(bias)):
        total = bias[output]
        for index in range(weights.shape[1]):
            total += weights[output, index] * inputs[index]
        outputs[output] = max(floor, total)
