"""Collecting rollouts and learning from them, for PPO, A2C and MaskablePPO."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from triga.sb3 import shortcuts
from triga.sb3.base import KernelAlgorithm
from triga.sb3.batches import fill_minibatches
from triga.sb3.policy_kernel import PolicyKernel

Statistics = dict[str, float]


class OnPolicyKernelAlgorithm(KernelAlgorithm, OnPolicyAlgorithm):
    normalize_advantage: bool

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
        use_masking: bool = False,
    ) -> bool:
        """Callbacks read this method's variables, so they have the names and types that Stable-Baselines3's have."""
        if self._torch_reason:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        self._begin_rollout(env, callback, rollout_buffer)
        n_steps = 0
        while n_steps < n_rollout_steps:
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self._reset_noise(env.num_envs)
            obs_tensor = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
            action_masks = get_action_masks(env) if use_masking else None
            actions, values, log_probs = self._act(obs_tensor, action_masks)
            clipped_actions = self._fit_to_action_space(actions)
            new_obs, rewards, dones, infos = self._step_env(env, clipped_actions)

            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            n_steps += 1

            if isinstance(self.action_space, spaces.Discrete):
                actions = actions.reshape(-1, 1)
            for idx, done in enumerate(dones.tolist()):
                if done and is_timeout(infos[idx]):
                    terminal_obs, _ = self.policy.obs_to_tensor(infos[idx]["terminal_observation"])
                    terminal_value = self._predict_values(terminal_obs, 1)[0]
                    rewards[idx] += self.gamma * terminal_value.item()
            transitions: Any = (self._last_obs, actions, rewards, self._last_episode_starts, values, log_probs)
            if action_masks is None:
                shortcuts.add_to_rollout(rollout_buffer, *transitions)
            else:
                rollout_buffer.add(*transitions, action_masks=action_masks)  # type: ignore[call-arg]
            self._last_obs, self._last_episode_starts = new_obs, dones

        values = self._predict_values(obs_as_tensor(new_obs, self.device), env.num_envs)
        rollout_buffer.compute_returns_and_advantage(last_values=values, dones=dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        self._unchecked_uses = 0  # A check costs little beside a round of updates.
        return True

    def _begin_rollout(self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer) -> None:
        if self.policy.training:
            self.policy.set_training_mode(False)
        rollout_buffer.reset()
        if self.use_sde:
            self._reset_noise(env.num_envs)
        callback.on_rollout_start()

    def _step_env(self, env: VecEnv, actions: NDArray[Any]) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
        results = shortcuts.step(env, actions) if env is self._plain.env else env.step(actions)
        self.num_timesteps += env.num_envs
        return results

    def _reset_noise(self, n_envs: int) -> None:
        self.policy.reset_noise(n_envs)
        if self._kernel:
            self._kernel.reset_noise()

    def _act(self, observations: Any, action_masks: NDArray[Any] | None) -> tuple[NDArray[Any], Tensor, Tensor]:
        """Returns the actions, their values and their log probabilities."""
        if kernel := self._current_kernel():
            config = kernel.config
            if config.masked:
                mask_columns = kernel.agent.observations[:, config.features :]
                mask_columns[...] = 1 if action_masks is None else action_masks.reshape(mask_columns.shape)
            if results := self._act_on_kernel(kernel, observations):
                return results
        with torch.no_grad():
            masks = {} if action_masks is None else {"action_masks": action_masks}
            action_tensor, values, log_probability_tensor = self.policy(observations, **masks)
        return action_tensor.cpu().numpy(), values, log_probability_tensor

    def _act_on_kernel(self, kernel: PolicyKernel, observations: Any) -> tuple[NDArray[Any], Tensor, Tensor] | None:
        """Returns None if a result is NaN, so that torch acts instead and raises the error that users know."""
        results, size = kernel.act(observations), kernel.config.action_size
        log_probabilities = results[:, size + 1].copy()
        if math.isnan(log_probabilities.sum()):
            return None
        is_index = kernel.config.masked or isinstance(self.action_space, spaces.Discrete | spaces.MultiDiscrete)
        actions = results[:, :size].astype(np.int64 if is_index else np.float32)
        values = torch.from_numpy(results[:, size : size + 1].copy())
        return actions.reshape(-1, *self.action_space.shape), values, torch.from_numpy(log_probabilities)  # type: ignore[misc]

    def _predict_values(self, observations: Any, count: int) -> Tensor:
        if kernel := self._current_kernel():
            return torch.from_numpy(kernel.predict_values(observations, count)[:, None])
        with torch.no_grad():
            return self.policy.predict_values(observations)

    def _fit_to_action_space(self, actions: NDArray[Any]) -> NDArray[Any]:
        if not isinstance(self.action_space, spaces.Box):
            return actions
        if self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return actions.clip(self.action_space.low, self.action_space.high)

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

    def _network_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"policy": self.policy}, {}

    def _rollout_fields(self, batch_size: int) -> dict[str, Any]:
        capacity = self.rollout_buffer.buffer_size * self.rollout_buffer.n_envs
        batch_size = min(batch_size, capacity)
        sizes = {"capacity": batch_size, "batch_size": batch_size, "partial_batches": capacity % batch_size > 0}
        return sizes | {"gae_lambda": 1.0, "ent_coef": 0.01, "max_grad_norm": 0.5}

    def _shape(self) -> Hashable:
        return self.n_envs, self.rollout_buffer.buffer_size

    def _begin_round(self, kernel: PolicyKernel) -> None:
        self._update_learning_rate(self.policy.optimizer)
        for name in ("ent_coef", "vf_coef", "max_grad_norm"):
            kernel.agent.set_setting(name, getattr(self, name))
        kernel.state.before_updates()

    def _run_epoch(self, kernel: PolicyKernel, batch_size: int | None) -> Iterator[Statistics]:
        """Makes one update on each minibatch of the rollout buffer."""
        for count in self._fill_minibatches(kernel, batch_size):
            if self.normalize_advantage and count > 1:
                advantages = kernel.agent.batch.advantages[:count]
                deviations = advantages - advantages.sum() / count
                advantages[...] = deviations / (math.sqrt(deviations.dot(deviations) / (count - 1)) + 1e-8)
            kernel.agent.update(count)
            yield kernel.agent.take_statistics()

    def _fill_minibatches(self, kernel: PolicyKernel, batch_size: int | None) -> Iterator[int]:
        return fill_minibatches(kernel, self.rollout_buffer, batch_size)

    def _record_round(self) -> None:
        values, returns = self.rollout_buffer.values.flatten(), self.rollout_buffer.returns.flatten()
        self.logger.record("train/explained_variance", explained_variance(values, returns))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())


def is_timeout(info: dict[str, Any]) -> bool:
    """Tells whether an episode that has ended was truncated, and has a last observation to bootstrap from."""
    return bool(info.get("TimeLimit.truncated")) and info.get("terminal_observation") is not None
