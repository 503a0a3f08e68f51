"""Advantage-weighted regression (Peng et al., 2019), with importance ratios and normalised advantages."""

import torch
from pydantic import Field

from triga import extend


class AwrSettings(extend.OnPolicySettings):
    beta: extend.Number = Field(1.0, gt=0)
    max_weight: extend.Number = Field(20.0, gt=0)

    def agent(self, config, device):
        return Awr(self, config, device)


class Awr(extend.OnPolicyAgent):
    def __init__(self, settings, config, device):
        self.settings = settings
        super().__init__(config, device)

    def loss(self, phase, batch, progress):
        evaluation = self.judge(batch.observations, batch.actions)
        advantages = batch.returns - evaluation.values.detach()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        ratio = torch.exp(evaluation.log_probabilities - batch.log_probabilities).detach().clamp(max=1.0)
        weights = ratio * torch.exp(advantages / self.settings.beta).clamp(max=self.settings.max_weight)
        policy_loss = -(weights / weights.sum() * evaluation.log_probabilities).sum()
        value_loss = (evaluation.values - batch.returns).square().mean()
        ent_coef = self.config.ent_coef * (1 - progress)
        loss = policy_loss + self.config.vf_coef * value_loss - ent_coef * evaluation.entropies.mean()
        self.record(
            loss=loss,
            largest_weight=weights.max(),
            effective_samples=weights.sum() ** 2 / (weights**2).sum(),
            residual_variance=torch.var(batch.returns - batch.values) / batch.returns.var(),
        )
        return loss
