"""TQC's losses in torch. It acts, and learns its entropy coefficient, as SAC does."""

from typing import Any

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import CRITIC_PHASE
from triga.kernels.algorithms.sac.agent import SacAgent
from triga.kernels.algorithms.tqc.settings import TqcConfig
from triga.kernels.interfaces import Batch


class TqcAgent(SacAgent):
    config: TqcConfig

    def quantiles(self, networks: Any, observations: Tensor, actions: Tensor) -> Tensor:
        """Returns [batch, critics, quantiles]. `networks` is `self.online` or `self.target`."""
        outputs = self.q_values(networks, observations, actions)
        return outputs.reshape(len(outputs), len(actions), -1).transpose(0, 1)

    def soft_critic_loss(self, batch: Batch, ent_coef: Tensor | float) -> Tensor:
        with torch.no_grad():
            next_actions, log_probabilities = self.action_log_prob(CRITIC_PHASE, batch.next_observations)
            next_quantiles = self.quantiles(self.target, batch.next_observations, next_actions).flatten(1)
            lowest = next_quantiles.sort(1).values[:, : self.config.target_quantiles]
            next_values = lowest - (ent_coef * log_probabilities)[:, None]
            td_targets = batch.rewards[:, None] + batch.discounts[:, None] * next_values
        quantiles = self.quantiles(self.online, batch.observations, batch.actions)
        loss: Tensor = (batch.weights * quantile_huber_losses(quantiles, td_targets)).mean()
        q_values = quantiles.mean(2)
        self.errors = (q_values - td_targets.mean(1, keepdim=True)).abs().mean(1)
        self.record(critic_loss=loss, q_mean=q_values.mean())
        return loss

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.quantiles(self.online, observations, actions).mean((1, 2))


def quantile_huber_losses(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Returns each sample's mean loss over the pairs of quantiles [batch, critics, count] and targets [batch, kept].

    A pair's loss is its slope times a factor that is linear in its error. With the slope held constant, the product has
    the loss's value and gradient. So the slopes are summed once, and no gradient passes through the pairs.
    """
    count = quantiles.shape[2]
    fractions = ((torch.arange(count, device=quantiles.device) + 0.5) / count)[:, None]
    with torch.no_grad():
        errors = targets[:, None, None, :] - quantiles[..., None]
        clipped = errors.clamp(-1, 1)
        slopes = torch.where(errors < 0, 1 - fractions, fractions) * clipped
        losses = (slopes * (errors - 0.5 * clipped)).sum(3)
    losses = losses - slopes.sum(3) * (quantiles - quantiles.detach())
    return losses.mean((1, 2)) / targets.shape[1]
