"""Traces `scan`, which takes a recurrent cell through the sequences of a batch, and its gradient.

A scan works on records: arrays that keep each sample's values together, where other nodes keep each feature's together.
A record has parts, each with a value for every unit of the layer. opencl/agent/scan.cl describes them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from triga.kernels.compiler.cells import compile_cell
from triga.kernels.compiler.graph import WIDEST_VECTOR, Op, Place, Port, RecordParts, Scan, View
from triga.kernels.compiler.tracing.tracer import Tracer
from triga.kernels.compiler.tracing.values import Operand


def trace_scan(tracer: Tracer, cell: str, *tensors: Tensor) -> Tensor:
    """Takes the arguments of `scan`."""
    hidden: Tensor = _TracedScan.apply(tracer, cell, *tensors)
    return hidden


@contextmanager
def _untraced() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class _Records:
    """Adds the nodes of one layer."""

    def __init__(self, tracer: Tracer, samples: int, width: int) -> None:
        self._values, self._samples, self._width = tracer.values, samples, width

    def add(self, op: Op, parts: int, inputs: list[View], attribute: Any) -> View:
        padded_width = -(-self._width // WIDEST_VECTOR) * WIDEST_VECTOR
        return self._values.graph.add(op, (parts, padded_width), inputs, attribute, is_per_sample=True)

    def from_tensor(self, tensor: Tensor) -> View:
        parts = tensor.shape[1] // self._width
        return self.add(Op.TO_RECORDS, parts, [self._values.read_result(tensor)], RecordParts(0, parts))

    def to_tensor(self, records: View, first: int, count: int) -> Tensor:
        shape = (1, count * self._width)
        view = self._values.graph.add(Op.FROM_RECORDS, shape, [records], RecordParts(first, count))
        return self._values.bind(torch.rand(self._samples, shape[1]), Operand(view))


class _TracedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tracer: Tracer, name: str, *tensors: Tensor) -> Tensor:
        input_gates, weight, *_ = tensors
        with _untraced():
            ctx.cell = cell = compile_cell(name)
            _, ctx.weight, bias, states, starts = (tracer.values.read(tensor).view for tensor in tensors)
            ports = [view.node.attribute for view in (states, starts)]
            if ports != [Port(Place.FIELD, "states"), Port(Place.FIELD, "starts")] or states.strides[1] > 1:
                tracer.refuse("A scan must take its states and starts from the batch, as they are")
            if not all(view.is_whole and view.node.op == Op.INPUT for view in (ctx.weight, bias)):
                tracer.refuse("A scan must take whole parameters as its weight and bias")
            ctx.records = records = _Records(tracer, len(input_gates), weight.shape[1])
            inputs = [records.from_tensor(input_gates), ctx.weight, bias]
            ctx.scan = records.add(Op.SCAN, cell.saved + 1, inputs, Scan(name, weight.shape[1], states.offset))
            return records.to_tensor(ctx.scan, cell.saved, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        cell, records = ctx.cell, ctx.records
        with _untraced():
            inputs = [records.from_tensor(gradients[0]), ctx.weight, ctx.scan]
            results = records.add(Op.SCAN_BACKWARD, cell.gradients, inputs, ctx.scan.node.attribute)
            d_hidden_gates = records.to_tensor(results, cell.parts, cell.gates)
            d_input_gates = records.to_tensor(results, cell.gradients - cell.gates, cell.gates)
            earlier_hidden = records.to_tensor(ctx.scan, 0, 1)
        return None, None, d_input_gates, d_hidden_gates.T @ earlier_hidden, d_hidden_gates.sum(0), None, None
