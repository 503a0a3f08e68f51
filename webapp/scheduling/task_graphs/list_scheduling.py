"""The list schedulers: HEFT (Topcuoglu et al., 2002) and PEFT (Arabnejad and Barbosa, 2014)."""

import heapq

import numpy as np

from triga.webapp.scheduling.task_graphs.simulator import EARLIEST_FINISH, OPTIMISTIC_FINISH, simulate
from triga.webapp.scheduling.task_graphs.types import GraphPlan, Indices, TaskGraph, Times, mean_over_feasible


def heft(graph: TaskGraph) -> GraphPlan:
    return simulate(graph, order_by_priority(graph, graph.upward_ranks), EARLIEST_FINISH)


def peft(graph: TaskGraph) -> GraphPlan:
    priorities = mean_over_feasible(graph.optimistic_costs, graph.costs)
    return simulate(graph, order_by_priority(graph, priorities), OPTIMISTIC_FINISH)


def order_by_priority(graph: TaskGraph, priorities: Times) -> Indices:
    """Takes the ready task of highest priority each time. Ties go to the first task, despite rounding errors."""
    keys = (-priorities / (np.abs(priorities).max() or 1)).round(12).tolist()
    unplaced_parents, order = np.diff(graph.parents.offsets).tolist(), []
    ready = sorted((keys[task], task) for task, count in enumerate(unplaced_parents) if not count)
    while ready:
        _, task = heapq.heappop(ready)
        order.append(task)
        for child in graph.children.neighbours(task):
            unplaced_parents[child] -= 1
            if not unplaced_parents[child]:
                heapq.heappush(ready, (keys[child], child))
    return np.array(order, np.int64)
