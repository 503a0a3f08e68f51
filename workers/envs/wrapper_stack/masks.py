"""Finds and reads an environment's action masks, even where a wrapper hides them."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from triga.core.spaces import MaskSource
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding import action_masks, actions
from triga.workers.envs.encoding.observations import subspaces
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack.inspection import Env, add_listener, has_custom_step, wrappers_of
from triga.workers.envs.wrappers import FrameSkip

KEY = "action_mask"
METHOD: MaskSource = "action_masks()"
INFO: MaskSource = "info['action_mask']"
OBSERVATION: MaskSource = "observation['action_mask']"


class MaskReader:
    """Reads the latest mask from one source. It listens to an inner layer only where a wrapper could hide the mask."""

    def __init__(self, env: Env, source: MaskSource, choices: tuple[int, ...]) -> None:
        self._env = env
        self._source = source
        self._choices = choices
        self._space = env.action_space
        self._inner_masks: list[Any] = []  # The latest mask of each layer that it listens to, outermost first.
        self._listeners = ExitStack()
        self._is_in_result = True
        if source == OBSERVATION:
            layer = find_layer_observing_mask(env, choices) or env
            self._is_in_result = layer is env
            if layer is not env:
                self._listen_to(layer)
        elif source == INFO:
            for wrapper in filter(has_custom_step, wrappers_of(env)):
                self._listen_to(wrapper.env)

    def find(self, observation: Any, info: Any) -> Any:
        """The mask as the environment gave it, or None."""
        if self._source == METHOD:
            mask = self._env.get_wrapper_attr("action_masks")
            return mask() if callable(mask) else mask
        mask = self._extract(observation, info) if self._is_in_result else None
        if mask is None:
            return next((inner for inner in self._inner_masks if inner is not None), None)
        return mask

    def read(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> Floats:
        mask = None if terminated else self.find(observation, info)
        if terminated or (truncated and mask is None and self._source == INFO):
            return np.ones(sum(self._choices), np.float32)  # There is no next action to mask.
        try:
            return action_masks.read_mask(mask, self._choices, truncated, self._space)
        except InvalidEnvValue as error:
            if self._env.action_space == getattr(self._env.unwrapped, "action_space", self._env.action_space):
                raise
            remedy = "A wrapper that changes the actions must give its own mask. action_masks: false ignores masks."
            raise InvalidEnvValue(f"{error} {remedy}") from None

    def allows(self, action: Any, observation: Any, info: Any) -> bool:
        mask = self.find(observation, info)
        if mask is None:  # The mask comes from a wrapper further out.
            return True
        options = actions.chosen_options(self._space, action)
        choice_offsets = np.cumsum(self._choices) - self._choices
        allowed = action_masks.read_mask(mask, self._choices, may_be_empty=False, space=self._space)
        return bool(allowed[choice_offsets + options].all())

    def remove_listeners(self) -> None:
        self._listeners.close()

    def _extract(self, observation: Any, info: Any) -> Any:
        container = info if self._source == INFO else observation
        return container.get(KEY) if isinstance(container, Mapping) else None

    def _listen_to(self, layer: Env) -> None:
        index = len(self._inner_masks)
        self._inner_masks.append(None)

        def remember(observation: Any, info: Any) -> None:
            self._inner_masks[index] = self._extract(observation, info)

        self._listeners.callback(add_listener(layer, remember))


def find_layer_observing_mask(env: Env, choices: tuple[int, ...]) -> Env | None:
    """The outermost layer whose Dict observation has the current mask, and not a stack of masks or a delayed one."""
    layers: list[Env] = [*wrappers_of(env), env.unwrapped]
    delays = [index for index, layer in enumerate(layers) if isinstance(layer, gymnasium.wrappers.DelayObservation)]
    layers_by_mask_size: dict[int, Env] = {}
    for layer in layers[max(delays, default=-1) + 1 :]:
        space = getattr(layer, "observation_space", None)
        if isinstance(space, spaces.Dict) and KEY in space.spaces:
            layers_by_mask_size.setdefault(_mask_size(space[KEY]), layer)
    # If no layer has a mask of the right size, reading the outermost reports that.
    outermost = next(iter(layers_by_mask_size.values()), None)
    return layers_by_mask_size.get(sum(choices), outermost)


def stop_repeating_forbidden_actions(env: Env, source: MaskSource, choices: tuple[int, ...]) -> None:
    """Have FrameSkip hand control back to the agent once the mask forbids the action that it repeats."""
    for wrapper in wrappers_of(env):
        is_readable = source != METHOD or wrapper.env.has_wrapper_attr("action_masks")
        if isinstance(wrapper, FrameSkip) and wrapper.action_space == env.action_space and is_readable:
            wrapper.may_repeat = MaskReader(wrapper.env, source, choices).allows


def _mask_size(space: spaces.Space[Any]) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(_mask_size(part) for _, part in subspaces(space))
    return math.prod(space.shape or ())
