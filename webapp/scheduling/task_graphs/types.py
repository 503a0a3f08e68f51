"""A graph of tasks with their costs, and a plan for it."""

import graphlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
Numbers = NDArray[np.int64]
Edge = tuple[int, int, float]  # from, to, and what it costs between two devices
Node = TypeVar("Node", bound=Hashable)


class Neighbours(NamedTuple):
    """Those of task t are at starts[t] up to starts[t + 1]."""

    starts: Numbers
    tasks: Numbers
    costs: Times

    @classmethod
    def of(cls, count: int, edges: Iterable[Edge]) -> "Neighbours":
        own, other, costs = np.array(sorted(edges), np.float64).reshape(-1, 3).T
        return cls(own.searchsorted(np.arange(count + 1)).astype(np.int64), other.astype(np.int64), costs.copy())

    def around(self, task: int) -> tuple[Numbers, Times]:
        span = slice(self.starts[task], self.starts[task + 1])
        return self.tasks[span], self.costs[span]


class TaskGraph(NamedTuple):
    """A device runs one task at a time, without preemption."""

    costs: Times  # [task, device]; infinite where it cannot run
    parents: Neighbours
    children: Neighbours
    free_at: Times  # of each device
    ranks: Times  # HEFT's: the mean length of the longest way from each task's start to the end
    outlooks: Times  # PEFT's optimistic cost table: the least that follows each task on each device

    @classmethod
    def build(
        cls, costs: Sequence[Sequence[float]] | Times, edges: Sequence[Edge], free_at: Sequence[float] = ()
    ) -> "TaskGraph":
        """Every task must have a device. Raises graphlib.CycleError."""
        table = np.array(costs, np.float64)
        count, children = len(table), Neighbours.of(len(table), edges)
        ranks, outlooks = mean_where_able(table, table), np.zeros_like(table)
        for task in topological_order({task: children.around(task)[0].tolist() for task in range(count)}):
            following, transfers = children.around(task)
            if len(following):
                ranks[task] += (ranks[following] + transfers).max()
                there = outlooks[following] + table[following]
                outlooks[task] = np.minimum(there, (there.min(1) + transfers)[:, None]).max(0)
        parents = Neighbours.of(count, [(to, source, cost) for source, to, cost in edges])
        return cls(table, parents, children, np.array(free_at or [0] * table.shape[1], np.float64), ranks, outlooks)

    @property
    def lower_bound(self) -> float:
        """By the longest way, and by all the work."""
        longest = (self.costs + self.outlooks + self.free_at).min(1).max()
        return float(max(longest, self.costs.min(1).sum() / len(self.free_at)))


class GraphPlan(NamedTuple):
    order: Numbers  # in which the tasks are placed; parents come first
    devices: Numbers
    starts: Times
    ends: Times
    evaluations: int = 1  # of plans, to find it

    @property
    def makespan(self) -> float:
        return float(self.ends.max())


def mean_where_able(values: Times, costs: Times) -> Times:
    """For each task, over the devices that can run it."""
    return np.asarray(values.mean(1, where=np.isfinite(costs)))


def topological_order(needs: Mapping[Node, Iterable[Node]]) -> list[Node]:
    """Each after those that it needs."""
    return list(graphlib.TopologicalSorter(needs).static_order())


def describe_cycle(error: graphlib.CycleError) -> str:
    names = [str(name) for name in error.args[1]]
    return " → ".join(names if len(names) <= 12 else [*names[:10], "…", names[-1]])


def plan_distance(first: GraphPlan, second: GraphPlan) -> float:
    """The scheduling plan distance: the share of tasks that are placed differently."""
    return float((first.devices != second.devices).mean())
