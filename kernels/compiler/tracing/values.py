"""Keeps track of which node each tensor holds.

Nodes are bound to storages and not to tensors. So a view needs no rule of its own: its strides say which elements it
has, and a write through it is seen by every other view.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from triga.kernels.compiler.graph import Constant, Graph, Node, Op, Shape, View
from triga.kernels.compiler.operations.registry import Unsupported, batch_axis

_PICKS_SAMPLES = "uses only some samples of the batch"
_EXACT_IN_FLOAT32 = 2**24


class Operand(NamedTuple):
    """A tensor as the graph sees it.

    A batch's axis may be merged with others, as [outer, sample, inner]. `inner_sizes` has the sizes that the inner part
    may have. There are several if the tensor does not vary along that axis, and it is {1} if there is no such axis.
    """

    view: View
    inner_sizes: frozenset[int] = frozenset([1])


class _Binding(NamedTuple):
    node: Node
    sample_strides: frozenset[int]  # the distances that two samples may have in the storage; empty without a batch
    call: int


class Values:
    def __init__(self) -> None:
        self._bindings = WeakIdKeyDictionary()
        self._call = 0

    def begin_call(self, graph: Graph, batch_size: int) -> None:
        """Tensors that were bound before can no longer be read."""
        self.graph, self._batch_size = graph, batch_size
        self._call += 1
        self._constants_by_line: Counter[str] = Counter()

    def is_traced(self, tensor: Tensor) -> bool:
        """Whether the tensor depends on an input. Any other is a constant."""
        return tensor.untyped_storage() in self._bindings

    def is_current(self, tensor: Tensor) -> bool:
        return self.is_traced(tensor) and self._bindings[tensor.untyped_storage()].call == self._call

    def bind(self, tensor: Tensor, operand: Operand) -> Tensor:
        """The tensor must be contiguous, and fill its storage."""
        view, axis = operand.view, batch_axis(tensor)
        if not view.is_whole:
            view = self.graph.pointwise("copy", view, is_integer=view.node.is_integer)
        strides = [] if axis is None else [size * tensor.stride(axis) for size in operand.inner_sizes]
        self._bindings[tensor.untyped_storage()] = _Binding(view.node, frozenset(strides), self._call)
        return tensor

    def read(self, tensor: Tensor) -> Operand:
        axis = batch_axis(tensor)
        if not self.is_traced(tensor):
            return self._read_constant(tensor, axis)
        node, sample_strides, call = self._bindings[tensor.untyped_storage()]
        if call != self._call:
            raise Unsupported("reads a tensor that an earlier call left behind. Keep it in a buffer of self.online")
        if axis is None or not tensor.stride(axis):
            if node.is_per_sample or (axis is not None and sample_strides):
                raise Unsupported(_PICKS_SAMPLES)
            place = self._place(tensor, min(sample_strides, default=0))
            inner_sizes = self._all_inner_sizes(tensor)
        else:
            places = {stride: self._place(tensor, stride) for stride in sample_strides}
            inner_sizes = frozenset(stride // tensor.stride(axis) for stride, place in places.items() if place)
            place = next(filter(None, places.values()), None)
        if place is None:
            raise Unsupported(_PICKS_SAMPLES)
        return Operand(View(node, self.sample_shape(tensor), *place).through_copies(), inner_sizes)

    def read_result(self, tensor: Tensor) -> View:
        """A result that has the batch's axis is per-sample, even if it is the same for every sample."""
        view = self.read(tensor).view
        if batch_axis(tensor) is None or view.node.is_per_sample:
            return view
        return self.graph.add(Op.POINTWISE, view.shape, [view], "copy", is_per_sample=True)

    def write(self, destination: Tensor, value: Operand) -> None:
        size = destination.untyped_storage().nbytes() // destination.element_size()
        if destination.is_contiguous() and destination.numel() == size:
            self.bind(destination, value)
            return
        storage = destination.as_strided((size,), (1,), 0)
        self.assemble(storage, [(storage, self.read(storage)), (destination, value)])

    def assemble(self, whole: Tensor, parts: Sequence[tuple[Tensor, Operand]]) -> Tensor:
        """Binds `whole` to the result of writing each operand, in turn, to a view of it."""
        axis = batch_axis(whole)
        stride = 0
        if any((batch_axis(part) is None) != (axis is None) for part, _ in parts):
            raise Unsupported(_PICKS_SAMPLES)
        if axis is not None:
            options = [
                {size * part.stride(batch_axis(part) or 0) for size in value.inner_sizes} for part, value in parts
            ]
            stride = max(agree_on_order(options))
        places = [self._place(part, stride) for part, _ in parts]
        if not all(places):
            raise Unsupported(_PICKS_SAMPLES)
        inputs, is_integer = [value.view for _, value in parts], not whole.is_floating_point()
        view = self.graph.add(Op.ASSEMBLE, self.sample_shape(whole), inputs, tuple(places), is_integer=is_integer)
        return self.bind(whole, Operand(view, frozenset([1 if axis is None else stride // whole.stride(axis)])))

    def sample_shape(self, tensor: Tensor) -> Shape:
        axis = batch_axis(tensor)
        return tuple(size // self._batch_size if at == axis else size for at, size in enumerate(tensor.shape))

    def _all_inner_sizes(self, tensor: Tensor) -> frozenset[int]:
        axis = batch_axis(tensor)
        merged = 1 if axis is None else tensor.shape[axis] // self._batch_size
        return frozenset(size for size in range(1, merged + 1) if merged % size == 0)

    def _place(self, tensor: Tensor, sample_stride: int) -> tuple[Shape, int] | None:
        """Returns the view's strides and offset in one sample's elements, or None if it crosses to other samples."""
        axis, shape = batch_axis(tensor), self.sample_shape(tensor)
        strides = [stride if size > 1 else 0 for size, stride in zip(shape, tensor.stride(), strict=True)]
        offset = int(tensor.storage_offset())
        if not sample_stride:
            return (tuple(strides), offset) if axis is None or not tensor.stride(axis) else None
        # An address in the storage is (outer * batch_size + sample) * sample_stride + inner.
        outer, reach = divmod(offset, sample_stride * self._batch_size)
        offset = outer * sample_stride + reach
        for at, size in enumerate(shape):
            if at == axis:
                inner_size, rest = divmod(sample_stride, tensor.stride(at))
                if rest or size % inner_size:
                    return None
                reach += sample_stride - tensor.stride(at)
            else:
                outer, inner = divmod(strides[at], sample_stride * self._batch_size)
                strides[at] = outer * sample_stride + inner
                reach += (size - 1) * inner
        return (tuple(strides), offset) if reach < sample_stride else None

    def _read_constant(self, tensor: Tensor, axis: int | None) -> Operand:
        """Along the batch's axis, a constant may be uniform, or rise evenly as `arange` does."""
        values, shape = tensor.detach().double().numpy(), self.sample_shape(tensor)
        is_integer, inner_sizes = not tensor.is_floating_point(), self._all_inner_sizes(tensor)
        if axis is None or _is_uniform(values, axis):
            first = values if axis is None else values.take(range(shape[axis]), axis)
            return Operand(self._constant(first, is_integer), inner_sizes)
        for inner_size in sorted(inner_sizes, reverse=True):
            by_sample = values.reshape(*shape[:axis], -1, self._batch_size, inner_size, *shape[axis + 1 :])
            samples = np.moveaxis(by_sample, axis + 1, 0).reshape(-1, *shape)
            if _is_uniform(samples, 0):
                return Operand(self._constant(samples[0], is_integer), frozenset([inner_size]))
            step = samples[1] - samples[0]
            if np.allclose(np.diff(samples, axis=0), step, rtol=1e-4, atol=0):
                index = self.graph.add(Op.SAMPLE_INDEX, (), is_per_sample=True).broadcast_to(shape)
                rise = self.graph.pointwise("mul", index, self._constant(step, is_integer))
                view = self.graph.pointwise("add", rise, self._constant(samples[0], is_integer), is_integer=is_integer)
                return Operand(view, frozenset([inner_size]))
        raise Unsupported("uses a constant that differs from sample to sample")

    def _constant(self, values: NDArray[Any], is_integer: bool) -> View:
        """Equal constants stay apart, so that the source does not depend on a setting's value.

        Only the paths through a branch share one, where each reads it at the same point.
        """
        shape, values = values.shape, np.asarray(values)
        for axis in range(values.ndim):
            if _is_uniform(values, axis):
                values = values.take([0], axis)
        if is_integer and values.size == 1 and abs(values.item()) > _EXACT_IN_FLOAT32:
            return self.graph.literal(int(values.item())).broadcast_to(shape)
        self._constants_by_line[self.graph.origin] += 1
        key = (self.graph.origin, self._constants_by_line[self.graph.origin], values.tobytes())
        self.graph.constants[key] = Constant(tuple(values.ravel().tolist()))
        view = self.graph.add(Op.CONSTANT, values.shape, attribute=key, is_integer=is_integer)
        return view._replace(shape=shape)


def agree_on_order(options: Iterable[Iterable[int]]) -> frozenset[int]:
    """Returns the layouts of the batch's axis that all operands allow."""
    common = frozenset.intersection(*map(frozenset, options))
    if not common:
        raise Unsupported("combines tensors whose samples lie in different orders")
    return common


def _is_uniform(values: NDArray[Any], axis: int) -> bool:
    first = values.take([0], axis)
    return bool(((values == first) | (np.isnan(values) & np.isnan(first))).all())


def as_operand(value: Any, shape: Sequence[int]) -> Tensor:
    """Broadcasts a tensor or a Python number. A number keeps all its digits."""
    if not isinstance(value, Tensor):
        value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64)
    broadcast: Tensor = value.expand(shape)
    return broadcast
