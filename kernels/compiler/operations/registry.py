"""The tables that decompositions register in, and what they may know about the batch while they are traced."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])

# By an ATen operation's name. They run below autograd, so an operation's gradient needs its own entry. One that returns
# NotImplemented leaves the call to pointwise.py, or to torch's own decomposition.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
# By a function of torch's Python API. They run above autograd, so torch differentiates them.
REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {}

# A prime that divides no other size, so that the batch's axis can be told by its size.
TRACED_BATCH_SIZE: ContextVar[int] = ContextVar("traced_batch_size")


class Unsupported(Exception):
    """The current operation cannot be compiled. The message continues a sentence that starts with its name."""


def decomposes(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def replaces(*originals: Callable[..., Any]) -> Callable[[F], F]:
    def register(function: F) -> F:
        REPLACEMENTS.update(dict.fromkeys(originals, function))
        return function

    return register


def batch_axis(tensor: Tensor) -> int | None:
    """Returns the axis that runs over the samples. It may have been merged with other axes."""
    axes = [axis for axis, size in enumerate(tensor.shape) if size and size % TRACED_BATCH_SIZE.get() == 0]
    if len(axes) > 1 or (axes and tensor.shape[axes[0]] % TRACED_BATCH_SIZE.get() ** 2 == 0):
        raise Unsupported("combines different samples of the batch, other than by a sum, a maximum or a minimum")
    return axes[0] if axes else None
