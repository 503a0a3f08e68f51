"""Reads the environment's own rewards, beneath the wrappers that change them for the learner."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import ClipReward, NormalizeReward

from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack.inspection import (
    Env,
    Wrapper,
    has_custom_step,
    name_of,
    try_transform,
    wrappers_of,
)

_SAMPLE_REWARDS = [-1000.0, -10.0, -1.0, -0.01, 0.0, 0.01, 1.0, 10.0, 1000.0]


class RawReturn:
    """Sums the rewards that enter a wrapper, however many inner steps each outer step takes."""

    def __init__(self, wrapper: Wrapper) -> None:
        self.wrapper_name = name_of(wrapper)
        self.total: float | None = None  # It is None until the wrapper steps the environment in this episode.
        inner: Any = wrapper.env
        self._step = inner.step
        inner.step = self._step_and_add

    def _step_and_add(self, action: Any) -> Any:
        result = self._step(action)
        reward = result[1] if type(result[1]) is float else float(np.asarray(result[1]).item())
        if not math.isfinite(reward):
            raise InvalidEnvValue(f"gave {self.wrapper_name} a reward that is not finite: {reward}.")
        self.total = (self.total or 0.0) + reward
        return result


def track_raw_return(env: Env, spec_wrappers: Sequence[Wrapper]) -> RawReturn | None:
    """Returns None if no wrapper changes rewards for the learner, so that such an environment steps at full speed.

    The registered environment defines the task. A wrapper that is registered with it is therefore part of the task,
    unless it only scales or clips the reward. A spec's wrappers are never part of the task.
    """
    for wrapper in reversed(wrappers_of(env)):
        is_for_learner = may_change_rewards(wrapper) if wrapper in spec_wrappers else _only_scales_or_clips(wrapper)
        if is_for_learner:
            return RawReturn(wrapper)
    return None


def may_change_rewards(wrapper: Wrapper) -> bool:
    return isinstance(wrapper, gymnasium.RewardWrapper | NormalizeReward) or has_custom_step(wrapper)


def _only_scales_or_clips(wrapper: Wrapper) -> bool:
    """Whether it keeps the sign and the order of rewards, which a bonus, a negation or a new reward does not."""
    if isinstance(wrapper, ClipReward | NormalizeReward):
        return True
    # A bonus that depends on the state is often zero before the first step, so samples alone would miss it.
    if not isinstance(wrapper, gymnasium.RewardWrapper) or has_custom_step(wrapper) or _closes_over_env(wrapper):
        return False
    results = try_transform(wrapper, "reward", _SAMPLE_REWARDS, without_env=True)
    if results is None:
        return False
    keeps_zero = results[_SAMPLE_REWARDS.index(0.0)] == 0
    return bool(keeps_zero and (np.diff(results) >= 0).all() and results.any())


def _closes_over_env(wrapper: Wrapper) -> bool:
    """Whether the function that a TransformReward was given uses an environment from the code around it."""
    function = getattr(wrapper, "func", None)
    if not inspect.isfunction(function):
        return False
    variables = inspect.getclosurevars(function)
    return any(isinstance(value, gymnasium.Env) for value in {**variables.globals, **variables.nonlocals}.values())
