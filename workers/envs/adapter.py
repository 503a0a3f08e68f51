"""Wraps one Gymnasium environment, so that every value is checked and an error names its step."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from triga.core.curriculum_settings import CurriculumSettings
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.fields import FLOAT32_MAX
from triga.core.spaces import MaskSource, Preprocessing, Spaces
from triga.kernels.interfaces import Floats
from triga.workers.envs import global_rngs, loading, step_results
from triga.workers.envs.current_call import tracked, tracked_step
from triga.workers.envs.encoding import actions, critic_only, images, observations, precision
from triga.workers.envs.errors import OLD_INTERFACE, EnvError, InvalidEnvValue, user_traceback
from triga.workers.envs.goals.infos import write_info
from triga.workers.envs.levels import LevelSetter
from triga.workers.envs.wrapper_stack import autoreset, masks, normalize_wrappers, raw_returns
from triga.workers.envs.wrapper_stack.inspection import Env, wrappers_of

# Gymnasium's wrappers raise errors with these words for the old interface, before its values reach the adapter.
_OLD_INTERFACE_MESSAGES = ("argument 'seed'", "argument 'options'", "expected 5, got 4")
_INPUT_FIELDS = ("features", "image_shape", "image_parts")  # of Spaces


class EnvConfig(NamedTuple):
    """All that is needed to make an instance of an environment, in this process or another."""

    id: str
    kwargs: Mapping[str, Any] = {}
    wrappers: Sequence[Mapping[str, Mapping[str, Any]]] = ()
    masks: MaskSource | None = None
    image_starts: Sequence[int] = ()  # These identify the images that stay bytes, for convolutional networks.
    preprocessing: Preprocessing | None = Preprocessing()  # None leaves Gymnasium's Normalize wrappers running.
    curriculum: CurriculumSettings | None = None
    level: int = 0  # The curriculum's level at the first reset.

    def for_evaluation(self, *overrides: Mapping[str, Any]) -> "EnvConfig":
        """The arguments with each override merged in, and a curriculum's last level unless an override names it."""
        config = self._replace(kwargs=loading.override_kwargs(self.id, self.kwargs, *overrides))
        if not self.curriculum or any(map(self.curriculum.is_overridden_by, overrides)):
            return config._replace(curriculum=None, level=0)
        return config._replace(level=self.curriculum.last_level)


