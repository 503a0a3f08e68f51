"""Tries an environment's goals for a few steps, to refuse one that HER would misread."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.core.errors import BadInput
from triga.core.spec import Spec
from triga.kernels.algorithms.common.off_policy import OffPolicySettings
from triga.kernels.interfaces import Floats
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.errors import EnvError, InvalidEnvValue
from triga.workers.envs.goals.functions import EnvGoals, GoalBatch, GoalFunction, are_close, decode_batch
from triga.workers.envs.goals.infos import write_info
from triga.workers.envs.goals.layout import FIELD, GoalLayout
from triga.workers.envs.goals.wrapper_check import WrapperCheck

_STEPS = 7
_KWARGS_FIELD = "hyperparameters.replay_buffer_kwargs"
_SET_COPY_INFO = "Set replay_buffer_kwargs: {copy_info_dict: true}."


class _WatchedInfo(dict[Any, Any]):
    """An empty info that notices when a key is looked for."""

    was_read = False

    def get(self, key: Any, default: Any = None) -> Any:
        self.was_read = True
        return default

    def __missing__(self, key: Any) -> Any:
        self.was_read = True
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        self.was_read = True
        return False


class GoalTrial:
    """Making one raises BadInput if HER cannot work with the environment."""

    def __init__(self, env: EnvAdapter, spec: Spec, random_action: Callable[[Floats], Any]) -> None:
        """`random_action` returns an allowed action for an observation."""
        assert isinstance(spec.settings, OffPolicySettings)
        settings = spec.settings.replay_buffer_kwargs
        assert settings
        self._layout = layout = GoalLayout(env)
        _require_compute_reward(env)
        _require_room_for_episode(env, spec.settings.buffer_size, spec.steps)
        wrapper_check = WrapperCheck(env)
        self.warnings = [wrapper_check.warning] if wrapper_check.warning else []
        try:
            observations, infos = self._take_steps(env, random_action, wrapper_check)
        except EnvError as error:
            raise BadInput.at("env", str(error)) from error

        # Each step is paired with its own goal, with the goal that it reached, and with another step's.
        reached = observations[:, layout.achieved_columns]
        other_goals = layout.as_desired(np.concatenate((reached, np.roll(reached, 1, 0))))
        desired = np.concatenate((observations[:, layout.desired_columns], other_goals))
        count = len(desired)
        while count in layout.shape:  # A method that reduces the wrong axis would then give the right shape.
            count -= 1
        achieved, desired, infos = np.tile(reached, (3, 1))[:count], desired[:count], (infos * 3)[:count]
        packed_infos = _pack_infos(env, infos, settings.info_words) if settings.copy_info_dict else None
        self._batch = decode_batch(layout, achieved, desired, packed_infos)

        self._has_terminated = _implements_compute_terminated(env, self._batch)
        if self._has_terminated and env.spaces.masks and settings.goal_selection_strategy == "episode":
            raise BadInput.at(
                f"{_KWARGS_FIELD}.goal_selection_strategy",
                "With episode, a step that terminated can go on under its new goal, and such a step has no action "
                "mask for the next. Give future or final, or set action_masks: false.",
            )
        if not settings.copy_info_dict:
            for name in ("compute_reward", "compute_terminated")[: 1 + self._has_terminated]:
                self._require_no_use_of_info(env, name, infos)
        self.goals_of(env)

    def goals_of(self, env: EnvAdapter) -> EnvGoals:
        """Returns the goals of this or another instance of the environment. Raises BadInput if its methods fail."""
        try:
            reward = GoalFunction(env, "compute_reward", self._batch)
            terminated = GoalFunction(env, "compute_terminated", self._batch) if self._has_terminated else None
        except EnvError as error:
            raise BadInput.at("env", error.with_user_traceback()) from error
        return EnvGoals(self._layout, reward, terminated)

    def _take_steps(
        self, env: EnvAdapter, random_action: Callable[[Floats], Any], wrapper_check: WrapperCheck
    ) -> tuple[Floats, list[Any]]:
        """Returns the observation and the info that follow each step."""
        layout, observations, infos = self._layout, [], []
        observation = env.reset(seed=0)
        with wrapper_check.listening():
            for _ in range(_STEPS):
                wrapper_check.forget_steps()
                observation, reward, terminated, truncated, info = env.step(random_action(observation))
                achieved = layout.decode_achieved(observation[None, layout.achieved_columns])
                desired = layout.decode_desired(observation[None, layout.desired_columns])
                wrapper_check.require_same_step([achieved, desired], reward)
                observations.append(observation)
                infos.append(copy.copy(info))
                if terminated or truncated:
                    observation = env.reset()
        return np.array(observations), infos

    def _require_no_use_of_info(self, env: EnvAdapter, name: str, infos: list[Any]) -> None:
        def results_with(given: list[Any]) -> Any:
            try:
                return GoalFunction(env, name, self._batch._replace(infos=given)).trial_results
            except EnvError:
                return None

        watched = [_WatchedInfo() for _ in infos]
        without_info, with_info = results_with(watched), results_with(infos)
        is_changed = not are_close(without_info, with_info) and are_close(with_info, results_with(infos))
        if with_info is not None and (without_info is None or is_changed):
            raise BadInput.at(_KWARGS_FIELD, f"{name} of {env.id} needs each step's info. {_SET_COPY_INFO}")
        if any(info.was_read for info in watched):
            self.warnings.append(f"{name} looks into info, which HER leaves empty. {_SET_COPY_INFO}")


def _require_compute_reward(env: EnvAdapter) -> None:
    if not (
        env.gym_env.has_wrapper_attr("compute_reward") and callable(env.gym_env.get_wrapper_attr("compute_reward"))
    ):
        message = "HER needs the method compute_reward(achieved_goal, desired_goal, info)"
        raise BadInput.at(FIELD, f"{message}, and {env.id} has none.")


def _require_room_for_episode(env: EnvAdapter, buffer_size: int, steps: int) -> None:
    if env.time_limit and buffer_size < min(env.time_limit, steps):
        raise BadInput.at(
            "hyperparameters.buffer_size",
            f"HER stores whole episodes, so this must be at least the time limit of {env.time_limit:,} steps. "
            f"It is {buffer_size:,}.",
        )


def _implements_compute_terminated(env: EnvAdapter, batch: GoalBatch) -> bool:
    """A base class of goal environments may declare the method, and leave it to raise NotImplementedError."""
    if not env.gym_env.has_wrapper_attr("compute_terminated"):
        return False
    try:
        GoalFunction(env, "compute_terminated", batch)
    except EnvError as error:
        return not isinstance(error.__cause__, NotImplementedError)
    return True


def _pack_infos(env: EnvAdapter, infos: list[Any], words: int) -> Floats:
    packed = np.zeros((len(infos), words), np.float32)
    try:
        for info, row in zip(infos, packed, strict=True):
            write_info(info, row)
    except InvalidEnvValue as error:
        raise BadInput.at(_KWARGS_FIELD, f"The environment {env.id} {error}") from None
    return packed
