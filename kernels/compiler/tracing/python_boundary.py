"""Follows traced values where they leave torch: as a condition, as a Python number, or as a NumPy array."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import dlpack
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from triga.kernels import random_numbers
from triga.kernels.compiler.operations.registry import REPLACEMENTS
from triga.kernels.compiler.tracing import origins
from triga.kernels.compiler.tracing.scans import trace_scan
from triga.kernels.compiler.tracing.tracer import Tracer
from triga.kernels.pytorch import recurrent

torch_numpy: Any = importlib.import_module("torch._numpy")

_MATH_FUNCTIONS = ("sin", "cos", "tanh", "exp", "log", "sqrt")
_EXPORTS = (Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr, Tensor.__repr__, Tensor.__format__)


class TracedArray(NDArrayOperatorsMixin):
    """Stands in for a NumPy array. torch's own implementation of NumPy turns its functions into tensor operations."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return _call(getattr(getattr(torch_numpy, ufunc.__name__), method), *inputs, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        module = torch_numpy.linalg if function.__module__ == "numpy.linalg" else torch_numpy
        return _call(getattr(module, function.__name__), *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self.tensor.__array__()

    def __getattr__(self, name: str) -> Any:
        value = getattr(torch_numpy.ndarray(self.tensor), name)
        return partial(_call, value) if callable(value) else _wrap(value)

    def __getitem__(self, key: Any) -> Any:
        return _call(torch_numpy.ndarray.__getitem__, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _call(torch_numpy.ndarray.__setitem__, self, key, value)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator["TracedArray"]:
        return map(TracedArray, self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)


def _wrap(result: Any) -> Any:
    return tree_map_only(torch_numpy.ndarray, lambda array: TracedArray(array.tensor), result)


def _unwrap(value: Any) -> Any:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return torch_numpy.ndarray(value.tensor) if isinstance(value, TracedArray) else value


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map(_unwrap, (args, kwargs))
    return _wrap(function(*args, **kwargs))


def _stack_nested(data: Any) -> Tensor:
    """Builds a tensor from nested lists without reading the tensors in them as numbers."""
    return (
        torch.stack([_stack_nested(item) for item in data]) if isinstance(data, list | tuple) else torch.as_tensor(data)
    )


def _accepting_traced_arrays(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    """These few constructors offer no hook. Calls without a traced array, as from other threads, pass through."""

    @wraps(original)
    def constructor(data: Any, *args: Any, **kwargs: Any) -> Any:
        items = data if isinstance(data, list | tuple) else [data]
        if not any(isinstance(item, TracedArray) for item in items):
            return original(data, *args, **kwargs)
        return replacement(_stack_nested(data), *args, **kwargs)

    return constructor


def _accepting_traced_numbers(
    original: Callable[..., Any], replacement: Callable[..., Any], tracer: Tracer
) -> Callable[..., Any]:
    """`progress` is a tensor while it is traced, and a schedule may pass it to a function of `math`."""

    @wraps(original)
    def function(*args: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Tensor) and tracer.values.is_traced(args[0]):
            return replacement(args[0].detach().reshape(()))
        return original(*args)

    return function


def _hash_unless_a_traced_number(tracer: Tracer) -> Callable[[Tensor], int]:
    """A tensor hashes by its identity, so `step in {100, 200}` would be false for ever."""

    def tensor_hash(tensor: Tensor) -> int:
        if (
            origins.is_users(origins.module_of(sys._getframe(1)))
            and not tensor.ndim
            and tracer.values.is_traced(tensor)
        ):
            tracer.refuse("A set or a dict is searched for a number that changes. Compare it with == instead")
        return id(tensor)

    return tensor_hash


class _PythonCalls(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(leaf, TracedArray) for leaf in tree_leaves((args, kwargs))):  # Mapping makes a Size a tuple.
            args, kwargs = tree_map_only(TracedArray, lambda array: array.tensor, (args, kwargs))
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
        if any(map(self._tracer.values.is_traced, tensors)):
            if func is Tensor.__bool__:
                return args[0].bool().item()
            if func is Tensor.item:  # A tensor without axes can do most of what a number does.
                return args[0].detach().reshape(()).clone()
            if func is Tensor.numpy:
                return TracedArray(args[0].detach())
            if func in _EXPORTS:
                self._tracer.refuse(f"{func.__name__} takes a tensor's values out of torch")
            if func in (torch.tensor, torch.as_tensor) and isinstance(args[0], list | tuple):
                return _stack_nested(args[0]).detach().to(kwargs.get("dtype"))
            if func is torch.tensor:  # torch would warn that it is given a tensor, where the agent gave an array.
                return args[0].detach().to(kwargs.get("dtype"), copy=True)
            if getattr(func, "__name__", "").startswith("_foreach_"):
                method = getattr(Tensor, func.__name__.removeprefix("_foreach_"))
                columns = [arg if isinstance(arg, list | tuple) else [arg] * len(args[0]) for arg in args]
                return [method(*operands, **kwargs) for operands in zip(*columns, strict=True)]
            if func is recurrent.scan:
                return trace_scan(self._tracer, *args)
            if func in REPLACEMENTS and (result := REPLACEMENTS[func](*args, **kwargs)) is not NotImplemented:
                return result
        return func(*args, **kwargs)


@contextmanager
def following_python(tracer: Tracer) -> Iterator[None]:
    def draw(distribution: str, stream: random_numbers.Stream, counter: Any, shape: tuple[int, ...]) -> TracedArray:
        return TracedArray(tracer.draw(distribution, torch.zeros(shape), stream, counter))

    with ExitStack() as stack:
        for name in ("array", "asarray", "ascontiguousarray"):
            replacement = partial(_call, getattr(torch_numpy, name))
            stack.enter_context(mock.patch.object(np, name, _accepting_traced_arrays(getattr(np, name), replacement)))
        for module, name in ((torch, "from_numpy"), (dlpack, "from_dlpack")):  # torch.Tensor(array) calls the second.
            constructor = _accepting_traced_arrays(getattr(module, name), lambda tensor: tensor)
            stack.enter_context(mock.patch.object(module, name, constructor))
        for name in _MATH_FUNCTIONS:
            function = _accepting_traced_numbers(getattr(math, name), getattr(torch, name), tracer)
            stack.enter_context(mock.patch.object(math, name, function))
        stack.enter_context(mock.patch.object(Tensor, "__hash__", _hash_unless_a_traced_number(tracer)))
        # A distribution would check its arguments by branching on every batch.
        stack.enter_context(mock.patch.object(torch.distributions.Distribution, "_validate_args", False))
        stack.callback(random_numbers.TRACED_DRAW.reset, random_numbers.TRACED_DRAW.set(draw))
        stack.enter_context(_PythonCalls(tracer))
        yield
