"""Operations written in terms of simpler ones, where torch has no decomposition that the compiler can use.

To support another operation, write it here in torch, with the arguments of its ATen schema.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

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


@decomposes("softshrink_backward", "hardshrink_backward")
def shrink_backward(gradient: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() > limit, gradient, 0)


def _register_bitwise(name: str) -> None:
    @decomposes(f"bitwise_{name}")
    def logical(*operands: Any) -> Any:
        tensors = [torch.as_tensor(operand) for operand in operands]
        if any(tensor.dtype != torch.bool for tensor in tensors):
            raise Unsupported("is supported only on Booleans")
        return getattr(torch, f"logical_{name}")(*tensors)


for _name in ("and", "or", "xor", "not"):
    _register_bitwise(_name)


# Special functions, which torch.distributions uses


def _polynomial(x: Tensor, *coefficients: float) -> Tensor:
    """The first coefficient is that of the highest power."""
    result = torch.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@decomposes("erfinv")
def erfinv(x: Tensor) -> Tensor:
    """The approximation for float32 from Giles, "Approximating the erfinv function" (2010)."""
    w = -((1 - x) * (1 + x)).log()
    centre = _polynomial(
        w - 2.5, 2.81022636e-8, 3.43273939e-7, -3.5233877e-6, -4.39150654e-6, 2.1858087e-4, -1.25372503e-3,
        -4.17768164e-3, 0.246640727, 1.50140941,
    )  # fmt: skip
    tail = _polynomial(
        w.sqrt() - 3, -2.00214257e-4, 1.00950558e-4, 1.34934322e-3, -3.67342844e-3, 5.73950773e-3, -7.6224613e-3,
        9.43887047e-3, 1.00167406, 2.83297682,
    )  # fmt: skip
    return x * torch.where(w < 5, centre, torch.where(w == math.inf, w, tail))


@decomposes("digamma")
def digamma(x: Tensor) -> Tensor:
    """A negative argument is reflected. The recurrence then adds 6, where the asymptotic series is exact enough."""
    y = torch.where(x < 0, 1 - x, x)
    r = 1 / (y + 6)
    series = -r.log() - r / 2 + _polynomial(r * r, -1 / 252, 1 / 120, -1 / 12, 0)
    result = series - (1 / (y[..., None] + torch.arange(6))).sum(-1)
    return torch.where(x < 0, result - math.pi / (math.pi * x.frac()).tan(), result)


@decomposes("polygamma")
def trigamma(order: int, x: Tensor) -> Tensor:
    """This is the gradient of `digamma`, and is computed in the same way."""
    if order != 1:
        raise Unsupported("is supported only for the order 1")
    y = torch.where(x < 0, 1 - x, x)
    r = 1 / (y + 6)
    series = r * r / 2 + r * _polynomial(r * r, 1 / 42, -1 / 30, 1 / 6, 1)
    result = series + ((y[..., None] + torch.arange(6)) ** -2).sum(-1)
    return torch.where(x < 0, (math.pi / (math.pi * x.frac()).sin()) ** 2 - result, result)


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


# Layers and losses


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
