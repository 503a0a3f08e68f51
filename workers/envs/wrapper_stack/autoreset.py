"""Recovers an episode's real last observation from an environment that resets itself and leaves it in `info`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium

from triga.workers.envs.wrapper_stack.inspection import Env, wrappers_of

FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")


def final_observation(returned: Any, info: Mapping[Any, Any]) -> Any:
    for key in FINAL_OBSERVATION_KEYS:
        if info.get(key) is not None:
            return info[key]
    return returned


def pass_final_observations_to_wrappers(env: Env) -> None:
    """A wrapper that changes observations would miss the one in `info`, so it is handed that one instead."""
    for wrapper in wrappers_of(env):
        inner: Any = wrapper.env
        has_own_space = wrapper.observation_space is not inner.observation_space
        if isinstance(wrapper, gymnasium.ObservationWrapper) or has_own_space:
            inner.step = partial(_step_with_final_observation, inner.step)


def _step_with_final_observation(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    if not (isinstance(result, tuple) and len(result) == 5):  # The adapter reports it.
        return result
    observation, reward, terminated, truncated, info = result
    if not (isinstance(info, Mapping) and (terminated or truncated)):
        return result
    other_info = {key: value for key, value in info.items() if key not in FINAL_OBSERVATION_KEYS}
    return final_observation(observation, info), reward, terminated, truncated, other_info
