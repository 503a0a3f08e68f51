"""PPO and MaskablePPO."""

import math
from collections.abc import Hashable
from dataclasses import replace
from statistics import fmean
from typing import Any

import sb3_contrib
import stable_baselines3
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.config import AgentConfig
from triga.kernels.schedules import Schedule
from triga.sb3.agents import PolicyAgent, PpoPolicyAgent
from triga.sb3.base import noting_device
from triga.sb3.on_policy import OnPolicyKernelAlgorithm, Statistics
from triga.sb3.policy_kernel import PolicyKernel


class ClippedSurrogateAlgorithm(OnPolicyKernelAlgorithm):
    agent_class: type[PolicyAgent] = PpoPolicyAgent

    batch_size: Any
    n_epochs: int
    clip_range: Any
    clip_range_vf: Any
    target_kl: float | None

    def train(self) -> None:
        if not self._trains_on_kernel():
            super().train()

    def _train_kernel(self, kernel: PolicyKernel) -> None:
        for name in ("clip_range", "clip_range_vf"):
            if schedule := getattr(self, name):
                value = schedule(self._current_progress_remaining)
                kernel.agent.set_setting(name, value)
                self.logger.record(f"train/{name}", value)
        kernel.agent.set_setting("target_kl", math.inf if self.target_kl is None else self.target_kl)
        self._begin_round(kernel)
        try:
            epochs = self._run_epochs(kernel)
        finally:
            kernel.state.after_updates()
        self._n_updates += len(epochs)
        for name in ("entropy_loss", "policy_gradient_loss", "value_loss", "clip_fraction"):
            self.logger.record(f"train/{name}", fmean(update[name] for epoch in epochs for update in epoch))
        self.logger.record("train/approx_kl", fmean(update["approx_kl"] for update in epochs[-1]))
        self.logger.record("train/loss", epochs[-1][-1]["loss"])
        self._record_round()

    def _run_epochs(self, kernel: PolicyKernel) -> list[list[Statistics]]:
        """Returns the statistics of each epoch's updates."""
        epochs: list[list[Statistics]] = []
        for epoch in range(self.n_epochs):
            epochs.append([])
            for statistics in self._run_epoch(kernel, self.batch_size):
                epochs[-1].append(statistics)
                if "grad_norm" not in statistics:  # The optimiser did not step, because of target_kl.
                    if self.verbose:
                        print(f"Epoch {epoch} ended the round, with a KL divergence of {statistics['approx_kl']:.2f}")
                    return epochs
        return epochs

    def _shape(self) -> Hashable:
        return super()._shape(), self.batch_size, self.clip_range_vf is None

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        clip_range = Schedule.constant(0.2)
        return PpoConfig(
            **common,
            **self._rollout_fields(self.batch_size or self.n_steps * self.n_envs),
            clip_range=clip_range,
            clip_range_vf=None if self.clip_range_vf is None else clip_range,
        )


class PPO(ClippedSurrogateAlgorithm, stable_baselines3.PPO):
    """Stable-Baselines3's PPO, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.PPO.__init__)


class MaskablePPO(ClippedSurrogateAlgorithm, sb3_contrib.MaskablePPO):
    """sb3-contrib's MaskablePPO, acting and learning on Triga's kernel."""

    __init__ = noting_device(sb3_contrib.MaskablePPO.__init__)

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
        use_masking: bool = True,
    ) -> bool:
        if self._torch_reason:
            collect = super(OnPolicyKernelAlgorithm, self).collect_rollouts
            return collect(env, callback, rollout_buffer, n_rollout_steps, use_masking)
        if use_masking and not is_masking_supported(env):
            raise ValueError("The environment has no method action_masks. Add one, or wrap it in ActionMasker.")
        return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps, use_masking)

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        return replace(super()._agent_config(common), masked=True)
