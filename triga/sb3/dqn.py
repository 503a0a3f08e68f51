"""DQN."""

import random
from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.noise import ActionNoise

from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig
from triga.sb3.agents import DqnPolicyAgent
from triga.sb3.base import noting_device
from triga.sb3.off_policy import Actions, OffPolicyKernelAlgorithm, train_keys
from triga.sb3.policy_kernel import PolicyKernel


class DQN(OffPolicyKernelAlgorithm, stable_baselines3.DQN):
    """Stable-Baselines3's DQN, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.DQN.__init__)
    agent_class = DqnPolicyAgent
    logged_statistics = train_keys("loss")

    def _explore(self, kernel: PolicyKernel, action_noise: ActionNoise | None) -> Actions:
        if random.random() < self.exploration_rate:
            actions = np.array([self.action_space.sample() for _ in range(self.n_envs)])
        else:
            actions = kernel.act(self._last_obs)[:, 0].astype(np.int64)
        return actions, actions

    def _give_settings(self, kernel: PolicyKernel) -> None:
        kernel.agent.set_setting("max_grad_norm", self.max_grad_norm)

    def _update(self, kernel: PolicyKernel, gradient_step: int) -> None:
        kernel.agent.update(kernel.config.batch_size)

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

    def _network_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"q_net": self.q_net}, {"q_net": self.q_net_target}

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        if self.action_space.start:  # type: ignore[attr-defined]
            raise CompileError("The actions do not start at 0.")
        return DqnConfig(**common, **self._replay_fields(), max_grad_norm=10)
