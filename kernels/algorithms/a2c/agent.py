"""A2C's loss in torch."""

from torch import Tensor

from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.interfaces import Minibatch
from triga.kernels.pytorch.on_policy import OnPolicyAgent


class A2cAgent(OnPolicyAgent[A2cConfig]):
    def loss(self, phase: int, batch: Minibatch, progress: float) -> Tensor:
        evaluation = self.judge(batch.observations, batch.actions)
        policy_loss = -(batch.advantages * evaluation.log_probabilities).mean()
        self.record(policy_loss=policy_loss)
        value_loss = ((evaluation.values - batch.returns) ** 2).mean()
        return self.total_loss(policy_loss, value_loss, evaluation)
