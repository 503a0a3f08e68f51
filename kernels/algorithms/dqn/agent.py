"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) as an option."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from triga.kernels.algorithms.common.configs import DqnConfig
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
        q: Tensor = self.online.actor(self.online.features(observations))
        return q

    def loss(self, phase: int, batch: Batch, progress: float) -> Tensor:
        with torch.no_grad():
            next_q = self.target.actor(self.target.features(batch.next_observations))
            chooser = self.actor_outputs(batch.next_observations) if self.config.double_q else next_q
            if self.config.masked:
                chooser = chooser.masked_fill(batch.next_observations[:, self.config.features :] == 0, -torch.inf)
            next_value = next_q.gather(1, chooser.argmax(1, keepdim=True)).squeeze(1)
            targets = batch.rewards + batch.discounts * next_value
        q = self.actor_outputs(batch.observations).gather(1, batch.actions.long()).squeeze(1)
        loss: Tensor = (batch.weights * smooth_l1_loss(q, targets, reduction="none")).mean()
        self.errors = q - targets
        self.record(loss=loss, q_mean=q.mean())
        return loss
