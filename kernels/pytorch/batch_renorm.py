"""Batch renormalisation (Ioffe, 2017), with sb3-contrib's warm-up and limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

MAX_RATIO, MAX_OFFSET = 3.0, 5.0  # the paper's limits of r and d
_TINY = 1e-30  # keeps the gradient of a constant feature's deviation finite


class RenormTraining(NamedTuple):
    momentum: float  # the weight of each batch in the running statistics
    warmup_steps: int  # the batches with plain batch normalisation


class RenormState(NamedTuple):
    """A layer's parameters and buffers."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    steps: Tensor  # the batches that the running statistics have taken in


def renormalise(x: Tensor, state: RenormState, eps: float, training: RenormTraining | None) -> Tensor:
    """Normalises x [batch, features]. With `training`, it uses the batch's statistics and updates the running ones.

    All that depends only on the feature is computed first, so that a sample needs one product and one sum.
    """
    if training is None:
        return (x - state.running_mean) * (state.weight * (state.running_var + eps).rsqrt()) + state.bias
    # The deviations sum to zero, so the variance has no gradient through the mean. Taking the mean's own gradient in
    # the shift below lets one pass over the batch give both sums that the backward pass needs.
    mean = x.mean(0)
    deviations = x - mean.detach()
    variance = (deviations * deviations).sum(0) / (len(x) - 1)
    with torch.no_grad():
        is_warm = state.steps > training.warmup_steps
        inverse_running_std = (state.running_var + eps).rsqrt()
        ratio = ((variance + eps).sqrt() * inverse_running_std).clamp(1 / MAX_RATIO, MAX_RATIO)
        offset = ((mean - state.running_mean) * inverse_running_std).clamp(-MAX_OFFSET, MAX_OFFSET)
        ratio, offset = torch.where(is_warm, ratio, 1.0), torch.where(is_warm, offset, 0.0)
        state.running_mean.add_(training.momentum * (mean - state.running_mean))
        state.running_var.add_(training.momentum * (variance - state.running_var))
        state.steps.add_(1)
    corrected_variance = variance / (ratio * ratio)
    gain = state.weight * (corrected_variance + eps).rsqrt()
    shift = offset * (corrected_variance + _TINY).sqrt() - (mean - mean.detach())
    return deviations * gain + (shift * gain + state.bias)


class BatchRenorm(nn.Module):
    """It uses its running statistics, except within `using_batch_statistics`."""

    def __init__(self, features: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.batch_training: RenormTraining | None = None
        self.weight, self.bias = nn.Parameter(torch.ones(features)), nn.Parameter(torch.zeros(features))
        self.running_mean, self.running_var = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        state = RenormState(self.weight, self.bias, self.running_mean, self.running_var, self.steps)
        return renormalise(x.float(), state, self.eps, self.batch_training)


@contextmanager
def using_batch_statistics(networks: nn.Module, training: RenormTraining) -> Iterator[None]:
    """Within this, each of the networks' layers that is called trains on its batch."""
    layers = [module for module in networks.modules() if isinstance(module, BatchRenorm)]
    for layer in layers:
        layer.batch_training = training
    try:
        yield
    finally:
        for layer in layers:
            layer.batch_training = None
