"""Operations written in terms of simpler ones, where torch has no decomposition that the compiler can use.

To support another operation, write it here in torch, with the arguments of its ATen schema.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from triga.kernels.compiler.operations import Unsupported, batch_axis, decomposes, replaces

Axes = Sequence[int] | None


# Arithmetic


@decomposes("add")
def add(a: Tensor, b: Any, alpha: float = 1) -> Any:
    if alpha != 1:
        return a + b * alpha
    return torch.logical_or(a, b) if torch.result_type(a, b) == torch.bool else NotImplemented


@decomposes("sub")
def sub(a: Tensor, b: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else a - b * alpha


@decomposes("rsub")
def rsub(a: Tensor, b: Any, alpha: float = 1) -> Any:
    return -a + b if alpha == 1 else a * -alpha + b


@decomposes("div")
def div(a: Tensor, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return torch.floor_divide(a, b)
    if rounding_mode == "trunc":
        return (a / b).trunc().to(torch.result_type(a, b))
    return NotImplemented


@decomposes("pow")
def power(base: Any, exponent: Any) -> Any:
    """OpenCL's `pow` is slow, so it is left only for unusual exponents."""
    if isinstance(exponent, Tensor) or exponent not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
        return NotImplemented
    base = base.to(torch.result_type(base, exponent))
    if exponent < 0:
        return power(base, -exponent).reciprocal()
    if exponent == 0:
        return torch.ones_like(base)
    if exponent == 0.5:
        return base.sqrt()
    return base.clone() if exponent == 1 else math.prod([base] * (int(exponent) - 1), start=base)


@decomposes("clamp")
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is not None:
        x = torch.maximum(x, torch.as_tensor(min))
    return x if max is None else torch.minimum(x, torch.as_tensor(max))


@replaces(torch.clamp, torch.clip, Tensor.clamp, Tensor.clip)
def clamp_between_a_number_and_a_tensor(x: Tensor, min: Any = None, max: Any = None) -> Any:
    """torch would read the tensor as a Python number."""
    if min is None or max is None or isinstance(min, Tensor) == isinstance(max, Tensor):
        return NotImplemented
    return torch.clamp(x, torch.as_tensor(min), torch.as_tensor(max))


@decomposes("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, torch.as_tensor(value).to(x.dtype), x)


@decomposes("fill")
def fill(x: Tensor, value: Any) -> Tensor:
    return torch.as_tensor(value).to(x.dtype).expand_as(x).clone()


@decomposes("zero")
def zero(x: Tensor) -> Tensor:
    return torch.zeros_like(x)


def _register_bitwise(name: str) -> None:
    @decomposes(f"bitwise_{name}")
    def logical(*operands: Any) -> Any:
        tensors = [torch.as_tensor(operand) for operand in operands]
        if any(tensor.dtype != torch.bool for tensor in tensors):
            raise Unsupported("is supported only on Booleans")
        return getattr(torch, f"logical_{name}")(*tensors)


for _name in ("and", "or", "xor", "not"):
    _register_bitwise(_name)


# Reductions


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


def _prefixes(x: Tensor, dim: int, neutral: int) -> Tensor:
    """Returns [..., length, length], in which row i has the elements up to i along `dim`."""
    positions = torch.arange(x.shape[dim])
    return torch.where(positions <= positions[:, None], x.movedim(dim, -1)[..., None, :], neutral)


@decomposes("cumsum")
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _prefixes(x, dim, 0).sum(-1, dtype=dtype).movedim(-1, dim)


@decomposes("cumprod")
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _prefixes(x, dim, 1).prod(-1, dtype=dtype).movedim(-1, dim)


# Matrix products. The tracer keeps those whose left factor has the batch, for the matmul block.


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


# Writing to a part of a tensor


@decomposes("slice_scatter")
def slice_scatter(
    x: Tensor, part: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    if part.shape == x.shape:
        return part.clone()
    result = x.clone(memory_format=torch.contiguous_format)
    result.movedim(dim, 0)[start:end:step].movedim(0, dim).copy_(part)
    return result


@decomposes("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return slice_scatter(x, part.unsqueeze(dim), dim, index, index + 1)


@decomposes("unfold_backward")
def unfold_backward(gradient: Tensor, sizes: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    dim %= len(sizes)
    span = (gradient.shape[dim] - 1) * step + 1
    zeros = gradient.new_zeros(sizes)
    parts = [slice_scatter(zeros, gradient[..., at], dim, at, at + span, step) for at in range(size)]
    return sum(parts[1:], start=parts[0])


@replaces(functional.dropout)
def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """It draws as torch does, but for a tensor that shows where the samples lie in it."""
    if inplace or not training or not 0 < p < 1:
        return NotImplemented
    return x * ((torch.rand_like(x) < 1 - p) / (1 - p))
