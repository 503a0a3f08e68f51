"""CrossQ's losses in torch. It acts, and learns its entropy coefficient, as SAC does."""

from collections.abc import Callable

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import ACTOR_PHASE, CRITIC_PHASE
from triga.kernels.algorithms.crossq.settings import CrossQConfig
from triga.kernels.algorithms.sac.agent import SacAgent
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.batch_renorm import RenormTraining, using_batch_statistics


class CrossQAgent(SacAgent):
    """A network uses the statistics of the batch in the phase that trains it, and its running ones anywhere else."""

    config: CrossQConfig

    def targets(self) -> list[str]:
        return []

    def action_log_prob(self, phase: int, observations: Tensor) -> tuple[Tensor, Tensor]:
        with using_batch_statistics(self.online, self._renorm_training if phase == ACTOR_PHASE else None):
            return super().action_log_prob(phase, observations)

    def soft_critic_loss(self, batch: Batch, ent_coef: Tensor | float) -> Tensor:
        """The current and the next pairs pass through the critics together, so that both have the same statistics."""
        with torch.no_grad():
            next_actions, log_probabilities = self.action_log_prob(CRITIC_PHASE, batch.next_observations)
        features = self._joint_features(batch)
        with using_batch_statistics(self.online, self._renorm_training):
            both = self.q_values_of_features(self.online, features, torch.cat((batch.actions, next_actions)))
        q_values, next_q = torch.unflatten(both, 1, (2, -1)).unbind(1)
        next_value = next_q.detach().amin(0) - ent_coef * log_probabilities
        return self.td_loss(batch, q_values, next_value, scale=0.5)

    def _joint_features(self, batch: Batch) -> Tensor:
        """A convolutional network learns only from the current observations, which saves a backward pass."""
        encode: Callable[[Tensor], Tensor] = self.online.critic_features
        if not self.config.cnn:
            return encode(torch.cat((batch.observations, batch.next_observations)))
        with torch.no_grad():
            next_features = encode(batch.next_observations)
        return torch.cat((encode(batch.observations), next_features))

    @property
    def _renorm_training(self) -> RenormTraining:
        return RenormTraining(self.config.renorm_momentum, self.config.renorm_warmup_steps)
