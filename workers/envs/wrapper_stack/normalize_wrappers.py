"""Replaces Gymnasium's NormalizeObservation and NormalizeReward by Triga's normaliser.

Those wrappers keep their statistics in each instance of the environment, where no checkpoint, policy or other copy has
them. So they are switched off, along with any clipping around them, and the run's normaliser does their work.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from triga.core.errors import BadInput
from triga.workers.envs.encoding.precision import is_wider_than_float32
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack import inspection
from triga.workers.envs.wrapper_stack.inspection import Env, Wrapper, name_of
from triga.workers.envs.wrapper_stack.raw_returns import may_change_rewards
from triga.workers.envs.wrappers import HistoryWrapper, MaskVelocityWrapper, TimeFeatureWrapper

NO_CLIP = 1e30
_SAMPLES = [-NO_CLIP, -30.0, -2.0, -0.25, 0.0, 0.25, 2.0, 30.0, NO_CLIP]
# These only move, hide or add numbers, so normalising may as well come after them.
_REARRANGING = (
    wrappers.DelayObservation,
    wrappers.DtypeObservation,
    wrappers.FlattenObservation,
    wrappers.FrameStackObservation,
    wrappers.ReshapeObservation,
    wrappers.TimeAwareObservation,
    HistoryWrapper,
    MaskVelocityWrapper,
    TimeFeatureWrapper,
)
REMEDY = (
    "The statistics of NormalizeObservation cannot be saved with the policy then. Put that wrapper inside "
    "NormalizeObservation, or leave NormalizeObservation out and set hyperparameters: {normalize: true}."
)


def is_running(env: Env, kind: type[Any]) -> bool:
    """Whether a Normalize wrapper of this kind still updates statistics of its own."""
    return bool(_from_normalizer_outwards(env, kind, even_if_frozen=False))


def replace_normalize_observation(env: Env, even_if_frozen: bool) -> float | None:
    """Make the environment give raw observations. Returns the limit that it clipped normalised ones to.

    Returns None if there is nothing to replace. A wrapper with frozen statistics is a fixed function, and can stay.
    """
    stack = _from_normalizer_outwards(env, wrappers.NormalizeObservation, even_if_frozen)
    if not stack:
        return None
    limit = NO_CLIP
    dtype = np.float64 if is_wider_than_float32(stack[0].env.observation_space.dtype) else np.float32
    for wrapper in stack:
        if type(wrapper) in _REARRANGING:
            continue
        if getattr(type(wrapper), "observation", None) is wrappers.NormalizeObservation.observation:
            _pass_observations(wrapper, dtype)
        elif isinstance(wrapper, gymnasium.ObservationWrapper):
            clip = _clip_limit(wrapper, "observation", wrapper.env.observation_space.shape or ())
            if clip is None:
                raise BadInput.at("env", f"{name_of(wrapper)} changes the normalised observations. {REMEDY}")
            limit = min(limit, clip)
            _pass_observations(wrapper, dtype)
        elif inspection.has_custom_step(wrapper):
            _require_same_observations(wrapper)
    return limit


def replace_normalize_reward(env: Env, even_if_frozen: bool) -> float | None:
    """Make the environment give raw rewards. Returns the limit that it clipped normalised ones to, or None.

    If a wrapper around NormalizeReward does more than clip, both stay. That is safe, as no policy depends on rewards.
    """
    stack: list[Any] = _from_normalizer_outwards(env, wrappers.NormalizeReward, even_if_frozen)
    if not stack or type(stack[0]).step is not wrappers.NormalizeReward.step:
        return None
    normalizer = stack[0]
    clipping = [wrapper for wrapper in stack[1:] if may_change_rewards(wrapper)]
    limits = [NO_CLIP]
    for wrapper in clipping:
        clip = None if inspection.has_custom_step(wrapper) else _clip_limit(wrapper, "reward", ())
        if clip is None:
            return None
        limits.append(clip)
    normalizer.update_running_mean = False
    normalizer.step = lambda action: normalizer.env.step(action)
    for wrapper in clipping:
        wrapper.reward = lambda reward: reward
    return min(limits)


def _from_normalizer_outwards(env: Env, kind: type[Any], even_if_frozen: bool) -> list[Wrapper]:
    """The innermost Normalize wrapper of this kind and all the wrappers around it. It is empty if there is none."""
    stack: list[Any] = inspection.wrappers_of(env)[::-1]
    for index, wrapper in enumerate(stack):
        if isinstance(wrapper, kind) and (even_if_frozen or wrapper.update_running_mean):
            return stack[index:]
    return []


def _clip_limit(wrapper: Wrapper, method: str, shape: tuple[int, ...]) -> float | None:
    """The limit, if all that the method does is to clip values to plus or minus that limit."""
    inputs = [np.full(shape, sample) for sample in _SAMPLES]
    results = inspection.try_transform(wrapper, method, inputs)
    if results is None:
        return None
    limit = float(results.max())
    return limit if limit > 0 and np.allclose(results, np.clip(inputs, -limit, limit)) else None


def _pass_observations(wrapper: Any, dtype: type[np.floating[Any]]) -> None:
    """Make the wrapper hand on its observations unchanged."""
    # Values are not rounded to `dtype`, since many environments declare float32 and return float64.
    wrapper.observation = lambda observation: np.array(observation, np.result_type(np.asarray(observation), dtype))
    wrapper.observation_space = spaces.Box(-np.inf, np.inf, wrapper.observation_space.shape, dtype)
    if isinstance(wrapper, wrappers.NormalizeObservation):
        wrapper.update_running_mean = False


def _require_same_observations(wrapper: Wrapper) -> None:
    """Check at every step that the wrapper leaves observations unchanged, since only running its code can tell."""
    inner_observation: Any = None

    def remember(observation: Any, info: Any) -> None:
        nonlocal inner_observation
        inner_observation = np.array(observation, np.float32)

    def compare(observation: Any, info: Any) -> None:
        if not np.array_equal(np.asarray(observation, np.float32), inner_observation, equal_nan=True):
            raise InvalidEnvValue(f"has {name_of(wrapper)}, which changes the normalised observations. {REMEDY}")

    if not all(isinstance(layer.observation_space, spaces.Box) for layer in (wrapper, wrapper.env)):
        raise BadInput.at("env", f"{name_of(wrapper)} may change the normalised observations. {REMEDY}")
    inspection.add_listener(wrapper.env, remember)
    inspection.add_listener(wrapper, compare)
