"""Compiles a recurrent cell, and its gradient, into the two functions that opencl/agent/scan.cl calls for each unit."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from triga.kernels.compiler.graph import Graph, Node, Op, Place, Port, in_order
from triga.kernels.compiler.lowering.text import block, comment
from triga.kernels.compiler.operations import pointwise
from triga.kernels.compiler.operations.registry import TRACED_BATCH_SIZE
from triga.kernels.compiler.tracing.tracer import Tracer
from triga.kernels.compiler.tracing.values import Operand, Values
from triga.kernels.networks import CELL_SIZES
from triga.kernels.pytorch.recurrent import CELLS
from triga.kernels.random_numbers import Stream

_FORWARD = (
    "INLINE void cell_forward(const floatv *input_gates, const floatv *hidden_gates, floatv *saved, floatv *next_state)"
)
_BACKWARD = "INLINE void cell_backward(const floatv *saved, const floatv *d_next_state, floatv *gradients)"


class CompiledCell(NamedTuple):
    """The counts are of values for each unit."""

    gates: int
    parts: int  # of the state
    saved: int  # what the forward pass leaves for the backward pass, which begins with the state before the step
    gradients: int  # of the state, of the hidden gates, and of the input gates unless they equal the hidden gates'
    definitions: tuple[tuple[str, ...], ...]  # the lines of each function


@functools.cache
def compile_cell(name: str) -> CompiledCell:
    """The caller must have set TRACED_BATCH_SIZE, and must have switched off any other tracer."""
    size, graph, values = CELL_SIZES[name], Graph(), Values()
    values.begin_call(graph, TRACED_BATCH_SIZE.get())
    code: dict[Node, str] = {}  # the expression for each input

    def inputs(array: str, count: int) -> list[Tensor]:
        tensors = [torch.rand(TRACED_BATCH_SIZE.get(), requires_grad=True) for _ in range(count)]
        for index, tensor in enumerate(tensors):
            view = graph.add(Op.INPUT, (1,), attribute=Port(Place.FIELD, array, index), is_per_sample=True)
            values.bind(tensor, Operand(view))
            code[view.node] = f"{array}[{index}]"
        return tensors

    def nodes(tensors: Iterable[Tensor]) -> list[Node]:
        return [values.read(tensor).view.node for tensor in tensors]

    input_gates, hidden_gates = inputs("input_gates", size.gates), inputs("hidden_gates", size.gates)
    state, d_next_state = inputs("saved", size.parts), inputs("d_next_state", size.parts)
    with torch.enable_grad(), Tracer(values, (), Stream.TORCH_UPDATE, torch.Tensor, allows_float64=False):
        next_state = CELLS[name](input_gates, hidden_gates, state)
        arguments = [*state, *hidden_gates, *input_gates]
        results = torch.autograd.grad(next_state, arguments, d_next_state, materialize_grads=True)

    outputs, gradients = nodes(next_state), nodes(results)
    if gradients[-size.gates :] == gradients[size.parts : -size.gates]:
        del gradients[-size.gates :]
    forward = {node for node in in_order(outputs) if node.op != Op.CONSTANT}
    read = [view.node for node in in_order(gradients, skipping=forward) for view in node.inputs]
    saved = list(dict.fromkeys([*nodes(state), *(node for node in read if node in forward)]))

    forward_body = _body(graph, code, {"saved": saved, "next_state": outputs})
    saved_code = {node: f"saved[{index}]" for index, node in enumerate(saved)}
    backward_body = _body(graph, code | saved_code, {"gradients": gradients})
    definitions = (tuple(block(_FORWARD, forward_body)), tuple(block(_BACKWARD, backward_body)))
    return CompiledCell(size.gates, size.parts, len(saved), len(gradients), definitions)


def _body(graph: Graph, known: Mapping[Node, str], results: Mapping[str, Sequence[Node]]) -> list[str]:
    """Returns the statements that compute the results from the known nodes, and store them in their arrays."""
    names, lines, origin = dict(known), [], ""
    for node in in_order((node for nodes in results.values() for node in nodes), skipping=known):
        if node.op == Op.CONSTANT:
            value = f"{graph.constants[node.attribute].values[0]}f"
        else:
            value = pointwise.FORMULAS[node.attribute].format(*(names[view.node] for view in node.inputs))
            if node.origin != origin:
                lines.append(comment(origin := node.origin))
        names[node] = f"t{len(names) - len(known)}"
        lines.append(f"const floatv {names[node]} = {value};")
    stores = [
        (f"{array}[{index}]", names[node]) for array, nodes in results.items() for index, node in enumerate(nodes)
    ]
    return lines + [f"{place} = {value};" for place, value in stores if place != value]
