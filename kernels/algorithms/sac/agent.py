"""SAC's acting and losses in torch."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from triga.kernels import acting
from triga.kernels.acting import HALF_LOG_TWO_PI, LOG_STD_RANGE
from triga.kernels.algorithms.common.configs import ACTOR_PHASE, CRITIC_PHASE
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.pytorch import sde
from triga.kernels.pytorch.critics import CriticsAgent


class SacAgent(CriticsAgent[SacConfig]):
    def choose(self, observations: Floats, step: int) -> Floats:
        if self.config.sde:
            with torch.no_grad():
                means, latent = self._means_and_latent(self.tensor(observations))
            noise = sde.exploration_noise(self.config, latent, self._sde_log_std(), step)
            return np.asarray(np.tanh(means.cpu().numpy() + noise))
        return acting.sample_squashed(self.config, self.outputs(observations), step)

    def action_log_prob(self, phase: int, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Samples actions from the squashed Gaussian, and returns them with their log probabilities."""
        if self.config.sde:
            mean, latent = self._means_and_latent(observations)
            weights_log_std = self._sde_log_std()
            log_std = sde.log_deviations(latent, weights_log_std)
            weights = weights_log_std.exp() * self.shared_normals(phase, weights_log_std)
            noise = latent @ weights.T / log_std.exp()
        else:
            mean, log_std = self.actor_outputs(observations).chunk(2, 1)
            log_std, noise = log_std.clamp(*LOG_STD_RANGE), self.normals(phase, mean)
        gaussian = mean + log_std.exp() * noise
        # This is 1 - tanh², in a form that does not lose precision where tanh is near 1.
        tanh_slope = 4 * (2 * gaussian).sigmoid() * (-2 * gaussian).sigmoid()
        actions = gaussian.tanh()
        log_densities = -0.5 * noise**2 - log_std - HALF_LOG_TWO_PI - (tanh_slope + 1e-6).log()
        return actions, log_densities.sum(1)

    def loss(self, phase: int, batch: Batch, progress: float) -> Tensor | None:
        if not self.config.is_due(phase, self.updates):
            return None
        target_entropy = self.config.target_entropy
        given = cast(float, self.config.ent_coef)  # Within a loss, this is a schedule's current value.
        ent_coef = given if target_entropy is None else self.online.log_ent_coef.detach().exp()[0]
        if phase == CRITIC_PHASE:
            return self.soft_critic_loss(batch, ent_coef)

        actions, log_probabilities = self.action_log_prob(phase, batch.observations)
        loss: Tensor = (ent_coef * log_probabilities - self.action_values(batch.observations, actions)).mean()
        self.record(actor_loss=loss, ent_coef=ent_coef, entropy=-log_probabilities.mean())
        if target_entropy is not None:
            ent_coef_loss = self.ent_coef_loss(log_probabilities.detach())
            self.record(ent_coef_loss=ent_coef_loss)
            loss = loss + ent_coef_loss
        return loss

    def soft_critic_loss(self, batch: Batch, ent_coef: Tensor | float) -> Tensor:
        """Returns the critics' loss, whose target includes the entropy of the next action."""
        with torch.no_grad():
            next_actions, log_probabilities = self.action_log_prob(CRITIC_PHASE, batch.next_observations)
            next_q = self.q_values(self.target, batch.next_observations, next_actions).amin(0)
        return self.critic_loss(batch, next_q - ent_coef * log_probabilities, scale=0.5)

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Returns the critics' joint estimate for each sample, which the actor learns to raise."""
        return self.q_values(self.online, observations, actions).min(0).values

    def ent_coef_loss(self, log_probabilities: Tensor) -> Tensor:
        assert self.config.target_entropy is not None
        loss: Tensor = -(self.online.log_ent_coef * (log_probabilities + self.config.target_entropy)).mean()
        return loss

    def noise_shapes(self) -> list[tuple[int, ...]]:
        shape = self.online.log_std.shape if self.config.sde else (self.config.batch_size, self.config.dimensions)
        return [shape, shape]

    def cuda_graph_key(self) -> tuple[bool, bool]:
        updates = self.updates + 1
        return self.config.moves_target_after(CRITIC_PHASE, updates), self.config.is_due(ACTOR_PHASE, updates)

    def _sde_log_std(self) -> Tensor:
        """With `use_expln`, a deviation above 1 grows with the logarithm of its parameter, and not exponentially."""
        log_std: Tensor = self.online.log_std
        if not self.config.use_expln:
            return log_std
        return torch.where(log_std > 0, (log_std.relu() + 1e-6).log1p().log1p(), log_std)

    def _means_and_latent(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        means, latent = self.online.actor.with_latent(self.actor_features(self.online, observations))
        assert self.config.mean_limit
        return means.clamp(-self.config.mean_limit, self.config.mean_limit), latent
