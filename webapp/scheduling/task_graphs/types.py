"""A graph of tasks with their costs, and a plan for it."""

import graphlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
Indices = NDArray[np.int64]
Edge = tuple[int, int, float]  # the parent, the child, and the transfer time if they are on different devices
Node = TypeVar("Node", bound=Hashable)


class Adjacency(NamedTuple):
    """Edges in compressed sparse row form: those of task t are at offsets[t] up to offsets[t + 1]."""

    offsets: Indices
    tasks: Indices
    costs: Times

    @classmethod
    def from_edges(cls, task_count: int, edges: Iterable[Edge]) -> "Adjacency":
        sources, targets, costs = np.array(sorted(edges), np.float64).reshape(-1, 3).T
        offsets = sources.searchsorted(np.arange(task_count + 1))
        return cls(offsets.astype(np.int64), targets.astype(np.int64), costs.copy())

    def edges_of(self, task: int) -> slice:
        return slice(self.offsets[task], self.offsets[task + 1])

    def neighbours(self, task: int) -> list[int]:
        return list(self.tasks[self.edges_of(task)].tolist())


class TaskGraph(NamedTuple):
    """A scheduling problem, in which a device runs one task at a time without preemption."""

    costs: Times  # [task, device], infinite where the task cannot run
    parents: Adjacency
    children: Adjacency
    free_at: Times  # [device]
    upward_ranks: Times  # [task], from HEFT: the mean length of the longest path from the task's start to the end
    optimistic_costs: Times  # [task, device], from PEFT: the least time that remains after the task

    @classmethod
    def build(
        cls, costs: Sequence[Sequence[float]] | Times, edges: Sequence[Edge], free_at: Sequence[float] = ()
    ) -> "TaskGraph":
        """Every task must be able to run on some device. Raises graphlib.CycleError."""
        table = np.array(costs, np.float64)
        task_count, device_count = table.shape
        children = Adjacency.from_edges(task_count, edges)
        parents = Adjacency.from_edges(task_count, [(child, parent, cost) for parent, child, cost in edges])
        ranks, optimistic = mean_over_feasible(table, table), np.zeros_like(table)
        for task in topological_order({task: children.neighbours(task) for task in range(task_count)}):
            span = children.edges_of(task)
            successors, transfers = children.tasks[span], children.costs[span]
            if len(successors):
                ranks[task] += (ranks[successors] + transfers).max()
                remaining = optimistic[successors] + table[successors]
                optimistic[task] = np.minimum(remaining, (remaining.min(1) + transfers)[:, None]).max(0)
        return cls(table, parents, children, np.array(free_at or [0] * device_count, np.float64), ranks, optimistic)

    @property
    def lower_bound(self) -> float:
        """No plan is shorter than the critical path, or than the total work shared evenly."""
        critical_path = (self.costs + self.optimistic_costs + self.free_at).min(1).max()
        return float(max(critical_path, self.costs.min(1).sum() / len(self.free_at)))


class GraphPlan(NamedTuple):
    order: Indices  # The tasks are placed in this order, in which parents come first.
    devices: Indices
    starts: Times
    ends: Times
    evaluations: int = 1  # the number of plans that were simulated to find it

    @property
    def makespan(self) -> float:
        return float(self.ends.max())


def mean_over_feasible(values: Times, costs: Times) -> Times:
    """Returns each task's mean over the devices that can run it."""
    return np.asarray(values.mean(1, where=np.isfinite(costs)))


def topological_order(dependencies: Mapping[Node, Iterable[Node]]) -> list[Node]:
    return list(graphlib.TopologicalSorter(dependencies).static_order())


def describe_cycle(error: graphlib.CycleError) -> str:
    names = [str(name) for name in error.args[1]]
    return " → ".join(names if len(names) <= 12 else [*names[:10], "…", names[-1]])
