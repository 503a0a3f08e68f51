"""Wrappers that RL Zoo's settings name, and that Gymnasium lacks."""

from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from triga.workers.envs.wrapper_stack.inspection import Env

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class FrameSkip(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Repeats each action, and sums the rewards."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        self.skip = require_count(skip, "skip")
        # Where actions are masked, this says whether the action is still allowed after an observation and its info.
        self.may_repeat: Callable[[Any, Any, Any], bool] | None = None

    def step(self, action: Any) -> StepResult:
        total = 0.0
        for _ in range(self.skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated or (self.may_repeat and not self.may_repeat(action, observation, info)):
                break
        return observation, total, terminated, truncated, info


class HistoryWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observes the last observations and then the last actions, oldest first, with zeros before an episode."""

    def __init__(self, env: Env, horizon: int = 2) -> None:
        super().__init__(env)
        observation_space, action_space = env.observation_space, env.action_space
        if not (isinstance(observation_space, spaces.Box) and isinstance(action_space, spaces.Box)):
            raise TypeError("it needs a Box of observations and a Box of actions")
        self._horizon = require_count(horizon, "horizon")
        self._observation_size, self._action_size = observation_space.low.size, action_space.low.size
        boxes = observation_space, action_space
        low = np.concatenate([np.tile(box.low.ravel(), horizon) for box in boxes])
        high = np.concatenate([np.tile(box.high.ravel(), horizon) for box in boxes])
        self.observation_space = spaces.Box(np.minimum(low, 0), np.maximum(high, 0), dtype=low.dtype.type)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._observations = deque([np.zeros(self._observation_size)] * self._horizon, self._horizon)
        self._actions = deque([np.zeros(self._action_size)] * self._horizon, self._horizon)
        return self._add_to_history(observation), info

    def step(self, action: Any) -> StepResult:
        self._actions.append(np.array(action).ravel())
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._add_to_history(observation), float(reward), terminated, truncated, info

    def _add_to_history(self, observation: Any) -> Any:
        self._observations.append(np.array(observation).ravel())
        return np.concatenate([*self._observations, *self._actions], dtype=self.observation_space.dtype)


def atari_wrapper(env: Env, **settings: Any) -> Env:
    from triga.workers.envs.atari import AtariWrapper  # It needs the atari extra.

    return AtariWrapper(env, **settings)


def require_count(value: int, name: str, minimum: int = 1) -> int:
    if type(value) is not int or not minimum <= value <= 1000:
        raise ValueError(f"{name} must be a whole number from {minimum} to 1,000")
    return value
