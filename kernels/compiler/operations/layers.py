"""Layers and losses whose own implementation in torch cannot be traced."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from triga.kernels.compiler.operations.registry import replaces


@replaces(functional.pad)
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    if mode not in ("replicate", "reflect"):
        return NotImplemented
    for number, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        last = input.shape[-1 - number] - 1
        positions = torch.arange(-before, last + 1 + after)
        positions = positions.clamp(0, last) if mode == "replicate" else last - (last - positions.abs()).abs()
        input = input.index_select(-1 - number, positions)  # noqa: A001
    return input


@replaces(torch._weight_norm)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


@replaces(functional.gaussian_nll_loss)
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """torch raises an error for a negative variance. A kernel cannot, so its loss is NaN."""
    var = torch.as_tensor(var)
    var = var[..., None] if var.shape == input.shape[:-1] else var
    var = torch.where(var < 0, math.nan, var - var.detach() + var.detach().clamp(min=eps))
    losses: Tensor = 0.5 * (var.log() + (input - target) ** 2 / var + (math.log(2 * math.pi) if full else 0))
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


@replaces(functional.dropout)
def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """It draws as torch does, but for a tensor that shows where the samples lie in it."""
    if inplace or not training or not 0 < p < 1:
        return NotImplemented
    return x * ((torch.rand_like(x) < 1 - p) / (1 - p))
