"""A2C."""

from typing import Any

import stable_baselines3

from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.config import AgentConfig
from triga.sb3.agents import A2cPolicyAgent
from triga.sb3.base import noting_device
from triga.sb3.on_policy import OnPolicyKernelAlgorithm
from triga.sb3.policy_kernel import PolicyKernel


class A2C(OnPolicyKernelAlgorithm, stable_baselines3.A2C):
    """Stable-Baselines3's A2C, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.A2C.__init__)
    agent_class = A2cPolicyAgent

    def train(self) -> None:
        if not self._trains_on_kernel():
            super().train()

    def _train_kernel(self, kernel: PolicyKernel) -> None:
        self._begin_round(kernel)
        try:
            *_, statistics = self._run_epoch(kernel, batch_size=None)
        finally:
            kernel.state.after_updates()
        self._n_updates += 1
        for name in ("entropy_loss", "policy_loss", "value_loss"):
            self.logger.record(f"train/{name}", statistics[name])
        self._record_round()

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        return A2cConfig(**common, **self._rollout_fields(self.rollout_buffer.buffer_size * self.n_envs))
