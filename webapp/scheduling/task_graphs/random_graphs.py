"""Graphs drawn at random, for training the double DQN and for testing."""

import numpy as np

from triga.webapp.scheduling.task_graphs.types import Edge, TaskGraph


def generate_graph(random: np.random.Generator, tasks: int) -> TaskGraph:
    """Several jobs of chains, forks and joins. Sizes are skewed, and some devices are faster or cannot run a task."""
    devices, chances = int(random.integers(2, 9)), random.uniform(0, 0.4)
    sizes = random.lognormal(4, random.uniform(0.3, 1.6), tasks)
    speeds = np.where(random.random(devices) < 0.5, 1, random.uniform(1.2, 6, devices))
    scatter = np.where(speeds > 1, random.uniform(0.1, 0.6), random.choice([0, 0.3]))
    costs = np.ceil(sizes[:, None] / speeds * random.lognormal(0, scatter, (tasks, devices)))
    is_unfit = (random.random(costs.shape) < chances) & (random.random(devices) < 0.4)
    is_unfit[np.arange(tasks), random.integers(devices, size=tasks)] = False
    transfer, job, first = random.choice([0, 0.05, 0.2, 0.5, 1]), int(random.integers(5, 40)), 0
    edges: list[Edge] = []
    for task in range(1, tasks):
        first = task if random.random() < 1 / job else first
        reach = np.arange(max(first, task - int(random.integers(1, 9))), task)
        for parent in random.permutation(reach)[: random.choice(4, p=[0.25, 0.45, 0.22, 0.08])].tolist():
            edges.append(
                (
                    parent,
                    task,
                    float(np.round(transfer * random.exponential() * random.choice([sizes[parent], sizes.mean()]))),
                )
            )
    return TaskGraph.build(np.where(is_unfit, np.inf, costs), edges)
