"""Selecting by a Boolean mask, as in `x[mask] -= 1` or `x[mask].mean()`.

The size of `x[mask]` depends on the data, and a kernel's shapes are fixed. So a selection keeps every element beside
its mask. It supports what does not need its size: arithmetic, a sum or a mean, and assignment through the same mask.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from triga.kernels.compiler.operations.registry import batch_axis, replaces

Arithmetic = Callable[[Any, Any], Tensor]
_UNARY_METHODS = ("abs", "square", "sqrt", "exp", "log", "float", "long", "detach", "clone")


def _arithmetic(function: Arithmetic, is_reflected: bool = False) -> Callable[["Selection", Any], "Selection"]:
    def method(self: "Selection", other: Any) -> "Selection":
        operands = self.values, _through_mask(other, self.mask)
        return Selection(function(*reversed(operands) if is_reflected else operands), self.mask)

    return method


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise TypeError("the shape of a selection by a mask depends on the data. torch.where can take its place")


class Selection:
    def __init__(self, x: Tensor, mask: Tensor) -> None:
        self.mask = mask
        self.values = _where(mask, x, torch.ones_like(x))  # An element that is left out must not make a gradient NaN.

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, is_reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, is_reflected=True)
    __pow__ = pow = _arithmetic(operator.pow)
    __getitem__ = __len__ = __eq__ = __ne__ = _refuse
    __torch_function__: Any = classmethod(_refuse)

    def __getattr__(self, name: str) -> Callable[[], "Selection"]:
        return (lambda: Selection(getattr(self.values, name)(), self.mask)) if name in _UNARY_METHODS else _refuse()

    def __neg__(self) -> "Selection":
        return Selection(-self.values, self.mask)

    def sum(self) -> Tensor:
        return _where(self.mask, self.values, torch.zeros_like(self.values)).sum()

    def mean(self) -> Tensor:
        count = Selection(torch.ones_like(self.values), self.mask).sum()
        return self.sum() / count


def _where(mask: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """The mask's axes are the first ones of the tensors, as they are in an index."""
    return torch.where(mask.reshape(*mask.shape, *[1] * (other.ndim - mask.ndim)), chosen, other)


def _through_mask(operand: Any, mask: Tensor) -> Any:
    """Returns what a selection may be combined with: another one by the same mask, or a single number."""
    if isinstance(operand, Selection):
        return operand.values if operand.mask is mask else _refuse()
    return _refuse() if isinstance(operand, Tensor) and operand.ndim else operand


@replaces(Tensor.__getitem__)
def select(x: Tensor, key: Any) -> Any:
    is_mask = isinstance(key, Tensor) and key.dtype == torch.bool and batch_axis(key) is not None
    return Selection(x, key) if is_mask else NotImplemented


@replaces(Tensor.__setitem__)
def assign(x: Tensor, key: Any, value: Any) -> Any:
    if not isinstance(value, Selection):
        return NotImplemented
    x.copy_(_where(key, _through_mask(value, key).to(x.dtype), x))
    return None
