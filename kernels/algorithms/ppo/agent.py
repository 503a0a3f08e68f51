"""PPO's loss in torch."""

import math

import torch
from torch import Tensor

from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.interfaces import Minibatch
from triga.kernels.pytorch.on_policy import OnPolicyAgent


class PpoAgent(OnPolicyAgent[PpoConfig]):
    def loss(self, phase: int, batch: Minibatch, progress: float) -> Tensor | None:
        config = self.config
        evaluation = self.judge_batch(batch)

        log_ratio = evaluation.log_probabilities - batch.log_probabilities
        ratio, clip_range = log_ratio.exp(), self.scheduled("clip_range", progress)
        clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.minimum(batch.advantages * ratio, batch.advantages * clipped_ratio).mean()

        values = evaluation.values
        if config.clip_range_vf:
            clip_range_vf = self.scheduled("clip_range_vf", progress)
            values = batch.values + (values - batch.values).clamp(-clip_range_vf, clip_range_vf)
        value_loss = ((values - batch.returns) ** 2).mean()
        loss = self.total_loss(policy_loss, value_loss, evaluation)

        approx_kl = (ratio - 1 - log_ratio).mean()
        clip_fraction = (ratio != clipped_ratio).float().mean()
        self.record(policy_gradient_loss=policy_loss, approx_kl=approx_kl, clip_fraction=clip_fraction)
        # Reading a tensor waits for the device, so approx_kl is compared only if there is a limit.
        if config.kl_limit < math.inf and approx_kl > config.kl_limit:
            return None
        return loss

    def graph_obstacle(self) -> str | None:
        return "target_kl is read after each loss" if self.config.kl_limit < math.inf else super().graph_obstacle()
