"""The list schedulers: HEFT (Topcuoglu et al., 2002) and PEFT (Arabnejad and Barbosa, 2014)."""

import heapq

import numpy as np

from triga.webapp.scheduling.task_graphs.simulator import EARLIEST_FINISH, OPTIMISTIC_FINISH, simulate
from triga.webapp.scheduling.task_graphs.types import GraphPlan, Numbers, TaskGraph, Times, mean_where_able


def heft(problem: TaskGraph) -> GraphPlan:
    return simulate(problem, order_by_priority(problem, problem.ranks), EARLIEST_FINISH)


def peft(problem: TaskGraph) -> GraphPlan:
    return simulate(
        problem, order_by_priority(problem, mean_where_able(problem.outlooks, problem.costs)), OPTIMISTIC_FINISH
    )


def order_by_priority(problem: TaskGraph, priorities: Times) -> Numbers:
    """Always the highest of those whose parents are placed. Of equals, whatever rounding says, the first."""
    keys = (-priorities / (np.abs(priorities).max() or 1)).round(12).tolist()
    lacking, order = np.diff(problem.parents.starts).tolist(), []
    ready = sorted((keys[task], task) for task, count in enumerate(lacking) if not count)
    while ready:
        order.append(task := heapq.heappop(ready)[1])
        for child in problem.children.around(task)[0].tolist():
            lacking[child] -= 1
            if not lacking[child]:
                heapq.heappush(ready, (keys[child], child))
    return np.array(order, np.int64)
