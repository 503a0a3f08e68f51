"""CrossQ's losses in torch. It acts, and learns its entropy coefficient, as SAC does."""

from contextlib import AbstractContextManager, nullcontext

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

    def batch_statistics(self) -> AbstractContextManager[None]:
        """Within this, the networks normalise by the statistics of the batch, and update their running ones."""
        training = RenormTraining(self.config.renorm_momentum, self.config.renorm_warmup_steps)
        return using_batch_statistics(self.online, training)

    def action_log_prob(self, phase: int, observations: Tensor) -> tuple[Tensor, Tensor]:
        with self.batch_statistics() if phase == ACTOR_PHASE else nullcontext():
            return super().action_log_prob(phase, observations)

    def soft_critic_loss(self, batch: Batch, ent_coef: Tensor | float) -> Tensor:
        with torch.no_grad():
            next_actions, log_probabilities = self.action_log_prob(CRITIC_PHASE, batch.next_observations)
        observations = torch.cat((batch.observations, batch.next_observations))
        with self.batch_statistics():  # One pass gives the current and the next pairs the same statistics.
            both = self.q_values(self.online, observations, torch.cat((batch.actions, next_actions)))
        q_values, next_q = torch.unflatten(both, 1, (2, -1)).unbind(1)
        next_value = next_q.detach().amin(0) - ent_coef * log_probabilities
        return self.td_loss(batch, q_values, next_value, scale=0.5)
