"""Scheduling a task graph as a Gymnasium environment: `--env-module triga.scheduling_env` registers Scheduling-v0."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from triga.webapp.scheduling.task_graphs import list_scheduling, random_graphs
from triga.webapp.scheduling.task_graphs.simulator import (
    CHOICES,
    EARLIEST_FINISH,
    FEATURES,
    NO_DDQN,
    SimulationState,
    place_tasks,
)

Observation = NDArray[np.float32]


class Scheduling(gymnasium.Env[Observation, int]):
    """An episode places a fresh graph's tasks in HEFT's order. An action is one of the task's best few devices.

    The reward is what that choice gains, in tenths of HEFT's makespan, if HEFT places the rest. So a return of 1 is a
    plan a tenth shorter than HEFT's.
    """

    def __init__(self, fewest_tasks: int = 10, most_tasks: int = 60) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (FEATURES,), np.float32)
        self.action_space: Any = gymnasium.spaces.Discrete(CHOICES)
        self._sizes = fewest_tasks, most_tasks + 1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._problem = random_graphs.generate_graph(self.np_random, int(self.np_random.integers(*self._sizes)))
        plan, self._desk, self._placed = list_scheduling.heft(self._problem), SimulationState.allocate(self._problem), 0
        self._order, self._devices = plan.order, np.full(len(plan.order), EARLIEST_FINISH)
        self._heft = self._makespan = plan.makespan
        return self._observe(), {}

    def action_masks(self) -> NDArray[np.bool_]:
        return np.asarray(self._desk.choices >= 0)

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """A masked action counts as the first."""
        self._devices[self._order[self._placed]] = self._desk.choices[action if self.action_masks()[action] else 0]
        self._placed += 1
        before, self._makespan = self._makespan, self._play(len(self._order))
        is_over = self._placed == len(self._order)
        info = {"makespan_over_heft": self._makespan / self._heft} if is_over else {}
        return self._observe(), 10 * (before - self._makespan) / self._heft, is_over, False, info

    def _observe(self) -> Observation:
        self._play(self._placed)
        return np.array(self._desk.features)

    def _play(self, count: int) -> float:
        return float(place_tasks(self._problem, NO_DDQN, self._desk, self._order, self._devices.copy(), count, np.inf))


gymnasium.register("Scheduling-v0", f"{__name__}:Scheduling")
