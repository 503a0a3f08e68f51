"""Writes the calls of the building blocks in opencl/blocks/dense.cl and agent/scan.cl.

The fusion pass has laid out their operands.
"""

from collections.abc import Mapping

from triga.kernels.compiler.graph import Node, Op, View
from triga.kernels.compiler.indices import Index
from triga.kernels.compiler.lowering.expressions import COMBINATIONS, address
from triga.kernels.compiler.lowering.fusion import matrix_layout


class BlockCalls:
    def __init__(self, places: Mapping[Node, str], needed: Mapping[Node, range], is_chunked: bool) -> None:
        self._places, self._needed, self._is_chunked = places, needed, is_chunked
        self._started_sums: set[str] = set()  # Several nodes add to the gradient of a weight that is used twice.
        self.multiply_adds = 0
        self.kept_rows: dict[Node, int] = {}  # the first row of each node that outlasts its stage

    def call(self, node: Node) -> list[str]:
        """A sample may have several rows, such as a convolution's windows. A loop over `i` then repeats the call."""
        if node.op == Op.BATCH_REDUCE:
            return [self._batch_reduce(node)]
        if node.op not in (Op.LINEAR, Op.OUTER_SUM):
            return [self._on_records(node)]
        repeats = node.inputs[0].shape[0]
        call = self._linear(node, repeats) if node.op == Op.LINEAR else self._outer_sum(node, repeats)
        return [call] if repeats == 1 else [f"NO_UNROLL for (int i = 0; i < {repeats}; i++)", f"    {call}"]

    def _linear(self, node: Node, repeats: int) -> str:
        x, matrix, *extra = node.inputs
        layout, epilogue = matrix_layout(matrix), node.attribute
        assert layout
        inputs, outputs = x.shape[1], range(node.width)
        if repeats == 1 and not layout.is_transposed and not any(epilogue):
            outputs = self._needed[node]
        self.multiply_adds += repeats * inputs * len(outputs)
        corner = Index(constant=layout.row * matrix.node.width + layout.column + outputs.start)
        array = self._rows if self._is_chunked else self._floats
        y_index = Index.variable("i", repeats) * node.width + Index(constant=outputs.start)
        arguments = [f"group, {inputs}, {len(outputs)}", self._floats(matrix.node, corner), f"PAD({matrix.node.width})"]
        if layout.is_transposed:
            function = "dense_forward" if self._is_chunked else "dense_forward_one"
            arguments.append(
                self._floats(extra[0].node, Index(constant=extra[0].offset)) if epilogue.adds_bias else "0"
            )
            arguments.append("true" if epilogue.activates else "false")
        else:
            function = "dense_backward"
            arguments.append(array(extra[0].node, y_index) if epilogue.backpropagates else "0")
        return f"{function}({', '.join(arguments)}, {array(x.node, _row_start(x))}, {array(node, y_index)});"

    def _outer_sum(self, node: Node, repeats: int) -> str:
        dy, x = (self._rows(view.node, _row_start(view)) for view in node.inputs)
        accumulates = f"i > 0 || {self._accumulates(node)}" if repeats > 1 else self._accumulates(node)
        self.multiply_adds += repeats * node.size
        sizes = f"{node.shape[1]}, {node.shape[0]}, samples_in_chunk(ctx)"
        return f"weight_gradient(group, {sizes}, {x}, {dy}, w->transposed, {accumulates}, {self._places[node]});"

    def _batch_reduce(self, node: Node) -> str:
        (x,), kind = node.inputs, COMBINATIONS[node.attribute]
        start = "sum_over_samples(group" if kind == "SUM" else f"extreme_over_samples(group, {kind}"
        rows = self._rows(x.node, Index(constant=x.offset))
        return f"{start}, {node.size}, samples_in_chunk(ctx), {rows}, {self._accumulates(node)}, {self._places[node]});"

    def _on_records(self, node: Node) -> str:
        x, *others = node.inputs
        if node.op == Op.TO_RECORDS:
            features = self._rows(x.node, Index(constant=x.offset))
            return f"to_records(group, {node.attribute.parts}, {features}, {self._places[node]});"
        if node.op == Op.FROM_RECORDS:
            parts = f"{node.attribute.first}, {node.attribute.parts}, {x.shape[0]}"
            return f"from_records(group, {parts}, {self._places[x.node]}, {self._places[node]});"
        weight, last = (view.node for view in others)
        self.multiply_adds += weight.size
        arguments, rows = f"group, m, ctx.count, {self._places[weight]}", self.kept_rows
        if node.op == Op.SCAN:
            first_state = node.attribute.first_state
            return f"scan_forward({arguments}, {self._places[last]}, {first_state}, {rows[x.node]}, {rows[node]});"
        return f"scan_backward({arguments}, {rows[last]}, {rows[x.node]}, {rows[node]});"

    def _accumulates(self, node: Node) -> str:
        is_started = self._places[node] in self._started_sums
        self._started_sums.add(self._places[node])
        return "true" if is_started else "is_later_chunk(ctx)"

    def _rows(self, node: Node, index: Index) -> str:
        return self._places[node] + ("" if index == Index() else f" + {index.factor} * COLUMNS")

    def _floats(self, node: Node, index: Index) -> str:
        return self._places[node] + ("" if index == Index() else f" + {address(node, index)}")


def _row_start(matrix: View) -> Index:
    return Index.variable("i", matrix.shape[0]) * matrix.strides[0] + Index(constant=matrix.offset)
