"""The list schedulers: HEFT (Topcuoglu et al., 2002) and PEFT (Arabnejad and Barbosa, 2014)."""

import heapq

import numpy as np

from triga.webapp.planning.graphs.problem import Numbers, Plan, Problem, Times, mean_where_able
from triga.webapp.planning.graphs.simulator import EARLIEST, FORESIGHTED, simulate


def heft(problem: Problem) -> Plan:
    return simulate(problem, by_priority(problem, problem.ranks), EARLIEST)


def peft(problem: Problem) -> Plan:
    return simulate(problem, by_priority(problem, mean_where_able(problem.outlooks, problem.costs)), FORESIGHTED)


def by_priority(problem: Problem, priorities: Times) -> Numbers:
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
