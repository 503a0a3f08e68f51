"""A Gymnasium environment held to its word: every value is checked, and a fault names the step."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from triga.core.error_text import OLD_INTERFACE, EnvError, InvalidEnvValue, describe_exception, user_traceback
from triga.core.errors import BadInput, shorten
from triga.core.fields import FLOAT32_MAX
from triga.core.spaces import MaskSource, Preprocessing, Spaces
from triga.kernels.interfaces import Floats
from triga.workers.envs import global_rngs, loading
from triga.workers.envs.call_tracking import tracked
from triga.workers.envs.encoding import actions, images, observations, precision
from triga.workers.envs.wrapper_stack import masks, normalize_wrappers, raw_returns

# Where an environment that resets itself leaves the episode's real last observation.
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
_RESULTS = "(observation, reward, terminated, truncated, info)"


class EnvConfig(NamedTuple):
    id: str
    kwargs: Mapping[str, Any] = {}
    wrappers: Sequence[Mapping[str, Mapping[str, Any]]] = ()
    masks: MaskSource | None = None
    keeps_image_bytes: bool = False  # of pictures, for a convolutional network
    preprocessing: Preprocessing | None = Preprocessing()  # None leaves Gymnasium's Normalize wrappers running


class EnvAdapter:
    """Its observations are flat vectors, followed by their action masks if it has any."""

    @tracked
    def __init__(self, recipe: EnvConfig, step_label: str = "step") -> None:
        self.id = env_id = recipe.id
        self.steps = 0
        self.step_label = step_label
        self._has_stepped = False
        env, self.spec_wrappers = loading.make_env(env_id, copy.deepcopy(recipe.kwargs), copy.deepcopy(recipe.wrappers))
        self.gym_env = env
        try:
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gymnasium.Space):
                    raise BadInput.at("env", f"{env_id} must set self.{name} to one of gymnasium.spaces in __init__.")
            preprocessing = _replace_normalize_wrappers(env, recipe.preprocessing)
        except BadInput:
            self.close()
            raise
        self.spaces = Spaces(
            observations=_one_line(env.observation_space),
            actions=_one_line(env.action_space),
            image_shape=images.shape_of(env.observation_space),
            stack=_stack_size(env),
            preprocessing=preprocessing,
            **observations.describe(env.observation_space),
            **actions.describe(env.action_space),
        )
        self.atari = _game_of(env)
        self.time_limit = (env.spec.max_episode_steps if env.spec else None) or getattr(self.atari, "time_limit", None)
        self._encode = precision.make_encoder(env.observation_space, self.spaces.offsets)
        self._lost_digits: precision.PrecisionMonitor | None = None
        if recipe.keeps_image_bytes:
            self.keep_image_bytes()
        _unreset_beneath_wrappers(env)
        self.raw_return = raw_returns.track_raw_return(env, self.spec_wrappers)
        self._step = env.step
        self._masks: masks.MaskReader | None = None
        if recipe.masks:
            self._use_masks(recipe.masks)

    def keep_image_bytes(self) -> None:
        self._encode = images.make_encoder(self.gym_env.observation_space)

    def find_masks(self, beneath_wrappers: bool = True) -> MaskSource | None:
        """Look for action masks, which may take a reset, and use them from now on."""
        if self.spaces.choices and self.spaces.features and (source := self._mask_source(beneath_wrappers)):
            self._use_masks(source)
        return self.spaces.masks

    def find_offsets(self) -> None:
        """Look for features that are too large for float32, which takes a reset, and shift them from now on."""
        self.reset(seed=0)
        space, preprocessing = self.gym_env.observation_space, self.spaces.preprocessing
        assert preprocessing
        offsets = precision.find_offsets(space, self._last_reset[0])
        preprocessing = preprocessing.model_copy(update={"offsets": offsets})
        self.spaces = self.spaces.model_copy(update={"preprocessing": preprocessing})
        self._encode = precision.make_encoder(space, offsets)

    def monitor_precision(self) -> None:
        """Sample the next observations for `lost_digits`. Later steps cost no more than before."""
        if self._lost_digits or self.spaces.image_shape:
            return
        encode = self._encode
        self._lost_digits = sampler = precision.PrecisionMonitor(self.gym_env.observation_space, self.spaces.offsets)

        def encode_and_sample(observation: Any) -> Floats:
            vector = encode(observation)
            if not sampler.add(observation):
                self._encode = encode
            return vector

        self._encode = encode_and_sample

    def precision_warning(self) -> str | None:
        """A warning that names the features whose values float32 could not tell apart, if there were any."""
        return self._lost_digits.warning() if self._lost_digits else None

    def episode_return(self, wrapped_return: float) -> float:
        """The return of the episode so far in the environment's own rewards, given the sum of those from `step`."""
        if self.raw_return and self.raw_return.total is not None:
            return self.raw_return.total
        return wrapped_return

    def require_same_spaces(self, usual: "EnvAdapter", field: str) -> None:
        """So that one policy plays both. Bounds of observations may differ, since no policy reads them."""
        ours, theirs = self.spaces, usual.spaces
        is_alike = (ours.features, ours.image_shape) == (theirs.features, theirs.image_shape)
        if not is_alike or self.gym_env.action_space != usual.gym_env.action_space:
            raise BadInput.at(
                field,
                f"Another instance has other spaces: {ours.observations} and {ours.actions}, where training has "
                f"{theirs.observations} and {theirs.actions}.",
            )

    @tracked
    def reset(self, seed: int | None = None) -> Floats:
        try:
            if seed is not None:
                global_rngs.seed_spaces(self.gym_env, seed)
            result = self.gym_env.reset(seed=seed)
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
                raise InvalidEnvValue(f"returned {shorten(result)} from reset. {OLD_INTERFACE}")
            self._last_reset = result
            if self.raw_return:
                self.raw_return.total = None
            vector = self._encode(result[0])
            return np.concatenate((vector, self._masks.read(*result))) if self._masks else vector
        except (Exception, SystemExit) as error:
            when = f"In reset, after {self.step_label} {self.steps}" if self.steps else "In reset"
            raise self._fault(error, when) from _cause(error)

    @tracked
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
                raise InvalidEnvValue(f"returned a reward that is not finite in float32: {reward}.")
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
                vector = np.concatenate((vector, self._masks.read(observation, info, terminated, truncated)))
        except (Exception, SystemExit) as error:
            raise self._fault(error, f"At {self.step_label} {self.steps}") from _cause(error)
        self._has_stepped = True
        return vector, reward, terminated, truncated, info

    @tracked
    def close(self) -> str | None:
        """What went wrong, if anything. It is too late by now to fail a run for it."""
        try:
            self.gym_env.close()
        except (Exception, SystemExit) as error:
            return f"Closing {self.id} raised {describe_exception(error)}"
        return None

    def _mask_source(self, beneath_wrappers: bool) -> MaskSource | None:
        """A mask that comes through the wrappers takes precedence over one that they hide."""
        env, choices = self.gym_env, self.spaces.choices
        if env.has_wrapper_attr("action_masks"):
            return masks.METHOD
        if isinstance(env.observation_space, gymnasium.spaces.Dict) and masks.KEY in env.observation_space.spaces:
            return masks.OBSERVATION
        in_info = masks.MaskReader(env, masks.INFO, choices)
        self.reset(seed=0)
        in_info.stop_watching()
        if masks.KEY in (self._last_reset[1] or {}):
            return masks.INFO
        if not beneath_wrappers:
            return None
        if masks.find_layer_observing_mask(env, choices):
            return masks.OBSERVATION
        return None if in_info.find(*self._last_reset) is None else masks.INFO

    def _use_masks(self, source: MaskSource) -> None:
        self.spaces = self.spaces.model_copy(update={"masks": source})
        self._masks = masks.MaskReader(self.gym_env, source, self.spaces.choices)
        masks.stop_repeating_forbidden_actions(self.gym_env, source, self.spaces.choices)

    def _fault(self, error: BaseException, when: str) -> BaseException:
        if isinstance(error, MemoryError):
            return error
        what = str(error) if isinstance(error, InvalidEnvValue) else f"raised {describe_exception(error)}"
        # Gymnasium's wrappers trip over the old interface before its values get here.
        signs = ("argument 'seed'", "argument 'options'", "expected 5, got 4")
        if not isinstance(error, InvalidEnvValue) and any(sign in what for sign in signs):
            what += f" {OLD_INTERFACE}"
        if not (self._has_stepped or isinstance(error, InvalidEnvValue)):  # a refusal shows only this message
            what += user_traceback(error)
        return EnvError(f"{when}, the environment {self.id} {what}", at_once=not self._has_stepped)


