"""Proximal policy optimisation, with the clipped objective (Schulman et al., 2017)."""

import math

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import PpoConfig
from triga.kernels.interfaces import Minibatch
from triga.kernels.pytorch.on_policy import OnPolicyAgent


class PpoAgent(OnPolicyAgent[PpoConfig]):
    def loss(self, phase: int, batch: Minibatch, progress: float) -> Tensor | None:
        config = self.config
        judged = self.judge(batch.observations, batch.actions)

        log_ratio = judged.log_probabilities - batch.log_probabilities
        ratio, clip_range = log_ratio.exp(), self.scheduled("clip_range", progress)
        clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.minimum(batch.advantages * ratio, batch.advantages * clipped).mean()

        values = judged.values
        if config.clip_range_vf:
            limit = self.scheduled("clip_range_vf", progress)
            values = batch.values + (values - batch.values).clamp(-limit, limit)
        loss = self.total_loss(policy_loss, ((values - batch.returns) ** 2).mean(), judged)

        kl = (ratio - 1 - log_ratio).mean()
        self.record(policy_gradient_loss=policy_loss, approx_kl=kl, clip_fraction=(ratio != clipped).float().mean())
        return None if config.target_kl < math.inf and kl > 1.5 * config.target_kl else loss

    def graph_obstacle(self) -> str | None:
        return "target_kl is read after each loss" if self.config.target_kl < math.inf else super().graph_obstacle()
