"""DQN's loss in torch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.agent import Part
from triga.kernels.pytorch.networks import Features
from triga.kernels.pytorch.off_policy import OffPolicyAgent


class DqnAgent(OffPolicyAgent[DqnConfig]):
    def phases(self) -> list[dict[str, Part]]:
        return [{"features": Features(self.config)} | super().phases()[0]]

    def targets(self) -> list[str]:
        return ["features", "actor"]

    def actor_outputs(self, observations: Tensor) -> Tensor:
        q_values: Tensor = self.online.actor(self.online.features(observations))
        return q_values

    def loss(self, phase: int, batch: Batch, progress: float) -> Tensor:
        with torch.no_grad():
            next_q = self._q_values(self.target, batch.next_observations)
            scores = self._q_values(self.online, batch.next_observations) if self.config.double_q else next_q
            if self.config.masked:
                scores = scores.masked_fill(batch.next_observations[:, self.config.features :] == 0, -torch.inf)
            next_value = next_q.gather(1, scores.argmax(1, keepdim=True)).squeeze(1)
            td_target = batch.rewards + batch.discounts * next_value
        q_values = self._q_values(self.online, batch.observations).gather(1, batch.actions.long()).squeeze(1)
        loss: Tensor = (batch.weights * smooth_l1_loss(q_values, td_target, reduction="none")).mean()
        self.errors = q_values - td_target
        self.record(loss=loss, q_mean=q_values.mean())
        return loss

    def _q_values(self, networks: Any, observations: Tensor) -> Tensor:
        """Returns the Q values for the loss. Unlike those for acting, they have any dropout."""
        q_values: Tensor = networks.actor(networks.features(observations), self.config.dropout)
        return q_values
