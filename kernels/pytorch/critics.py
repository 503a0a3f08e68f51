"""A torch agent with Q networks of continuous actions, which TD3, SAC and their variants share."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import CriticsConfig
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.agent import Part
from triga.kernels.pytorch.networks import Columns, Features, select_actor_columns
from triga.kernels.pytorch.off_policy import OffPolicyAgent

C = TypeVar("C", bound=CriticsConfig)


class CriticsAgent(OffPolicyAgent[C]):
    norm_names = ("critic_grad_norm", "actor_grad_norm")

    def phases(self) -> list[dict[str, Part]]:
        critics, actor = super().phases()
        if not self.config.cnn:
            critics["critic_features"], actor["features"] = self._features(1), self._features(0)
        return [critics, actor]

    def _features(self, half: int) -> Part:
        config = self.config
        return Columns(half * config.inputs, config.inputs) if config.has_split_features else Features(config)

    def targets(self) -> list[str]:
        names = [*super().targets(), "critic_features"]
        return [*names, "features"] if "actor" in names else names

    def actor_features(self, networks: Any, observations: Tensor) -> Tensor:
        """`networks` is `self.online` or `self.target`."""
        return select_actor_columns(self.config, networks.features(observations))

    def actor_outputs(self, observations: Tensor) -> Tensor:
        outputs: Tensor = self.online.actor(self.actor_features(self.online, observations))
        return outputs

    def q_values(self, networks: Any, observations: Tensor, actions: Tensor, critics: int | None = None) -> Tensor:
        """Returns [critics, batch]. `networks` is `self.online` or `self.target`, and `critics` limits their count."""
        inputs = torch.cat((networks.critic_features(observations), actions), 1)
        names, dropout = self.config.critic_names[:critics], self.config.dropout
        return torch.stack([getattr(networks, name)(inputs, dropout).squeeze(1) for name in names])

    def critic_loss(self, batch: Batch, next_value: Tensor, scale: float) -> Tensor:
        return self.td_loss(batch, self.q_values(self.online, batch.observations, batch.actions), next_value, scale)

    def td_loss(self, batch: Batch, q_values: Tensor, next_value: Tensor, scale: float) -> Tensor:
        td_target = batch.rewards + batch.discounts * next_value
        td_errors = q_values - td_target
        loss: Tensor = scale * (batch.weights * td_errors**2).mean(1).sum()
        self.errors = td_errors.abs().mean(0)
        self.record(critic_loss=loss, q_mean=q_values.mean())
        return loss

    def stepped(self, phase: int) -> None:
        if self.config.moves_target_after(phase, self.updates):
            self.update_target()
