"""Advantage actor-critic: the synchronous form of Mnih et al. (2016)."""

from torch import Tensor

from triga.kernels.algorithms.common.configs import A2cConfig
from triga.kernels.interfaces import Minibatch
from triga.kernels.pytorch.on_policy import OnPolicyAgent


class A2cAgent(OnPolicyAgent[A2cConfig]):
    def loss(self, phase: int, batch: Minibatch, progress: float) -> Tensor:
        judged = self.judge(batch.observations, batch.actions)
        policy_loss = -(batch.advantages * judged.log_probabilities).mean()
        self.record(policy_loss=policy_loss)
        return self.total_loss(policy_loss, ((judged.values - batch.returns) ** 2).mean(), judged)
