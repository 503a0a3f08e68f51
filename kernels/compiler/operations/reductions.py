"""Reductions and cumulative operations, in terms of sums, products and extremes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from triga.kernels.compiler.operations.registry import decomposes, replaces

Axes = Sequence[int] | None


def _axes(x: Tensor, dim: Axes | int) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _count(x: Tensor, dim: Axes) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dim)) if x.ndim else 1


@decomposes("mean")
def mean(x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return x.sum(_axes(x, dim), keepdim, dtype=dtype) / _count(x, dim)


@decomposes("var")
def var(x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    deviations = x - mean(x, dim, keepdim=True)
    degrees_of_freedom = _count(x, dim) - (1 if correction is None else correction)
    return (deviations * deviations).sum(_axes(x, dim), keepdim) / degrees_of_freedom


@decomposes("max")
def max_(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.amax() if dim is None else (x.amax(dim, keepdim), x.argmax(dim, keepdim))


@decomposes("min")
def min_(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.amin() if dim is None else (x.amin(dim, keepdim), x.argmin(dim, keepdim))


@decomposes("any")
def any_(x: Tensor, dim: Axes | int = None, keepdim: bool = False) -> Tensor:
    return (x != 0).amax(_axes(x, dim), keepdim)


@decomposes("all")
def all_(x: Tensor, dim: Axes | int = None, keepdim: bool = False) -> Tensor:
    return (x != 0).amin(_axes(x, dim), keepdim)


@decomposes("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(part.narrow(dim, k - 1, 1) if keepdim else part.select(dim, k - 1) for part in x.sort(dim))


@decomposes("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return median(x.flatten(), 0)[0]
    values, indices = kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim)
    return values.masked_fill(x.isnan().any(dim, keepdim), math.nan) if x.is_floating_point() else values, indices


@decomposes("searchsorted")
def searchsorted(
    bounds: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: str | None = None, sorter: Any = None
) -> Tensor:
    """Counting the bounds that lie below a value does not need them in order, so `sorter` is not used."""
    x, bounds = torch.as_tensor(x)[..., None], bounds if bounds.ndim == 1 else bounds[..., None, :]
    is_above: Tensor = bounds > x if right or side == "right" else bounds >= x
    return (~is_above).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


def _prefixes(x: Tensor, dim: int, neutral: float) -> Tensor:
    """Returns [..., length, length], in which row i has the elements up to i along `dim`."""
    positions = torch.arange(x.shape[dim])
    return torch.where(positions <= positions[:, None], x.movedim(dim, -1)[..., None, :], neutral)


@decomposes("cumsum")
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _prefixes(x, dim, 0).sum(-1, dtype=dtype).movedim(-1, dim)


@decomposes("cumprod")
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _prefixes(x, dim, 1).prod(-1, dtype=dtype).movedim(-1, dim)


@replaces(torch.cumprod, Tensor.cumprod)
def differentiable_cumprod(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """torch's own gradient selects by masks."""
    return torch.stack(list(itertools.accumulate(input.to(dtype).unbind(dim), torch.mul)), dim)


@decomposes("logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return _prefixes(x, dim, -math.inf).logsumexp(-1).movedim(-1, dim)
