"""RecurrentPPO."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import sb3_contrib
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from triga.kernels.config import AgentConfig
from triga.sb3 import shortcuts
from triga.sb3.base import noting_device
from triga.sb3.on_policy import OnPolicyKernelAlgorithm, is_timeout
from triga.sb3.policy_kernel import PolicyKernel
from triga.sb3.ppo import ClippedSurrogateAlgorithm
from triga.sb3.recurrent_agent import RecurrentPolicyAgent, RecurrentPolicyConfig, lstms_of, require_plain_lstms
from triga.sb3.sequences import fill_sequence_minibatches, lstm_states_of, state_rows


class RecurrentPPO(ClippedSurrogateAlgorithm, sb3_contrib.RecurrentPPO):
    """sb3-contrib's RecurrentPPO, acting and learning on Triga's kernel."""

    __init__ = noting_device(sb3_contrib.RecurrentPPO.__init__)
    agent_class = RecurrentPolicyAgent

    _last_lstm_states: Any

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Callbacks read this method's variables, so they have the names and types that sb3-contrib's have."""
        if self._torch_reason:
            return super(OnPolicyKernelAlgorithm, self).collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        self._begin_rollout(env, callback, rollout_buffer)
        n_steps, lstm_states = 0, deepcopy(self._last_lstm_states)
        while n_steps < n_rollout_steps:
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self._reset_noise(env.num_envs)
            obs_tensor = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
            episode_starts = _as_floats(self._last_episode_starts)
            actions, values, log_probs, lstm_states = self._act_with_states(obs_tensor, lstm_states, episode_starts)
            clipped_actions = self._fit_to_action_space(actions)
            new_obs, rewards, dones, infos = self._step_env(env, clipped_actions)

            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            n_steps += 1

            if isinstance(self.action_space, spaces.Discrete):
                actions = actions.reshape(-1, 1)
            for idx, done_ in enumerate(dones.tolist()):
                if done_ and is_timeout(infos[idx]):
                    terminal_obs, _ = self.policy.obs_to_tensor(infos[idx]["terminal_observation"])
                    terminal_lstm_state = tuple(state[:, idx : idx + 1].contiguous() for state in lstm_states.vf)
                    terminal_value = self._predict_with_states(terminal_obs, terminal_lstm_state, torch.zeros(1))[0]
                    rewards[idx] += self.gamma * terminal_value.item()
            transitions: Any = (self._last_obs, actions, rewards, self._last_episode_starts, values, log_probs)
            shortcuts.add_to_recurrent_rollout(rollout_buffer, *transitions, lstm_states=self._last_lstm_states)
            self._last_obs, self._last_episode_starts, self._last_lstm_states = new_obs, dones, lstm_states

        values = self._predict_with_states(obs_as_tensor(new_obs, self.device), lstm_states.vf, _as_floats(dones))
        rollout_buffer.compute_returns_and_advantage(last_values=values, dones=dones)
        callback.on_rollout_end()
        self._unchecked_uses = 0  # A check costs little beside a round of updates.
        return True

    def _act_with_states(
        self, observations: Any, states: RNNStates, episode_starts: Tensor
    ) -> tuple[NDArray[Any], Tensor, Tensor, RNNStates]:
        """Returns the actions, their values, their log probabilities and the next states."""
        if kernel := self._current_kernel():
            kernel.agent.states = state_rows((*states.pi, *states.vf), episode_starts.numpy(), kernel.config.state_size)
            if results := self._act_on_kernel(kernel, observations):
                layers, _, width = states.pi[0].shape
                return *results, lstm_states_of(kernel.agent.next_states, layers, width)
        with torch.no_grad():
            actions, values, log_probabilities, states = self.policy(
                observations, states, episode_starts.to(self.device)
            )
        return actions.cpu().numpy(), values, log_probabilities, states

    def _predict_with_states(self, observations: Any, states: tuple[Tensor, ...], episode_starts: Tensor) -> Tensor:
        """Returns the values, given the critic's states."""
        if kernel := self._current_kernel():
            rows = state_rows((*states, *states), episode_starts.numpy(), kernel.config.state_size)
            kernel.agent.states[: len(rows)] = rows
            return torch.from_numpy(kernel.predict_values(observations, len(rows))[:, None])
        policy: Any = self.policy
        with torch.no_grad():
            values: Tensor = policy.predict_values(observations, states, episode_starts.to(self.device))
        return values

    def _fit_to_action_space(self, actions: NDArray[Any]) -> NDArray[Any]:
        """While it trains, sb3-contrib clips even squashed actions, which PPO would rescale."""
        space = self.action_space
        return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions

    def _fill_minibatches(self, kernel: PolicyKernel, batch_size: int | None) -> Iterator[int]:
        return fill_sequence_minibatches(kernel, self.rollout_buffer, batch_size)

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        require_plain_lstms(self.policy)
        size = sum(2 * lstm.num_layers * lstm.hidden_size for lstm in lstms_of(self.policy))
        return RecurrentPolicyConfig(**vars(super()._agent_config(common)), lstm_state_size=size)


def _as_floats(flags: Any) -> Tensor:
    return torch.from_numpy(np.array(flags, np.float32))