class EnvAdapter:
    """One instance of an environment. Its observations are flat vectors, followed by the action mask if it has one."""

    @tracked
    def __init__(self, config: EnvConfig, step_label: str = "step") -> None:
        self.id = config.id
        self.steps = 0
        self.step_label = step_label  # Messages put it before the step's number.
        self._has_stepped = False
        kwargs, wrappers = copy.deepcopy(config.kwargs), copy.deepcopy(config.wrappers)  # A constructor may alter them.
        env, self.spec_wrappers = loading.make_env(config.id, kwargs, wrappers)
        self.gym_env = env
        try:
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gymnasium.Space):
                    raise BadInput.at("env", f"{self.id} must set self.{name} to one of gymnasium.spaces in __init__.")
            action_fields = actions.describe(env.action_space)
            preprocessing = _replace_normalize_wrappers(env, config.preprocessing)
            self.level_setter = LevelSetter(env, self.id, config.curriculum) if config.curriculum else None
        except BadInput:
            self.close()
            raise
        self.spaces = Spaces(
            observations=_one_line(env.observation_space),
            actions=_one_line(env.action_space),
            stack=_stack_size(env),
            preprocessing=preprocessing,
            **observations.describe(env.observation_space),
            **images.describe(env.observation_space),
            **critic_only.describe(env.observation_space),
            **action_fields,
        )
        self.atari = _find_atari_wrapper(env)
        registered_limit = env.spec.max_episode_steps if env.spec else None
        self.time_limit = registered_limit or getattr(self.atari, "time_limit", None)
        self.keep_image_bytes(config.image_starts)
        self._precision_monitor: precision.PrecisionMonitor | None = None
        autoreset.pass_final_observations_to_wrappers(env)
        self.raw_return = raw_returns.track_raw_return(env, self.spec_wrappers)
        self._step = env.step
        self.episode_level = 0  # The curriculum's level when the current episode began.
        self._wanted_level = config.level
        self._applied_level: int | None = None
        self._masks: masks.MaskReader | None = None
        if config.masks:
            self._use_masks(config.masks)

    @tracked
    def reset(self, seed: int | None = None) -> Floats:
        if self.level_setter:
            self._apply_wanted_level(self.level_setter)
            self.episode_level = self._wanted_level
        try:
            if seed is not None:
                global_rngs.seed_spaces(self.gym_env, seed)
            result = self.gym_env.reset(seed=seed)
            step_results.require_reset_result(result)
            observation, info = result
            self._reset_observation, self._reset_info = observation, info
            if self.raw_return:
                self.raw_return.total = None
            vector = self._encode(observation)
            return np.concatenate((vector, self._masks.read(observation, info))) if self._masks else vector
        except (Exception, SystemExit) as error:
            when = f"In reset, after {self.step_label} {self.steps}" if self.steps else "In reset"
            raise self._explain(error, when) from _cause_to_show(error)

    @tracked_step
    def step(self, action: Any) -> tuple[Floats, float, bool, bool, Mapping[Any, Any]]:
        self.steps += 1
        try:
            result: Any = self._step(action)
            # Each exact type is tested here, so that the usual case costs no call.
            if type(result) is not tuple or len(result) != 5:
                step_results.require_five_values(result)
            observation, reward, terminated, truncated, info = result
            if type(reward) is not float:
                reward = step_results.as_reward(reward)
            if not -FLOAT32_MAX < reward < FLOAT32_MAX:
                raise InvalidEnvValue(f"returned a reward that is not finite in float32: {reward}.")
            if type(terminated) is not bool:
                terminated = step_results.as_flag(terminated, "terminated")
            if type(truncated) is not bool:
                truncated = step_results.as_flag(truncated, "truncated")
            if type(info) is not dict:
                info = step_results.as_info(info)
            if info and (terminated or truncated):
                observation = autoreset.final_observation(observation, info)
            vector = self._encode(observation)
            if self._masks:
                vector = np.concatenate((vector, self._masks.read(observation, info, terminated, truncated)))
        except (Exception, SystemExit) as error:
            raise self._explain(error, f"At {self.step_label} {self.steps}") from _cause_to_show(error)
        self._has_stepped = True
        return vector, reward, terminated, truncated, info

    @tracked
    def close(self) -> str | None:
        """Returns a warning if closing raised an error, since it is too late by now to fail a run for that."""
        try:
            self.gym_env.close()
        except (Exception, SystemExit) as error:
            return f"Closing {self.id} raised {describe_exception(error)}"
        return None

    @tracked
    def set_level(self, level: int, at_once: bool = False) -> None:
        """The level holds from the next reset, unless `at_once` or the curriculum says otherwise."""
        self._wanted_level, setter = level, self.level_setter
        if setter and (at_once or setter.curriculum.mid_episode):
            self._apply_wanted_level(setter)

    def episode_return(self, wrapped_return: float) -> float:
        """The return of the episode so far in the environment's own rewards, given the sum of those from `step`."""
        if self.raw_return and self.raw_return.total is not None:
            return self.raw_return.total
        return wrapped_return

    def keep_image_bytes(self, image_starts: Sequence[int]) -> None:
        self._image_starts = image_starts
        self.vector_space = images.vector_parts(self.gym_env.observation_space, image_starts)
        self._encode = images.make_encoder(self.gym_env.observation_space, image_starts, self.spaces.offsets)

    def copy_infos_to(self, words: Floats) -> None:
        """Pack each step's info into this array from now on."""
        step = self._step

        def step_and_copy_info(action: Any) -> Any:
            result = step(action)
            step_results.require_five_values(result)
            write_info(step_results.as_info(result[4]), words)
            return result

        self._step = step_and_copy_info

    def find_masks(self, beneath_wrappers: bool = True) -> MaskSource | None:
        """Look for action masks, which may take a reset, and use them from now on."""
        if self.spaces.choices and self.spaces.features:
            source = self._find_mask_source(beneath_wrappers)
            if source:
                self._use_masks(source)
        return self.spaces.masks

    def find_offsets(self) -> None:
        """Look for features that are too large for float32, which takes a reset, and shift them from now on."""
        self.reset(seed=0)
        preprocessing = self.spaces.preprocessing
        assert preprocessing
        offsets = precision.find_offsets(self.vector_space, self._reset_observation)
        preprocessing = preprocessing.model_copy(update={"offsets": offsets})
        self.spaces = self.spaces.model_copy(update={"preprocessing": preprocessing})
        self.keep_image_bytes(self._image_starts)

    def monitor_precision(self) -> None:
        """Sample the next observations for `precision_warning`. The steps after those cost no more than before."""
        if self._precision_monitor or self.spaces.image_shape or not gymnasium.spaces.flatdim(self.vector_space):
            return
        encode = self._encode
        monitor = precision.PrecisionMonitor(self.vector_space, self.spaces.offsets)

        def encode_and_sample(observation: Any) -> Floats:
            vector = encode(observation)
            if not monitor.add(observation):
                self._encode = encode
            return vector

        self._precision_monitor = monitor
        self._encode = encode_and_sample

    def precision_warning(self) -> str | None:
        """A warning that names the features whose values float32 could not tell apart, if there were any."""
        return self._precision_monitor.warning() if self._precision_monitor else None

    def require_same_spaces(self, training_env: "EnvAdapter", field: str) -> None:
        """One policy must be able to act in both. The bounds of observations may differ, as no policy reads them."""
        spaces, expected = self.spaces, training_env.spaces
        has_same_inputs = all(getattr(spaces, name) == getattr(expected, name) for name in _INPUT_FIELDS)
        if not has_same_inputs or not actions.is_same_space(
            self.gym_env.action_space, training_env.gym_env.action_space
        ):
            raise BadInput.at(
                field,
                f"Another instance has other spaces: {spaces.observations} and {spaces.actions}, where training has "
                f"{expected.observations} and {expected.actions}.",
            )

    def _apply_wanted_level(self, setter: LevelSetter) -> None:
        if self._applied_level != self._wanted_level:
            setter.apply(self._wanted_level, at_startup=not self._has_stepped)
            self._applied_level = self._wanted_level

    def _find_mask_source(self, beneath_wrappers: bool) -> MaskSource | None:
        """A mask that comes through the wrappers takes precedence over one that they hide."""
        env, choices = self.gym_env, self.spaces.choices
        if env.has_wrapper_attr("action_masks"):
            return masks.METHOD
        if isinstance(env.observation_space, gymnasium.spaces.Dict) and masks.KEY in env.observation_space.spaces:
            return masks.OBSERVATION
        info_reader = masks.MaskReader(env, masks.INFO, choices)
        self.reset(seed=0)
        info_reader.remove_listeners()
        if masks.KEY in (self._reset_info or {}):
            return masks.INFO
        if not beneath_wrappers:
            return None
        if masks.find_layer_observing_mask(env, choices):
            return masks.OBSERVATION
        return None if info_reader.find(self._reset_observation, self._reset_info) is None else masks.INFO

    def _use_masks(self, source: MaskSource) -> None:
        self.spaces = self.spaces.model_copy(update={"masks": source})
        self._masks = masks.MaskReader(self.gym_env, source, self.spaces.choices)
        masks.stop_repeating_forbidden_actions(self.gym_env, source, self.spaces.choices)

    def _explain(self, error: BaseException, when: str) -> BaseException:
        """The error to raise in place of one from `reset` or `step`."""
        if isinstance(error, MemoryError):
            return error
        if isinstance(error, InvalidEnvValue):
            what = str(error)
        else:
            what = f"raised {describe_exception(error)}"
            if any(message in what for message in _OLD_INTERFACE_MESSAGES):
                what += f" {OLD_INTERFACE}"
            if not self._has_stepped:  # A refused launch shows only this message.
                what += user_traceback(error)
        return EnvError(f"{when}, the environment {self.id} {what}", at_startup=not self._has_stepped)


def _replace_normalize_wrappers(env: Env, wanted: Preprocessing | None) -> Preprocessing | None:
    """What training replaced is replaced in every instance, even in one that is made with frozen statistics."""
    if wanted is None:
        return None
    return Preprocessing(
        observation_clip=normalize_wrappers.replace_normalize_observation(env, bool(wanted.observation_clip)),
        reward_clip=normalize_wrappers.replace_normalize_reward(env, bool(wanted.reward_clip)),
        offsets=wanted.offsets,
    )


def _stack_size(env: Env) -> int:
    size = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
    return size if type(size) is int and size > 0 else 1


def _find_atari_wrapper(env: Env) -> Any:
    """It is recognised by an attribute, since importing its class needs the atari extra."""
    return next((wrapper for wrapper in wrappers_of(env) if hasattr(wrapper, "has_lost_life")), None)


def _cause_to_show(error: BaseException) -> BaseException | None:
    """Only a traceback from the environment's own code is worth showing."""
    return None if isinstance(error, InvalidEnvValue | MemoryError) else error


def _one_line(space: gymnasium.Space[Any]) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 200 else f"{text[:120]} ... {text[-60:]}"
