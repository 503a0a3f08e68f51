"""Finds the wrappers under which compute_reward would not give the rewards that the agent gets."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from triga.core.errors import BadInput
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.goals.functions import are_close
from triga.workers.envs.goals.layout import GOAL_KEYS
from triga.workers.envs.wrapper_stack import autoreset
from triga.workers.envs.wrapper_stack.inspection import Wrapper, name_of, try_transform, wrappers_of
from triga.workers.envs.wrapper_stack.raw_returns import may_change_rewards

_SAMPLE_REWARDS = [-10.0, -1.0, 0.0, 0.5, 10.0]


class WrapperCheck:
    """Compares each step of the layer that has compute_reward with what comes out of the wrappers around it."""

    def __init__(self, env: EnvAdapter) -> None:
        """Raises BadInput for a RewardWrapper around that layer."""
        layers: list[Any] = [*wrappers_of(env.gym_env), env.gym_env.unwrapped]
        owner = getattr(env.gym_env.get_wrapper_attr("compute_reward"), "__self__", None)
        if owner not in layers:
            owner = next(layer for layer in layers if hasattr(layer, "compute_reward"))
        self._env = env
        self._owner: Any = owner
        self._wrappers: list[Wrapper] = layers[: layers.index(owner)]
        self._inner_steps: list[tuple[list[Any], Any]] = []  # the goals and the reward of each
        for wrapper in self._wrappers:
            if isinstance(wrapper, gymnasium.RewardWrapper):
                transformed = try_transform(wrapper, "reward", _SAMPLE_REWARDS)
                if transformed is None or transformed.tolist() != _SAMPLE_REWARDS:
                    raise self._refuse([wrapper], "changes the rewards")

    @property
    def warning(self) -> str | None:
        """A few steps cannot show that a wrapper with code of its own never changes a reward."""
        unknown = [wrapper for wrapper in self._wrappers if _is_users(wrapper) and may_change_rewards(wrapper)]
        if not unknown:
            return None
        return (
            f"HER takes rewards from {name_of(self._owner)}.compute_reward, inside {', '.join(map(name_of, unknown))}. "
            "No reward changed in a short trial, but a wrapper that does change some needs its own compute_reward."
        )

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """The layer's steps are recorded inside this block."""

        def step_and_record(action: Any) -> Any:
            result = step(action)
            if isinstance(result, tuple | list) and len(result) == 5:  # Otherwise the adapter reports it.
                observation, reward, terminated, truncated, info = result
                if isinstance(info, Mapping) and (terminated or truncated):
                    observation = autoreset.final_observation(observation, info)
                has_goals = isinstance(observation, Mapping) and all(key in observation for key in GOAL_KEYS)
                self._inner_steps.append(copy.deepcopy(([observation[key] for key in GOAL_KEYS if has_goals], reward)))
            return result

        step = self._owner.step
        self._owner.step = step_and_record
        try:
            yield
        finally:
            self._owner.step = step

    def forget_steps(self) -> None:
        """A wrapper may take steps in its reset."""
        self._inner_steps.clear()

    def require_same_step(self, goals: list[Any], reward: float) -> None:
        """Takes the achieved and the desired goal and the reward of the outer step that was just taken."""
        inner_steps, self._inner_steps = self._inner_steps, []
        if not (self._wrappers and inner_steps):
            return
        if len(inner_steps) > 1:
            raise self._refuse(self._wrappers, "takes several steps for one, and so changes the rewards")
        inner_goals, inner_reward = inner_steps[0]
        if not all(map(are_close, inner_goals, goals)):
            raise self._refuse(self._wrappers, "changes the goals")
        if not are_close(np.asarray(inner_reward), reward):
            raise self._refuse(self._wrappers, "changes the rewards")

    def _refuse(self, wrappers: list[Wrapper], effect: str) -> BadInput:
        harmless = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing)
        suspects = [wrapper for wrapper in wrappers if type(wrapper) not in harmless] or wrappers
        return BadInput.at(
            "wrappers" if any(wrapper in self._env.spec_wrappers for wrapper in suspects) else "env",
            f"{' or '.join(map(name_of, suspects))} {effect}, and HER takes rewards from "
            f"{name_of(self._owner)}.compute_reward, which is inside it. Leave the wrapper out, or give it its own "
            "compute_reward. To scale observations or rewards, set hyperparameters: {normalize: true}.",
        )


def _is_users(wrapper: Wrapper) -> bool:
    return not type(wrapper).__module__.startswith(("gymnasium.", "triga.workers."))
