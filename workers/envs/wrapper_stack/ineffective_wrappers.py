"""Finds a spec's wrappers that would change neither a space nor a value, and says how to get the intended effect."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from triga.core.errors import Problem
from triga.core.spec import Spec
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.wrapper_stack.inspection import has_custom_step, name_of, wrappers_of
from triga.workers.envs.wrappers import FrameSkip


def find_errors(spec: Spec, env: EnvAdapter) -> list[Problem]:
    """These errors refuse a launch. An existing run goes on with such wrappers, since they do it no harm."""
    return [
        Problem("wrappers", f"{name_of(wrapper)} would have no effect: {reason}")
        for wrapper in reversed(env.spec_wrappers)
        for reason in _reasons_without_effect(wrapper, spec, env)
    ]


def _reasons_without_effect(wrapper: Any, spec: Spec, env: EnvAdapter) -> Iterator[str]:
    kind, inner = type(wrapper), wrapper.env
    if kind is wrappers.TimeLimit and "max_episode_steps" not in spec.evaluation.env_kwargs:
        yield from _inner_limit_comes_first(wrapper, spec, env)
    elif kind is wrappers.RescaleAction and wrapper.action_space == inner.action_space:
        yield f"the actions are {inner.action_space} already. Leave it out, or give the range that the agent acts in."
    elif kind is wrappers.ClipAction and np.isinf([inner.action_space.low, inner.action_space.high]).all():
        yield (
            "the actions have no bounds to clip to. Give the environment's action_space bounds, and Triga keeps every "
            "action within them."
        )
    elif kind is wrappers.FilterObservation and len(wrapper.observation_space) == len(inner.observation_space):
        yield "filter_keys names every part of the observation. List only the parts to keep."
    elif kind is FrameSkip and wrapper.skip == 1:
        yield "skip: 1 takes each action once. Leave it out, or give a skip of 2 or more."


def _inner_limit_comes_first(wrapper: Any, spec: Spec, env: EnvAdapter) -> Iterator[str]:
    inner_steps = 1  # The steps that the current layer takes for each step of the wrapper.
    layer: Any
    for layer in wrappers_of(wrapper.env):
        if has_custom_step(layer) or layer is env.atari:  # Either may go on past an inner limit.
            return
        if isinstance(layer, FrameSkip) and not layer.may_repeat:  # A mask may cut any repetition short.
            inner_steps *= layer.skip
        elif isinstance(layer, wrappers.TimeLimit):
            limit = math.ceil(layer._max_episode_steps / inner_steps)
            if limit <= wrapper._max_episode_steps:
                remedy = _how_to_raise_limit(layer, wrapper._max_episode_steps * inner_steps, spec, env)
                yield f"episodes already end after {limit:,} steps. {remedy}"
                return


def _how_to_raise_limit(inner_limit: Any, wanted_steps: int, spec: Spec, env: EnvAdapter) -> str:
    if inner_limit._max_episode_steps >= wanted_steps:
        return "Leave it out."
    if inner_limit in env.spec_wrappers:
        return "Leave out the earlier TimeLimit."
    registered = getattr(gymnasium.registry.get(spec.env.rpartition(":")[2]), "max_episode_steps", None)
    if inner_limit._max_episode_steps == spec.env_kwargs.get("max_episode_steps", registered):
        return f"For longer ones, leave it out and set env_kwargs: {{max_episode_steps: {wanted_steps}}}."
    return "For longer ones, change the TimeLimit that the environment's own code puts around it."
