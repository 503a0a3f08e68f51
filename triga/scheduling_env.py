"""Scheduling a task graph as a Gymnasium environment: `--env-module triga.scheduling_env` registers Scheduling-v0."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from triga.webapp.scheduling.task_graphs import list_scheduling, random_graphs, simulator
from triga.webapp.scheduling.task_graphs.simulator import NO_DDQN, place_tasks

Observation = NDArray[np.float32]


class Scheduling(gymnasium.Env[Observation, int]):
    """An episode places a fresh graph's tasks in HEFT's order. An action is one of the task's best few devices.

    The reward is what that choice gains, in tenths of HEFT's makespan, if HEFT places the rest. So a return of 1 is a
    plan a tenth shorter than HEFT's.
    """

    def __init__(self, fewest_tasks: int = 10, most_tasks: int = 60) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (simulator.FEATURES,), np.float32)
        self.action_space: Any = gymnasium.spaces.Discrete(simulator.CHOICES)
        self._fewest_tasks = fewest_tasks
        self._most_tasks = most_tasks

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        task_count = int(self.np_random.integers(self._fewest_tasks, self._most_tasks + 1))
        self._graph = random_graphs.generate_graph(self.np_random, task_count)
        heft_plan = list_scheduling.heft(self._graph)
        self._state = simulator.SimulationState.allocate(self._graph)
        self._order = heft_plan.order
        self._devices = np.full(len(self._order), simulator.EARLIEST_FINISH)
        self._placed = 0
        self._heft_makespan = self._makespan = heft_plan.makespan
        return self._observe(), {}

    def action_masks(self) -> NDArray[np.bool_]:
        return np.asarray(self._state.choices >= 0)

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """A masked action counts as action 0."""
        if not self.action_masks()[action]:
            action = 0
        self._devices[self._order[self._placed]] = self._state.choices[action]
        self._placed += 1
        previous_makespan = self._makespan
        self._makespan = self._simulate(len(self._order))
        reward = 10 * (previous_makespan - self._makespan) / self._heft_makespan
        terminated = self._placed == len(self._order)
        info = {"makespan_over_heft": self._makespan / self._heft_makespan} if terminated else {}
        return self._observe(), reward, terminated, False, info

    def _observe(self) -> Observation:
        self._simulate(self._placed)
        return np.array(self._state.features)

    def _simulate(self, count: int) -> float:
        """Places the first `count` tasks, and returns their makespan."""
        return float(place_tasks(self._graph, NO_DDQN, self._state, self._order, self._devices.copy(), count, np.inf))


gymnasium.register("Scheduling-v0", f"{__name__}:Scheduling")
