"""Gathering, scattering and sorting along features.

Each sample in a vector has an index of its own, so an element is selected by comparing the index with every position.
torch raises an error for an index that is out of range. A kernel cannot, so its result is NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from triga.kernels.compiler.operations.registry import TRACED_BATCH_SIZE, Unsupported, batch_axis, decomposes, replaces

Indices = Sequence[Tensor | None]
_OTHER_SAMPLES = "indexes other samples of the batch"


@decomposes("gather")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    x, index = x.movedim(dim, -1), index.movedim(dim, -1)
    x = x[tuple(slice(size) for size in index.shape[:-1])]
    if batch_axis(x) == x.ndim - 1:
        return gather(_by_sample(x), -1, _index_within_sample(index, x.shape[-1])).flatten(-2).movedim(-1, dim)
    is_selected = index[..., None] == torch.arange(x.shape[-1])
    selected = torch.where(is_selected, x[..., None, :], 0).sum(-1).to(x.dtype)
    return _nan_unless(_is_in_range(index, x.shape[-1]), selected).movedim(-1, dim)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, accumulates: bool) -> Tensor:
    source = torch.as_tensor(source).to(x.dtype)
    source = source[tuple(slice(size) for size in index.shape)] if source.ndim else source.expand_as(index)
    x, index, source = x.movedim(dim, -1), index.movedim(dim, -1), source.movedim(dim, -1)
    if index.shape[:-1] != x.shape[:-1]:
        raise Unsupported("needs an index that has the tensor's size along its other axes")
    if batch_axis(x) == x.ndim - 1:
        result = _scatter(_by_sample(x), -1, _index_within_sample(index, x.shape[-1]), _by_sample(source), accumulates)
        return result.flatten(-2).movedim(-1, dim)
    is_written = index[..., None, :] == torch.arange(x.shape[-1])[:, None]  # [..., positions, elements of the source]
    if not accumulates and index.shape[-1] > 1:  # The last of several writes to a position wins.
        order = torch.arange(index.shape[-1])
        is_written = order == torch.where(is_written, order, -1).amax(-1, keepdim=True)
    written = torch.where(is_written, source[..., None, :], 0).sum(-1).to(x.dtype)
    result = x + written if accumulates else torch.where(is_written.any(-1), written, x)
    return _nan_unless(_is_in_range(index, x.shape[-1]).all(-1, keepdim=True), result).movedim(-1, dim)


@decomposes("scatter")
def scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Tensor:
    if reduce not in (None, "add"):
        raise Unsupported(f"is not supported with reduce={reduce!r}")
    return _scatter(x, dim, index, source, accumulates=bool(reduce))


@decomposes("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter(x, dim, index, source, accumulates=True)


@decomposes("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    x = x.movedim(dim, -1)
    return gather(x, -1, index.reshape(-1).expand(*x.shape[:-1], -1)).movedim(-1, dim)


@decomposes("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims:
        x = index_select(x, dim, torch.arange(x.shape[dim] - 1, -1, -1))
    return x


class _AdvancedIndex:
    """The indices of `x[a, :, b]`, as one index into the indexed axes after they are moved last and merged."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype == torch.bool for index in given.values()):
            raise Unsupported("selects by a mask, so its shape depends on the data. torch.where can take its place")
        # The batch's axis goes first, in the tensor and in the index, so that each sample's elements are adjacent.
        self.axes = sorted(given, key=lambda axis: axis != batch_axis(x))
        self.last_axes = list(range(-len(given), 0))
        positions = [torch.where(given[axis] < 0, given[axis] + x.shape[axis], given[axis]) for axis in self.axes]
        merged = positions[0]
        for axis, position in zip(self.axes[1:], positions[1:], strict=True):
            merged = torch.where(_is_in_range(position, x.shape[axis]), merged * x.shape[axis] + position, -1)
        self._batch_axis = batch_axis(merged) or 0
        self.index = merged.movedim(self._batch_axis, 0) if merged.ndim else merged
        # As in NumPy, the index's axes replace the indexed ones if those are adjacent, and come first otherwise.
        first = min(given) if max(given) - min(given) < len(given) else 0
        self.result_axes = list(range(first, first + merged.ndim))
        if merged.ndim:
            self.result_axes.insert(0, self.result_axes.pop(self._batch_axis))
        self.index_axes = list(range(-merged.ndim, 0))


