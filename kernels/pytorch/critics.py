"""The Q networks of continuous actions, which TD3 and SAC share."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import CriticsConfig
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.agent import Part
from triga.kernels.pytorch.networks import Features
from triga.kernels.pytorch.off_policy import OffPolicyAgent

C = TypeVar("C", bound=CriticsConfig)
CRITICS, ACTOR = 0, 1  # the phases


class CriticsAgent(OffPolicyAgent[C]):
    norm_names = ("critic_grad_norm", "actor_grad_norm")  # type: ignore[assignment]

    def phases(self) -> list[dict[str, Part]]:
        critics, actor = super().phases()
        return [critics | {"critic_features": Features(self.config)}, actor | {"features": Features(self.config)}]

    def targets(self) -> list[str]:
        return [*super().targets(), "critic_features", *["features"] * ("actor" in super().targets())]

    def actor_outputs(self, observations: Tensor) -> Tensor:
        outputs: Tensor = self.online.actor(self.online.features(observations))
        return outputs

    def q(self, copy: Any, observations: Tensor, actions: Tensor, critics: int | None = None) -> Tensor:
        """[critics, batch], by the online or the target copy."""
        inputs = torch.cat((copy.critic_features(observations), actions), 1)
        return torch.stack([getattr(copy, name)(inputs).squeeze(1) for name in self.config.critic_names[:critics]])

    def critic_loss(self, batch: Batch, next_value: Tensor, scale: float) -> Tensor:
        q = self.q(self.online, batch.observations, batch.actions)
        errors = q - (batch.rewards + batch.discounts * next_value)
        loss: Tensor = scale * (batch.weights * errors**2).mean(1).sum()
        self.errors = errors.abs().mean(0)
        self.record(critic_loss=loss, q_mean=q.mean())
        return loss
