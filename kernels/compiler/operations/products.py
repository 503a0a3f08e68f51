"""Matrix products. The tracer keeps those whose left factor has the batch, for the matmul block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from triga.kernels.compiler.operations.registry import batch_axis, decomposes, replaces


@decomposes("mm")
def mm(a: Tensor, b: Tensor) -> Any:
    if batch_axis(b) == 1:
        return torch.mm(b.T, a.T).T if batch_axis(a) is None else a[:, :1] * b[:1]  # The second case is refused.
    if batch_axis(a) is None:
        return (a[:, None, :] * b.T).sum(2)
    return NotImplemented


@decomposes("addmm")
def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    if (beta, alpha) != (1, 1):
        return torch.mm(a, b) * alpha + (bias * beta if beta else 0)
    is_dense_layer = batch_axis(a) == 0 and batch_axis(b) is None and bias.shape == b.shape[1:] and b.T.is_contiguous()
    return NotImplemented if is_dense_layer else torch.mm(a, b) + bias


@decomposes("bmm")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    if batch_axis(a) in (1, 2) or batch_axis(b) in (1, 2):  # These are the layers of an ensemble.
        return torch.stack([torch.mm(left, right) for left, right in zip(a, b, strict=True)])
    return (a[:, :, None, :] * b.transpose(1, 2)[:, None]).sum(3)


@decomposes("dot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


@replaces(torch.cdist)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(x1[..., :, None, :] - x2[..., None, :, :], p, -1)
    return distances


def _attend(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Has torch write attention as matrix products and a softmax."""
    with sdpa_kernel(SDPBackend.MATH):
        return function(*args, **kwargs)


for _function in (functional.scaled_dot_product_attention, functional.multi_head_attention_forward):
    replaces(_function)(partial(_attend, _function))
