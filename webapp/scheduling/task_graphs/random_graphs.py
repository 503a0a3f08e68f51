"""Random task graphs, for training the double DQN and for testing."""

import numpy as np

from triga.webapp.scheduling.task_graphs.types import Edge, TaskGraph


def generate_graph(random: np.random.Generator, tasks: int) -> TaskGraph:
    """The graph has several jobs of chains, forks and joins, and skewed task sizes.

    Some devices are faster than the rest, and some cannot run every task.
    """
    devices, infeasible_chance = int(random.integers(2, 9)), random.uniform(0, 0.4)
    sizes = random.lognormal(4, random.uniform(0.3, 1.6), tasks)
    speeds = np.where(random.random(devices) < 0.5, 1, random.uniform(1.2, 6, devices))
    scatter = np.where(speeds > 1, random.uniform(0.1, 0.6), random.choice([0, 0.3]))
    costs = np.ceil(sizes[:, None] / speeds * random.lognormal(0, scatter, (tasks, devices)))
    is_infeasible = (random.random(costs.shape) < infeasible_chance) & (random.random(devices) < 0.4)
    is_infeasible[np.arange(tasks), random.integers(devices, size=tasks)] = False

    transfer_scale, mean_job_size = random.choice([0, 0.05, 0.2, 0.5, 1]), int(random.integers(5, 40))
    job_start = 0
    edges: list[Edge] = []
    for task in range(1, tasks):
        if random.random() < 1 / mean_job_size:
            job_start = task
        recent_tasks = np.arange(max(job_start, task - int(random.integers(1, 9))), task)
        for parent in random.permutation(recent_tasks)[: random.choice(4, p=[0.25, 0.45, 0.22, 0.08])].tolist():
            transfer = transfer_scale * random.exponential() * random.choice([sizes[parent], sizes.mean()])
            edges.append((parent, task, float(np.round(transfer))))
    return TaskGraph.build(np.where(is_infeasible, np.inf, costs), edges)
