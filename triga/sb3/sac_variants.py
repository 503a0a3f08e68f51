"""The torch agents of TQC and CrossQ, with an sb3-contrib policy in place of their networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sb3_contrib.common.torch_layers import BatchRenorm1d
from torch import Tensor

from triga.kernels.algorithms.crossq.agent import CrossQAgent
from triga.kernels.algorithms.tqc.agent import TqcAgent
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.batch_renorm import MAX_OFFSET, MAX_RATIO, RenormState, RenormTraining, renormalise
from triga.sb3.agents import SacPolicyAgent
from triga.sb3.networks import Networks


class TqcPolicyAgent(TqcAgent, SacPolicyAgent):
    def quantiles(self, networks: Any, observations: Tensor, actions: Tensor) -> Tensor:
        quantiles: Tensor = networks.critic(self._unflatten(observations), actions)
        return quantiles


class _BranchlessRenorm(BatchRenorm1d):
    """sb3-contrib's layer branches on its warm-up, and the compiler follows too few paths for a branch in each."""

    def forward(self, x: Tensor) -> Tensor:
        state = RenormState(self.scale, self.bias, *map(self.get_buffer, ("ra_mean", "ra_var", "steps")))
        training = RenormTraining(self.momentum, self.warmup_steps) if self.training else None
        return renormalise(x, state, self.eps, training)


class CrossQPolicyAgent(CrossQAgent, SacPolicyAgent):
    def __init__(self, config: Any, device: str, networks: Networks) -> None:
        """`networks` is a copy, so the model keeps its own layers."""
        for layer in networks.policy.modules():
            if type(layer) is BatchRenorm1d and layer.affine and (layer.rmax, layer.dmax) == (MAX_RATIO, MAX_OFFSET):
                layer.__class__ = _BranchlessRenorm
        super().__init__(config, device, networks)

    @contextmanager
    def batch_statistics(self) -> Iterator[None]:
        self._use_batch_statistics(True)
        try:
            yield
        finally:
            self._use_batch_statistics(False)

    def soft_critic_loss(self, batch: Batch, ent_coef: Tensor | float) -> Tensor:
        self.record(critic_ent_coef=ent_coef)  # sb3-contrib logs it for the updates that skip the actor too.
        return super().soft_critic_loss(batch, ent_coef)

    def _set_training(self, training: bool) -> None:
        super()._set_training(training)
        self._use_batch_statistics(False)

    def _use_batch_statistics(self, is_on: bool) -> None:
        for network in (self.online.actor, self.online.critic):
            network.set_bn_training_mode(is_on)
