"""Collecting transitions and learning from a replay buffer, for the off-policy algorithms."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from triga.sb3 import quick_loop, shortcuts
from triga.sb3.base import KernelAlgorithm
from triga.sb3.batches import sample_replay
from triga.sb3.policy_kernel import PolicyKernel

Actions = tuple[NDArray[Any], NDArray[Any]]  # those for the environment, and those for the replay buffer


def train_keys(*names: str) -> dict[str, str]:
    return {name: f"train/{name}" for name in names}


class OffPolicyKernelAlgorithm(KernelAlgorithm, OffPolicyAlgorithm):
    logged_statistics: dict[str, str]  # the logger's key for each of the agent's statistics that it gets

    _update_batch_size: int | None = None  # that of the last call of `train`

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Callbacks read this method's variables, so they have the names and types that Stable-Baselines3's have."""
        if self._torch_reason:
            arguments = (train_freq, replay_buffer, action_noise, learning_starts, log_interval)
            return super().collect_rollouts(env, callback, *arguments)
        if quick_loop.applies_to(self):
            return quick_loop.run(self, callback, log_interval)
        counts_episodes = train_freq.unit is TrainFrequencyUnit.EPISODE
        assert train_freq.frequency > 0, "train_freq must be at least one step or episode."
        assert env.num_envs == 1 or not counts_episodes, "train_freq can count episodes only with one environment."
        if not self._unchecked_uses and self.policy.training:
            self.policy.set_training_mode(False)
        if self.use_sde:
            self._reset_noise(env.num_envs)
        callback.on_rollout_start()
        num_collected_steps = num_collected_episodes = 0
        continue_training = True
        while (num_collected_episodes if counts_episodes else num_collected_steps) < train_freq.frequency:
            if self.use_sde and self.sde_sample_freq > 0 and num_collected_steps % self.sde_sample_freq == 0:
                self._reset_noise(env.num_envs)
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = (
                shortcuts.step(env, actions) if env is self._plain.env else env.step(actions)
            )
            self.num_timesteps += env.num_envs
            num_collected_steps += 1

            callback.update_locals(locals())
            if not callback.on_step():
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
            self._update_info_buffer(infos, dones)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()

            for idx, done in enumerate(dones.tolist()):
                if done:
                    num_collected_episodes += 1
                    self._end_episode(idx, action_noise, log_interval)
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if batch_size != self._update_batch_size:
            self._update_batch_size, self._unchecked_uses = batch_size, 0
        earlier_updates = self._n_updates
        if not self._trains_on_kernel(gradient_steps):
            super().train(gradient_steps - (self._n_updates - earlier_updates), batch_size)

    def _train_kernel(self, kernel: PolicyKernel, gradient_steps: int) -> None:
        buffer, logger, plain = self.replay_buffer, self._logger, self._plain
        self._update_learning_rate(kernel.optimisers)
        self._give_settings(kernel)
        kernel.state.before_updates()
        try:
            for gradient_step in range(gradient_steps):
                sample_replay(kernel, buffer, buffer is plain.replay_buffer, self.gamma, self._vec_normalize_env)
                self._n_updates += 1
                self._update(kernel, gradient_step)
        finally:
            kernel.state.after_updates()
        statistics = kernel.agent.take_statistics()
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, key in self.logged_statistics.items():
            if name in statistics:
                logger.record(key, statistics[name])

    @abstractmethod
    def _give_settings(self, kernel: PolicyKernel) -> None:
        """Gives the kernel the model's current settings."""

    @abstractmethod
    def _update(self, kernel: PolicyKernel, gradient_step: int) -> None:
        """Makes one update on the kernel's batch."""

    @abstractmethod
    def _explore(self, kernel: PolicyKernel, action_noise: ActionNoise | None) -> Actions | None:
        """Returns the actions for the last observations, or None to leave this step to torch."""

    def _sample_action(self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1) -> Actions:
        plays_randomly = self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup)
        kernel = None if plays_randomly else self._current_kernel()
        # A user's `predict` decides the actions while training too, and is Python that the kernel has not traced.
        actions = self._explore(kernel, action_noise) if kernel and self._plain.has_plain_predict else None
        return actions or super()._sample_action(learning_starts, action_noise, n_envs)

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: list[dict[str, Any]]
    ) -> None:
        if replay_buffer is self._plain.replay_buffer and not (self._vec_normalize_env or any(dones.tolist())):
            shortcuts.add_to_replay(replay_buffer, self._last_obs, new_obs, buffer_action, reward)
            self._last_original_obs, self._last_obs = self._last_obs, new_obs
        else:
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def _end_episode(self, env_index: int, action_noise: Any, log_interval: int | None) -> None:
        self._episode_num += 1
        if action_noise is not None and self.n_envs > 1:
            action_noise.reset(indices=[env_index])
        elif action_noise is not None:
            action_noise.reset()
        if log_interval is not None and self._episode_num % log_interval == 0:
            self.dump_logs()

    def _reset_noise(self, n_envs: int) -> None:
        self.actor.reset_noise(n_envs)  # type: ignore[operator]
        if self._kernel:
            self._kernel.reset_noise()

    def _replay_fields(self) -> dict[str, Any]:
        batch_size = self._update_batch_size or self.batch_size
        return {"capacity": self.n_envs, "batch_size": batch_size, "tau": 0.1}

    def _shape(self) -> Hashable:
        return self.n_envs, self._update_batch_size or self.batch_size

    def _compile_kernel(self) -> PolicyKernel:
        kernel = super()._compile_kernel()
        kernel.agent.batch.weights.fill(1)
        return kernel

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_update_batch_size"]
