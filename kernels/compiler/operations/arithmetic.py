"""Pointwise operations that are written in terms of those in pointwise.py."""

import math
from typing import Any

import torch
from torch import Tensor

from triga.kernels.compiler.operations.registry import Unsupported, decomposes, replaces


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
