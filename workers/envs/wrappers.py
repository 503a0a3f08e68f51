"""Wrappers that RL Zoo's settings name, and that a spec cannot take from Gymnasium as they are."""

import importlib
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from triga.workers.envs.wrapper_stack.inspection import Env

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]
# Where Gymnasium's observations have their velocities, by the environment's name without its version.
_VELOCITY_INDICES = {
    "Acrobot": [4, 5],
    "CartPole": [1, 3],
    "LunarLander": [2, 3, 5],
    "LunarLanderContinuous": [2, 3, 5],
    "MountainCar": [1],
    "MountainCarContinuous": [1],
    "Pendulum": [2],
}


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


class MaskVelocityWrapper(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Replaces the velocities in each observation by zeros, so that only an agent with memory can know them."""

    def __init__(self, env: Env, indices: list[int] | None = None) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise TypeError(f"it needs a vector of observations, not {space}")
        if indices is None:
            indices = _known_velocity_indices(env)
        (size,) = space.shape
        if not (isinstance(indices, list) and indices and all(type(i) is int and 0 <= i < size for i in indices)):
            raise ValueError(f"indices must be a list of whole numbers from 0 to {size - 1}")
        self._is_visible = np.ones(size, bool)
        self._is_visible[indices] = False
        low = np.where(self._is_visible, space.low, np.minimum(space.low, 0))
        high = np.where(self._is_visible, space.high, np.maximum(space.high, 0))
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: Any) -> Any:
        return np.where(self._is_visible, observation, 0)


def _known_velocity_indices(env: Env) -> list[int]:
    name = getattr(env.unwrapped.spec, "name", None)
    if name not in _VELOCITY_INDICES:
        raise ValueError(f"give the velocities' indices, which it knows only for {', '.join(_VELOCITY_INDICES)}")
    if env.observation_space.shape != env.unwrapped.observation_space.shape:
        raise ValueError("an earlier wrapper has moved the velocities. Put this one first, or give their indices")
    return _VELOCITY_INDICES[name]


class TimeFeatureWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Appends the fraction of the episode that is left to a vector, or to the part `observation` of a Dict.

    An episode lasts as long as the environment's time limit, or `max_steps` without one. In `test_mode` the fraction
    stays 1.
    """

    def __init__(self, env: Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        space = env.observation_space
        vector = space.spaces.get("observation") if isinstance(space, spaces.Dict) else space
        if not (isinstance(vector, spaces.Box) and len(vector.shape) == 1 and vector.low.dtype.kind == "f"):
            raise TypeError(f"it needs a vector of floats, or a Dict that has one as observation, not {space}")
        if type(max_steps) is not int or max_steps < 1:
            raise ValueError("max_steps must be a whole number of at least 1")
        if not isinstance(test_mode, bool):
            raise ValueError("test_mode must be true or false")
        self._max_steps: int = getattr(env.spec, "max_episode_steps", None) or max_steps
        self._test_mode, self._dtype, self._steps = test_mode, vector.low.dtype, 0
        box = spaces.Box(self._append(vector.low, 0), self._append(vector.high, 1), dtype=self._dtype.type)
        self._is_dict = isinstance(space, spaces.Dict)
        self.observation_space = box
        if isinstance(space, spaces.Dict):  # A list of pairs keeps its order, where a mapping would be sorted.
            self.observation_space = spaces.Dict(list({**space.spaces, "observation": box}.items()))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return self._add_time(observation), info

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return self._add_time(observation), float(reward), terminated, truncated, info

    def _add_time(self, observation: Any) -> Any:
        remaining = 1 if self._test_mode else 1 - self._steps / self._max_steps
        if self._is_dict:
            return {**observation, "observation": self._append(observation["observation"], remaining)}
        return self._append(observation, remaining)

    def _append(self, vector: Any, value: float) -> Any:
        return np.append(vector, value).astype(self._dtype)


def resize_observation(env: Env, shape: list[int]) -> Env:
    """Gymnasium's wrapper takes only a tuple, which a spec cannot hold."""
    if not (isinstance(shape, list) and len(shape) == 2):
        raise ValueError("shape must be a height and a width, such as [64, 64]")
    height, width = (require_count(length, "each side of shape") for length in shape)
    return gymnasium.wrappers.ResizeObservation(env, (height, width))


def flat_obs_wrapper(env: Env, **arguments: Any) -> Env:
    """Joins MiniGrid's view and its mission into one vector."""
    space = env.observation_space
    if not (isinstance(space, spaces.Dict) and {"image", "mission"} <= space.spaces.keys()):
        raise TypeError(f"it needs MiniGrid's observations, with an image and a mission, not {space}")
    if "maxStrLen" in arguments:
        require_count(arguments["maxStrLen"], "maxStrLen")
    wrapper: Env = importlib.import_module("minigrid.wrappers").FlatObsWrapper(env, **arguments)
    return wrapper


def atari_wrapper(env: Env, **settings: Any) -> Env:
    from triga.workers.envs.atari import AtariWrapper  # It needs the atari extra.

    return AtariWrapper(env, **settings)


def require_count(value: int, name: str, minimum: int = 1) -> int:
    if type(value) is not int or not minimum <= value <= 1000:
        raise ValueError(f"{name} must be a whole number from {minimum} to 1,000")
    return value