def _replace_normalize_wrappers(env: gymnasium.Env[Any, Any], wanted: Preprocessing | None) -> Preprocessing | None:
    """What training replaced is replaced in every instance, even in one that is made with frozen statistics."""
    if wanted is None:
        return None
    return Preprocessing(
        observation_clip=normalize_wrappers.replace_normalize_observation(env, bool(wanted.observation_clip)),
        reward_clip=normalize_wrappers.replace_normalize_reward(env, bool(wanted.reward_clip)),
        offsets=wanted.offsets,
    )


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
    return None if isinstance(error, InvalidEnvValue | MemoryError) else error


def _require_five(result: Any) -> None:
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 4:
        raise InvalidEnvValue(f"returned four values from step. {OLD_INTERFACE}")
    if count != 5:
        raise InvalidEnvValue(f"returned {shorten(result)} from step, which must return {_RESULTS}.")


def _single(value: Any, fault: str) -> Any:
    """The one number in a scalar, an array or a list."""
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        return value
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return array.item()
    raise InvalidEnvValue(f"returned {fault}: {shorten(value)}. step must return {_RESULTS}.")


def _flag(value: Any, name: str) -> bool:
    fault = f"a {name} flag that is not True or False"
    flag = value is not None and _single(value, fault)
    if flag not in (0, 1):
        raise InvalidEnvValue(f"returned {fault}: {shorten(value)}. step must return {_RESULTS}.")
    return bool(flag)


def _mapping(info: Any) -> Mapping[Any, Any]:
    if not isinstance(info, Mapping | None):
        raise InvalidEnvValue(f"returned an info that is not a dict: {shorten(info)}. step must return {_RESULTS}.")
    return info or {}


def _one_line(space: gymnasium.Space[Any]) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 200 else f"{text[:120]} ... {text[-60:]}"
