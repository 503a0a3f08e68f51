"""Fits a graph to the building blocks: it folds activations into matmuls, and lays out each block's operands."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from triga.kernels.compiler.graph import Graph, Node, Op, Place, View, contiguous_strides, find_users, in_order
from triga.kernels.compiler.indices import Index

_BACKWARD = {"relu": "threshold_backward", "tanh": "tanh_backward"}
_ARRAYS = (Place.ONLINE, Place.TARGET, Place.FIELD, Place.ATTRIBUTE)


class MatrixLayout(NamedTuple):
    """Where a matrix lies in its node, whose rows are padded."""

    row: int
    column: int
    is_transposed: bool  # whether the node's rows are the view's columns, as a forward pass has its weights


def choose_activation(graphs: Iterable[Graph]) -> str:
    """Returns the activation that the matmul block is compiled with. Any other gets a loop of its own."""
    nodes = [node for graph in graphs for node in in_order(graph.outputs) if node.computes(*_BACKWARD)]
    counts = Counter(node.attribute for node in nodes if node.inputs[0].node.op == Op.LINEAR for _ in range(node.size))
    return "tanh" if counts["tanh"] > counts["relu"] else "relu"


def fuse(graph: Graph, activation: str, is_chunked: bool) -> None:
    """`is_chunked` is false for a function that takes one sample at a time."""
    nodes = in_order(graph.outputs)
    users = find_users(nodes)
    for node in nodes:
        graph.origin = node.origin
        if node.op == Op.LINEAR and is_chunked:
            _lay_out_linear(graph, node)
        elif node.op == Op.LINEAR:
            _lay_out_linear_for_one_sample(graph, node)
        elif node.op in (Op.OUTER_SUM, Op.TO_RECORDS):
            node.inputs = tuple(_as_rows(graph, view) for view in node.inputs)
        elif node.op == Op.BATCH_REDUCE:
            (view,) = node.inputs
            is_flat = view.strides == contiguous_strides(view.shape) and _is_per_sample_array(view.node)
            node.inputs = (view if is_flat else _copy(graph, view, is_per_sample=True),)
        elif node.computes(activation, _BACKWARD[activation]):
            view = node.inputs[0]
            if view.node.op == Op.LINEAR and view.is_whole and users[view.node] == [node]:
                _fuse_activation(graph, node, view.node, activation)


def matrix_layout(matrix: View) -> MatrixLayout | None:
    """Returns None unless the view is a block of its node's rows and columns."""
    if not is_array(matrix.node):
        return None
    down, across = (Index.variable(name, size) for name, size in zip(("down", "across"), matrix.shape, strict=True))
    index = Index(constant=matrix.offset) + down * matrix.strides[0] + across * matrix.strides[1]
    row, column = divmod(index, matrix.node.width)
    for is_transposed, axes in ((True, (across, down)), (False, (down, across))):
        if (row.terms, column.terms) == (axes[0].terms, axes[1].terms):
            return MatrixLayout(row.constant, column.constant, is_transposed)
    return None


def is_array(node: Node) -> bool:
    """Whether the node can lie in memory, where a block can read it."""
    if node.op == Op.INPUT:
        return node.attribute.place in _ARRAYS and not node.is_exact
    if node.op == Op.CONSTANT:
        return node.size > 1
    return node.op not in (Op.LITERAL, Op.SAMPLE_INDEX) and not node.is_exact


def _fuse_activation(graph: Graph, node: Node, linear: Node, activation: str) -> None:
    """Turns the activation's node into the matmul that comes before it."""
    layout, epilogue = matrix_layout(linear.inputs[1]), linear.attribute
    assert layout
    if node.computes(activation):
        if not layout.is_transposed or epilogue.activates:
            return
        node.inputs, node.attribute = linear.inputs, epilogue._replace(activates=True)
    else:
        outputs = node.inputs[1]
        if layout.is_transposed or any(epilogue) or not (outputs.is_whole and _is_per_sample_array(outputs.node)):
            return
        if activation == "relu" and not _is_zero(graph, node.inputs[2].node):
            return
        node.inputs, node.attribute = (*linear.inputs, outputs), epilogue._replace(backpropagates=True)
    node.op, node.shape, node.origin = Op.LINEAR, linear.shape, linear.origin


def _lay_out_linear(graph: Graph, node: Node) -> None:
    x, matrix, *bias = node.inputs
    layout = matrix_layout(matrix)
    if layout is None or (bias and not layout.is_transposed):
        matrix = _transposed(_copy(graph, _transposed(matrix)))
    node.inputs = (_as_rows(graph, x), matrix, *(_as_padded_rows(graph, view) for view in bias))


def _lay_out_linear_for_one_sample(graph: Graph, node: Node) -> None:
    x, matrix, *bias = node.inputs
    layout = matrix_layout(matrix)
    if layout and not layout.is_transposed and not bias:  # A sum of the matrix's rows needs no transposed copy.
        shape = (*node.shape, x.shape[1])
        left = View(x.node, shape, (x.strides[0], 0, x.strides[1]), x.offset)
        right = View(matrix.node, shape, (0, matrix.strides[1], matrix.strides[0]), matrix.offset)
        node.op, node.inputs, node.attribute = Op.REDUCE, (graph.pointwise("mul", left, right),), "sum"
        return
    matrix = _transposed(_as_padded_rows(graph, _transposed(matrix)))
    node.inputs = (_as_padded_rows(graph, x), matrix, *(_as_padded_rows(graph, view) for view in bias))


def _as_rows(graph: Graph, view: View) -> View:
    """Returns a per-sample view whose last axis is contiguous."""
    is_contiguous = view.shape[-1] == 1 or view.strides[-1] == 1
    return view if is_contiguous and _is_per_sample_array(view.node) else _copy(graph, view, is_per_sample=True)


def _as_padded_rows(graph: Graph, view: View) -> View:
    """Returns a view of whole rows of a node, so that each starts at a vector and ends with zeros."""
    width = view.node.width
    is_aligned = view.shape[-1] == width and view.offset % width == 0 and view.strides == contiguous_strides(view.shape)
    return view if is_aligned and is_array(view.node) else _copy(graph, view)


def _copy(graph: Graph, view: View, is_per_sample: bool | None = None) -> View:
    return graph.add(Op.POINTWISE, view.shape, [view], "copy", is_per_sample=is_per_sample)


def _transposed(view: View) -> View:
    return view._replace(shape=view.shape[::-1], strides=view.strides[::-1])


def _is_per_sample_array(node: Node) -> bool:
    return node.is_per_sample and is_array(node)


def _is_zero(graph: Graph, node: Node) -> bool:
    return node.op == Op.CONSTANT and graph.constants[node.attribute].values == (0,)
