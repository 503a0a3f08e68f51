"""A Gymnasium environment held to its word: every value is checked, and a fault names the step."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from triga.kernels.interfaces import Floats
from triga.workers.environment_calls import watched
from triga.workers.envs import actions, loading, observations, pictures
from triga.workers.envs.faults import OLD_INTERFACE, EnvironmentFault, Misbehaviour, describe_exception
from triga.workers.fields import FLOAT32_MAX
from triga.workers.problems import BadInput, shorten
from triga.workers.spaces import MaskSource, Spaces

# Where an environment that resets itself leaves the episode's real last observation.
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
_MASK = "action_mask"
_RESULTS = "(observation, reward, terminated, truncated, info)"


class Recipe(NamedTuple):
    id: str
    kwargs: Mapping[str, Any] = {}
    wrappers: Sequence[Mapping[str, Mapping[str, Any]]] = ()
    masks: MaskSource | None = None
    keeps_bytes: bool = False  # of pictures, for a convolutional network


class Environment:
    """Its observations are flat vectors, followed by their action masks if it has any."""

    @watched
    def __init__(self, recipe: Recipe, step_label: str = "step") -> None:
        self.id = env_id = recipe.id
        self.steps = 0
        self.step_label = step_label
        self._has_stepped = False
        self.gymnasium = env = loading.make(env_id, copy.deepcopy(recipe.kwargs), copy.deepcopy(recipe.wrappers))
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gymnasium.Space):
                with contextlib.suppress(Exception):
                    env.close()
                raise BadInput.at("env", f"{env_id} must set self.{name} to one of gymnasium.spaces in __init__.")
        self.spaces = Spaces(
            observations=_one_line(env.observation_space),
            actions=_one_line(env.action_space),
            masks=recipe.masks,
            picture=pictures.shape_of(env.observation_space),
            stack=_stack_size(env),
            **observations.describe(env.observation_space),
            **actions.describe(env.action_space),
        )
        self._masks = recipe.masks
        self.game = _game_of(env)
        self.time_limit = (env.spec.max_episode_steps if env.spec else None) or getattr(self.game, "time_limit", None)
        self._encode = (pictures if recipe.keeps_bytes else observations).encoder(env.observation_space)
        self._step = env.step
        _unreset_beneath_wrappers(env)

    def keep_bytes(self) -> None:
        self._encode = pictures.encoder(self.gymnasium.observation_space)

    def find_masks(self) -> MaskSource | None:
        """Look for action masks, which may take a reset, and use them from now on."""
        env = self.gymnasium
        if self.spaces.choices and self.spaces.features:
            if env.has_wrapper_attr("action_masks"):
                self._masks = "action_masks()"
            elif isinstance(env.observation_space, gymnasium.spaces.Dict) and _MASK in env.observation_space.spaces:
                self._masks = "observation['action_mask']"
            else:
                self.reset(seed=0)
                self._masks = "info['action_mask']" if _MASK in self._reset_info else None
        self.spaces = self.spaces.model_copy(update={"masks": self._masks})
        return self._masks

    def require_spaces_of(self, usual: "Environment", field: str) -> None:
        """So that one policy plays both. Bounds of observations may differ, since no policy reads them."""
        ours, theirs = self.spaces, usual.spaces
        is_alike = (ours.features, ours.picture) == (theirs.features, theirs.picture)
        if not is_alike or self.gymnasium.action_space != usual.gymnasium.action_space:
            raise BadInput.at(
                field,
                f"Another instance has other spaces: {ours.observations} and {ours.actions}, where training has "
                f"{theirs.observations} and {theirs.actions}.",
            )

    @watched
    def reset(self, seed: int | None = None) -> Floats:
        try:
            result = self.gymnasium.reset(seed=seed)
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
                raise Misbehaviour(f"returned {shorten(result)} from reset. {OLD_INTERFACE}")
            self._reset_info = result[1] or {}
            vector = self._encode(result[0])
            return self._with_mask(vector, result[0], self._reset_info, ended=False) if self._masks else vector
        except (Exception, SystemExit) as error:
            when = f"In reset, after {self.step_label} {self.steps}" if self.steps else "In reset"
            raise self._fault(error, when) from _cause(error)

    @watched
    def step(self, action: Any) -> tuple[Floats, float, bool, bool, Mapping[Any, Any]]:
        self.steps += 1
        try:
            result: Any = self._step(action)
            if type(result) is not tuple or len(result) != 5:
                _require_five(result)
            observation, reward, terminated, truncated, info = result
            if type(reward) is not float:
                reward = float(_single(reward, "a reward that is not one number"))
            if not -FLOAT32_MAX < reward < FLOAT32_MAX:
                raise Misbehaviour(f"returned a reward that is not finite in float32: {reward}.")
            if type(terminated) is not bool:
                terminated = _flag(terminated, "terminated")
            if type(truncated) is not bool:
                truncated = _flag(truncated, "truncated")
            if type(info) is not dict:
                info = _mapping(info)
            if info and (terminated or truncated):
                observation = _last_observation(observation, info)
            vector = self._encode(observation)
            if self._masks:
                vector = self._with_mask(vector, observation, info, terminated or truncated, terminated)
        except (Exception, SystemExit) as error:
            raise self._fault(error, f"At {self.step_label} {self.steps}") from _cause(error)
        self._has_stepped = True
        return vector, reward, terminated, truncated, info

    @watched
    def close(self) -> str | None:
        """What went wrong, if anything. It is too late by now to fail a run for it."""
        try:
            self.gymnasium.close()
        except (Exception, SystemExit) as error:
            return f"Closing {self.id} raised {describe_exception(error)}"
        return None

    def _with_mask(
        self, vector: Floats, observation: Any, info: Mapping[Any, Any], ended: bool, terminated: bool = False
    ) -> Floats:
        choices = self.spaces.choices
        if terminated or (ended and self._masks == "info['action_mask']" and _MASK not in info):
            mask: Any = np.ones(sum(choices))  # there is no next action
        elif self._masks == "action_masks()":
            mask = self.gymnasium.get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        else:
            mask = (info if self._masks == "info['action_mask']" else observation).get(_MASK)
        return np.concatenate((vector, actions.read_mask(mask, choices, may_be_empty=ended)))

    def _fault(self, error: BaseException, when: str) -> BaseException:
        if isinstance(error, MemoryError):
            return error
        what = str(error) if isinstance(error, Misbehaviour) else f"raised {describe_exception(error)}"
        # Gymnasium's wrappers trip over the old interface before its values get here.
        signs = ("argument 'seed'", "argument 'options'", "expected 5, got 4")
        if not isinstance(error, Misbehaviour) and any(sign in what for sign in signs):
            what += f" {OLD_INTERFACE}"
        return EnvironmentFault(f"{when}, the environment {self.id} {what}", at_once=not self._has_stepped)


def _stack_size(env: gymnasium.Env[Any, Any]) -> int:
    size = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
    return size if type(size) is int and size > 0 else 1


def _game_of(layer: Any) -> Any:
    """Its AtariWrapper, if it has one."""
    while isinstance(layer, gymnasium.Wrapper):
        if hasattr(layer, "has_lost_life"):
            return layer
        layer = layer.env
    return None


def _last_observation(returned: Any, info: Mapping[Any, Any]) -> Any:
    return next((info[key] for key in _FINAL_OBSERVATION_KEYS if info.get(key) is not None), returned)


def _unreset_beneath_wrappers(layer: Any) -> None:
    """A wrapper that changes observations would miss a last one that is left in info. Hand it that one instead."""
    while isinstance(layer, gymnasium.Wrapper):
        inner: Any = layer.env
        if isinstance(layer, gymnasium.ObservationWrapper) or layer.observation_space is not inner.observation_space:
            inner.step = partial(_step_without_reset, inner.step)
        layer = inner


def _step_without_reset(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    if isinstance(result, tuple) and len(result) == 5 and isinstance(info := result[4], Mapping) and any(result[2:4]):
        rest = {key: value for key, value in info.items() if key not in _FINAL_OBSERVATION_KEYS}
        return _last_observation(result[0], info), *result[1:4], rest
    return result


def _cause(error: BaseException) -> BaseException | None:
    """Only the environment's own traceback is worth showing."""
    return None if isinstance(error, Misbehaviour | MemoryError) else error


def _require_five(result: Any) -> None:
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 4:
        raise Misbehaviour(f"returned four values from step. {OLD_INTERFACE}")
    if count != 5:
        raise Misbehaviour(f"returned {shorten(result)} from step, which must return {_RESULTS}.")


def _single(value: Any, fault: str) -> Any:
    """The one number in a scalar, an array or a list."""
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        return value
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return array.item()
    raise Misbehaviour(f"returned {fault}: {shorten(value)}. step must return {_RESULTS}.")


def _flag(value: Any, name: str) -> bool:
    fault = f"a {name} flag that is not True or False"
    flag = value is not None and _single(value, fault)
    if flag not in (0, 1):
        raise Misbehaviour(f"returned {fault}: {shorten(value)}. step must return {_RESULTS}.")
    return bool(flag)


def _mapping(info: Any) -> Mapping[Any, Any]:
    if not isinstance(info, Mapping | None):
        raise Misbehaviour(f"returned an info that is not a dict: {shorten(info)}. step must return {_RESULTS}.")
    return info or {}


def _one_line(space: gymnasium.Space[Any]) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 200 else f"{text[:120]} ... {text[-60:]}"
