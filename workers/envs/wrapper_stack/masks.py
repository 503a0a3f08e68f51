"""Finding and reading an environment's action masks, also where a wrapper hides them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from triga.core.spaces import MaskSource
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding import actions
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack.layers import Env, add_listener, has_custom_step, wrappers_of
from triga.workers.envs.wrappers import FrameSkip

KEY = "action_mask"
METHOD: MaskSource = "action_masks()"
INFO: MaskSource = "info['action_mask']"
OBSERVATION: MaskSource = "observation['action_mask']"


class MaskReader:
    """Reads the latest mask from one source. It watches an inner layer only where a wrapper could hide the mask."""

    def __init__(self, env: Env, source: MaskSource, choices: tuple[int, ...]) -> None:
        self._env, self._source, self._choices = env, source, choices
        self._inner_masks: list[Any] = []  # the latest of each watched layer, from the outermost
        self._stops: list[Callable[[], None]] = []
        self._is_in_result = True
        if source == OBSERVATION:
            layer = find_layer_observing_mask(env, choices) or env
            self._is_in_result = layer is env
            if layer is not env:
                self._watch(layer)
        elif source == INFO:
            for wrapper in filter(has_custom_step, wrappers_of(env)):
                self._watch(wrapper.env)

    def find(self, observation: Any, info: Any) -> Any:
        """The mask as the environment gave it, or None."""
        if self._source == METHOD:
            mask = self._env.get_wrapper_attr("action_masks")
            return mask() if callable(mask) else mask
        mask = self._take(observation, info) if self._is_in_result else None
        if mask is None:
            return next((inner for inner in self._inner_masks if inner is not None), None)
        return mask

    def read(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> Floats:
        mask = None if terminated else self.find(observation, info)
        if terminated or (truncated and mask is None and self._source == INFO):
            return np.ones(sum(self._choices), np.float32)  # there is no next action
        try:
            return actions.read_mask(mask, self._choices, may_be_empty=truncated)
        except InvalidEnvValue as fault:
            if self._env.action_space == getattr(self._env.unwrapped, "action_space", self._env.action_space):
                raise
            remedy = "A wrapper that changes the actions must give its own mask. action_masks: false ignores masks."
            raise InvalidEnvValue(f"{fault} {remedy}") from None

    def allows(self, action: Any, observation: Any, info: Any) -> bool:
        mask = self.find(observation, info)
        if mask is None:  # it comes from a wrapper further out
            return True
        options = np.ravel(action - getattr(self._env.action_space, "start", 0)).astype(int)
        firsts = np.cumsum(self._choices) - self._choices
        return bool(actions.read_mask(mask, self._choices, may_be_empty=False)[firsts + options].all())

    def remove_listeners(self) -> None:
        while self._stops:
            self._stops.pop()()

    def _take(self, observation: Any, info: Any) -> Any:
        holder = info if self._source == INFO else observation
        return holder.get(KEY) if isinstance(holder, Mapping) else None

    def _watch(self, layer: Env) -> None:
        index = len(self._inner_masks)
        self._inner_masks.append(None)

        def remember(observation: Any, info: Any) -> None:
            self._inner_masks[index] = self._take(observation, info)

        self._stops.append(add_listener(layer, remember))


def find_layer_observing_mask(env: Env, choices: tuple[int, ...]) -> Env | None:
    """The outermost layer whose Dict observation has the current mask, and not a stack of masks or a delayed one."""
    layers: list[Env] = [*wrappers_of(env), env.unwrapped]
    delays = [index for index, layer in enumerate(layers) if isinstance(layer, gymnasium.wrappers.DelayObservation)]
    sizes: dict[int, Env] = {}
    for layer in layers[max(delays, default=-1) + 1 :]:
        space = getattr(layer, "observation_space", None)
        if isinstance(space, spaces.Dict) and KEY in space.spaces:
            sizes.setdefault(_size(space[KEY]), layer)
    # If no layer has a mask of the right size, reading the outermost reports that.
    return sizes.get(sum(choices), next(iter(sizes.values()), None))


def stop_repeating_forbidden_actions(env: Env, source: MaskSource, choices: tuple[int, ...]) -> None:
    """Have FrameSkip hand control back to the agent once the mask forbids the action that it repeats."""
    for wrapper in wrappers_of(env):
        is_readable = source != METHOD or wrapper.env.has_wrapper_attr("action_masks")
        if isinstance(wrapper, FrameSkip) and wrapper.action_space == env.action_space and is_readable:
            wrapper.may_repeat = MaskReader(wrapper.env, source, choices).allows


def _size(space: spaces.Space[Any]) -> int:
    return sum(map(_size, space)) if isinstance(space, spaces.Tuple) else math.prod(space.shape or ())
