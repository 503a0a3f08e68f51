"""Quicker forms of what Stable-Baselines3 does at every step, which would take longer than a small network's update.

Each has the effects of the method that it stands for. It is not used if a subclass or a patch has changed that method.
"""

from collections.abc import Callable
from copy import deepcopy
from operator import attrgetter
from typing import Any, NamedTuple, Self

from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor

from triga.sb3.changes import is_from_stable_baselines3


def unchanged(cls: type, *methods: str) -> Callable[[Any], bool]:
    """Returns a test of whether an object is of exactly this class, and has the methods of these qualified names."""
    find_names = attrgetter(*(f"{method.partition('.')[2]}.__code__.co_qualname" for method in methods))
    expected = methods if len(methods) > 1 else methods[0]

    def is_unchanged(instance: Any) -> bool:
        try:
            return type(instance) is cls and bool(find_names(instance) == expected)
        except AttributeError:  # The method was replaced by a callable that is not a function.
            return False

    return is_unchanged


stored_lstm_states = attrgetter("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")
_is_plain_env = unchanged(DummyVecEnv, "VecEnv.step", "DummyVecEnv.step_async", "DummyVecEnv.step_wait")
_is_plain_rollout = unchanged(RolloutBuffer, "RolloutBuffer.add")
_is_plain_recurrent_rollout = unchanged(RecurrentRolloutBuffer, "RecurrentRolloutBuffer.add")
_is_plain_replay = unchanged(ReplayBuffer, "ReplayBuffer.add", "ReplayBuffer.sample", "ReplayBuffer._get_samples")


class PlainParts(NamedTuple):
    """Holds a model's environment and replay buffer if the shortcuts apply to them, and otherwise None."""

    env: Any = None
    replay_buffer: Any = None
    has_plain_predict: bool = False

    @classmethod
    def of(cls, model: Any) -> Self:
        env: Any = model.env
        buffer: Any = getattr(model, "replay_buffer", None)
        return cls(
            env if _is_plain_env(env) and None in env.buf_obs else None,
            buffer if _is_plain_replay(buffer) and not buffer.optimize_memory_usage else None,
            is_from_stable_baselines3(model.predict) and is_from_stable_baselines3(model.policy.predict),
        )


def step(venv: Any, actions: Any) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
    """Stands for `DummyVecEnv.step`, which makes deep copies of its arrays and of empty infos."""
    venv.actions = actions
    observations, rewards, dones, infos = venv.buf_obs[None], venv.buf_rews, venv.buf_dones, []
    for index, env in enumerate(venv.envs):
        observation, rewards[index], terminated, truncated, info = env.step(actions[index])
        dones[index] = done = terminated or truncated
        info["TimeLimit.truncated"] = truncated and not terminated
        venv.buf_infos[index] = info
        if done:
            info["terminal_observation"] = observation
            observation, venv.reset_infos[index] = env.reset()
        observations[index] = observation
        infos.append(info.copy() if len(info) == 1 else deepcopy(info))
    return observations.copy(), rewards.copy(), dones.copy(), infos


def add_to_rollout(buffer: Any, *transitions: Any) -> None:
    """Stands for `RolloutBuffer.add`."""
    if _is_plain_rollout(buffer):
        _write_rollout_step(buffer, *transitions)
    else:
        buffer.add(*transitions)


def add_to_recurrent_rollout(buffer: Any, *transitions: Any, lstm_states: RNNStates) -> None:
    """Stands for `RecurrentRolloutBuffer.add`, which calls `RolloutBuffer.add`."""
    if not (_is_plain_recurrent_rollout(buffer) and is_from_stable_baselines3(RolloutBuffer.add)):
        buffer.add(*transitions, lstm_states=lstm_states)
        return
    for stored, state in zip(stored_lstm_states(buffer), (*lstm_states.pi, *lstm_states.vf), strict=True):
        stored[buffer.pos] = state.numpy(force=True)
    _write_rollout_step(buffer, *transitions)


def _write_rollout_step(
    buffer: Any, observations: Any, actions: Any, rewards: Any, starts: Any, values: Tensor, log_probabilities: Tensor
) -> None:
    position = buffer.pos
    buffer.observations[position] = observations.reshape(buffer.observations.shape[1:])
    buffer.actions[position] = actions.reshape(buffer.n_envs, -1)
    buffer.rewards[position] = rewards
    buffer.episode_starts[position] = starts
    buffer.values[position] = values.numpy(force=True).ravel()
    buffer.log_probs[position] = log_probabilities.numpy(force=True)
    buffer.pos += 1
    buffer.full = buffer.pos == buffer.buffer_size


def add_to_replay(buffer: Any, observations: Any, next_observations: Any, actions: Any, rewards: Any) -> None:
    """Stands for `ReplayBuffer.add`, for a step that ended no episode."""
    position = buffer.pos
    if observations.ndim == 1:  # A Discrete space's observations are stored as a column.
        shape = buffer.observations.shape[1:]
        observations, next_observations = observations.reshape(shape), next_observations.reshape(shape)
    buffer.observations[position] = observations
    buffer.next_observations[position] = next_observations
    buffer.actions[position] = actions.reshape(buffer.n_envs, -1)
    buffer.rewards[position] = rewards
    buffer.dones[position] = buffer.timeouts[position] = 0
    buffer.pos = (position + 1) % buffer.buffer_size
    buffer.full |= buffer.pos == 0
