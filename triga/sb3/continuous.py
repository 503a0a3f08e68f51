"""SAC, TD3 and DDPG."""

import math
from collections.abc import Hashable
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.noise import ActionNoise

from triga.kernels.algorithms.common.configs import ACTOR_PHASE
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import AgentConfig
from triga.sb3.agents import ENT_COEF_PHASE, SacPolicyAgent, Td3PolicyAgent
from triga.sb3.base import noting_device
from triga.sb3.off_policy import Actions, OffPolicyKernelAlgorithm, train_keys
from triga.sb3.policy_kernel import PolicyKernel


class _ContinuousAlgorithm(OffPolicyKernelAlgorithm):
    def _explore(self, kernel: PolicyKernel, action_noise: ActionNoise | None) -> Actions | None:
        if not kernel.action_bounds:
            return None
        low, half_range, ones = kernel.action_bounds
        scaled_actions = kernel.act(self._last_obs).reshape(low.shape).copy()
        if math.isnan(scaled_actions.item(0)):  # torch then raises the error that users know.
            return None
        if action_noise is not None:
            scaled_actions = (scaled_actions + action_noise()).clip(-1, 1)
        return low + (scaled_actions + ones) * half_range, scaled_actions


class SAC(_ContinuousAlgorithm, stable_baselines3.SAC):
    """Stable-Baselines3's SAC, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.SAC.__init__)
    agent_class = SacPolicyAgent
    logged_statistics = train_keys("ent_coef", "actor_loss", "critic_loss", "ent_coef_loss")

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        super().train(gradient_steps, batch_size)

    def _give_settings(self, kernel: PolicyKernel) -> None:
        if len(kernel.optimisers) <= ENT_COEF_PHASE:
            kernel.agent.set_setting("ent_coef", self.ent_coef_tensor.item())
        else:
            kernel.agent.set_setting("target_entropy", self.target_entropy)  # type: ignore[arg-type]
        kernel.agent.set_setting("tau", self.tau)

    def _update(self, kernel: PolicyKernel, gradient_step: int) -> None:
        kernel.agent.update(kernel.config.batch_size, updates_target=gradient_step % self.target_update_interval == 0)

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        optimisers = [self.critic.optimizer, self.actor.optimizer]
        return optimisers if self.ent_coef_optimizer is None else [*optimisers, self.ent_coef_optimizer]

    def _network_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        online: dict[str, Any] = {"actor": self.actor, "critic": self.critic}
        if self.ent_coef_optimizer is not None:
            online["log_ent_coef"] = self.log_ent_coef
        return online, {"critic": self.critic_target}

    def _shape(self) -> Hashable:
        return super()._shape(), self.ent_coef_optimizer, id(self.log_ent_coef)

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        target_entropy = None if self.ent_coef_optimizer is None else -1.0
        return SacConfig(**common, **self._replay_fields(), ent_coef=0.2, target_entropy=target_entropy)


class TD3(_ContinuousAlgorithm, stable_baselines3.TD3):
    """Stable-Baselines3's TD3, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.TD3.__init__)
    agent_class = Td3PolicyAgent
    logged_statistics = train_keys("actor_loss", "critic_loss")

    def _give_settings(self, kernel: PolicyKernel) -> None:
        for name in ("tau", "target_policy_noise", "target_noise_clip"):
            kernel.agent.set_setting(name, getattr(self, name))

    def _update(self, kernel: PolicyKernel, gradient_step: int) -> None:
        if self._n_updates % self.policy_delay == 0:
            kernel.agent.update(kernel.config.batch_size, updates_target=True)
        else:
            kernel.agent.update(kernel.config.batch_size, skipped_phase=ACTOR_PHASE)

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        return [self.critic.optimizer, self.actor.optimizer]

    def _trained_parameters(self, optimiser: torch.optim.Optimizer) -> list[torch.nn.Parameter]:
        """The critics' optimiser holds an extractor that they share with the actor, but only the actor trains it."""
        parameters = super()._trained_parameters(optimiser)
        if optimiser is self.critic.optimizer and self.critic.share_features_extractor:
            shared = set(self.critic.features_extractor.parameters())
            return [parameter for parameter in parameters if parameter not in shared]
        return parameters

    def _network_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"actor": self.actor, "critic": self.critic}, {"critic": self.critic_target, "actor": self.actor_target}

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        return Td3Config(**common, **self._replay_fields(), policy_delay=1)


class DDPG(TD3, stable_baselines3.DDPG):
    """Stable-Baselines3's DDPG, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.DDPG.__init__)
