"""SAC, TQC, CrossQ, TD3 and DDPG."""

import math
from collections.abc import Hashable
from typing import Any

import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3.common.noise import ActionNoise

from triga.kernels.algorithms.common.configs import ACTOR_PHASE
from triga.kernels.algorithms.crossq.settings import CrossQConfig
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.algorithms.tqc.settings import TqcConfig
from triga.kernels.config import AgentConfig
from triga.sb3.agents import ENT_COEF_PHASE, SacPolicyAgent, Td3PolicyAgent
from triga.sb3.base import KernelAlgorithm, noting_device
from triga.sb3.changes import NoticedAttribute
from triga.sb3.off_policy import Actions, OffPolicyKernelAlgorithm, train_keys
from triga.sb3.policy_kernel import PolicyKernel
from triga.sb3.sac_variants import CrossQPolicyAgent, TqcPolicyAgent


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


class _SoftActorCritic(_ContinuousAlgorithm):
    """SAC, TQC and CrossQ have the same attributes for the actor and the entropy coefficient."""

    actor: Any
    critic: Any
    critic_target: Any
    log_ent_coef: torch.Tensor | None
    ent_coef_optimizer: torch.optim.Adam | None
    ent_coef_tensor: torch.Tensor
    target_entropy: str | float
    target_update_interval: int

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
        return self._online_parts(), {"critic": self.critic_target}

    def _online_parts(self) -> dict[str, Any]:
        online = {"actor": self.actor, "critic": self.critic}
        return online if self.ent_coef_optimizer is None else online | {"log_ent_coef": self.log_ent_coef}

    def _shape(self) -> Hashable:
        return super()._shape(), self.ent_coef_optimizer, id(self.log_ent_coef)

    def _replay_fields(self) -> dict[str, Any]:
        target_entropy = None if self.ent_coef_optimizer is None else -1.0
        return super()._replay_fields() | {"ent_coef": 0.2, "target_entropy": target_entropy}


class SAC(_SoftActorCritic, stable_baselines3.SAC):
    """Stable-Baselines3's SAC, acting and learning on Triga's kernel."""

    __init__ = noting_device(stable_baselines3.SAC.__init__)
    agent_class = SacPolicyAgent

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        return SacConfig(**common, **self._replay_fields())


class TQC(_SoftActorCritic, sb3_contrib.TQC):
    """sb3-contrib's TQC, acting and learning on Triga's kernel."""

    __init__ = noting_device(sb3_contrib.TQC.__init__)
    agent_class = TqcPolicyAgent

    # A callback may change this between any two updates, and the kernel is compiled for it.
    top_quantiles_to_drop_per_net: Any = NoticedAttribute(
        "top_quantiles_to_drop_per_net", KernelAlgorithm._note_shared_networks
    )

    def _shape(self) -> Hashable:
        return super()._shape(), self.top_quantiles_to_drop_per_net

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        return TqcConfig(
            **common,
            **self._replay_fields(),
            critics=self.critic.n_critics,
            quantiles=self.critic.n_quantiles,
            dropped_quantiles=self.top_quantiles_to_drop_per_net,
        )


class CrossQ(_SoftActorCritic, sb3_contrib.CrossQ):
    """sb3-contrib's CrossQ, acting and learning on Triga's kernel."""

    __init__ = noting_device(sb3_contrib.CrossQ.__init__)
    agent_class = CrossQPolicyAgent
    logged_statistics = {
        "critic_ent_coef": "train/ent_coef",
        **train_keys("actor_loss", "critic_loss", "ent_coef_loss"),
    }

    def _update(self, kernel: PolicyKernel, gradient_step: int) -> None:
        is_actor_due = self._n_updates % self.policy_delay == 0
        kernel.agent.update(kernel.config.batch_size, () if is_actor_due else (ACTOR_PHASE, ENT_COEF_PHASE))

    def _network_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._online_parts(), {}

    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        return CrossQConfig(**common, **self._replay_fields(), policy_delay=1)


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
            kernel.agent.update(kernel.config.batch_size, skipped_phases=(ACTOR_PHASE,))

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