@decomposes("index", "_unsafe_index")
def index(x: Tensor, indices: Indices) -> Tensor:
    advanced = _AdvancedIndex(x, indices)
    selected = index_select(
        x.movedim(advanced.axes, advanced.last_axes).flatten(-len(advanced.axes)), -1, advanced.index
    )
    selected = selected.reshape(*selected.shape[:-1], *advanced.index.shape)
    return selected.movedim(advanced.index_axes, advanced.result_axes)


@decomposes("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Tensor:
    *others, mask = indices
    if mask is not None and mask.dtype == torch.bool and values.numel() == 1 and all(i is None for i in others):
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim - len(others)))
        return torch.where(mask, x + values if accumulate else values.to(x.dtype), x)
    advanced = _AdvancedIndex(x, indices)
    moved = x.movedim(advanced.axes, advanced.last_axes)
    merged = moved.flatten(-len(advanced.axes))
    values = values.expand_as(index(x, indices)).movedim(advanced.result_axes, advanced.index_axes)
    values = values.reshape(*merged.shape[:-1], -1)
    result = _scatter(merged, -1, advanced.index.reshape(-1).expand_as(values), values, accumulate)
    return result.reshape(moved.shape).movedim(advanced.last_axes, advanced.axes)


@replaces(functional.one_hot)
def one_hot(index: Tensor, num_classes: int = -1) -> Any:
    """torch would read the index's range as Python numbers."""
    return (index[..., None] == torch.arange(num_classes)).long() if num_classes > 0 else NotImplemented


@decomposes("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    """An element's rank is the number of elements that come before it. The sort is stable, and NaN is the largest."""
    x = x.movedim(dim, -1)
    if batch_axis(x) == x.ndim - 1:
        raise Unsupported("orders the samples of the batch. Only the features of a sample can be ordered")
    positions = torch.arange(x.shape[-1])
    keys = torch.where(x.isnan(), math.inf, x)
    own, other = keys[..., :, None], keys[..., None, :]
    comes_before = (other > own if descending else other < own) | ((other == own) & (positions < positions[:, None]))
    has_rank = comes_before.sum(-1)[..., None, :] == positions[:, None]  # [..., ranks, elements]
    values = torch.where(has_rank, x[..., None, :], 0).sum(-1).to(x.dtype)
    return values.movedim(-1, dim), torch.where(has_rank, positions, 0).sum(-1).movedim(-1, dim)


@decomposes("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    values, indices = x.sort(dim, descending=largest)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def _is_in_range(index: Tensor, size: int) -> Tensor:
    return (index >= 0) & (index < size)


def _nan_unless(is_valid: Tensor, x: Tensor) -> Tensor:
    return torch.where(is_valid, x, math.nan) if x.is_floating_point() else x


def _by_sample(x: Tensor) -> Tensor:
    """Splits the last axis into the samples and each sample's elements."""
    return torch.unflatten(x, -1, (TRACED_BATCH_SIZE.get(), -1))


def _index_within_sample(index: Tensor, size: int) -> Tensor:
    """Converts an index along the batch's axis, as in `x[arange(batch), actions]`, into one within each sample."""
    if batch_axis(index) != index.ndim - 1:
        raise Unsupported(_OTHER_SAMPLES)
    samples = TRACED_BATCH_SIZE.get()
    within = _by_sample(index) - torch.arange(0, size, size // samples)[:, None]
    with _disable_current_modes():
        if not _is_in_range(within, size // samples).all():
            raise Unsupported(_OTHER_SAMPLES)
    return within
