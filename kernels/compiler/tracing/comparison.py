"""Compares two traces of a method, which differ in their data, their settings and their batch's size.

A constant that differs between them either follows the batch's size, as the divisor of a mean does, or is a value that
tracing has frozen.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Constant, Graph, Node, Op, in_order

# The ways in which a constant may depend on the batch's size. `m` is the number of values that each sample adds.
_FACTORS: dict[str, Callable[[Any, Any], Any]] = {
    "{n}": lambda n, m: n + 0 * m,
    "1.0f / {n}": lambda n, m: 1 / n + 0 * m,
    "sqrt((float){n})": lambda n, m: n**0.5 + 0 * m,
    "rsqrt((float){n})": lambda n, m: n**-0.5 + 0 * m,
    "({m} * {n} - 1.0f)": lambda n, m: m * n - 1,
    "1.0f / ({m} * {n} - 1.0f)": lambda n, m: 1 / (m * n - 1),
    "{m} * {n} / ({m} * {n} - 1.0f)": lambda n, m: m * n / (m * n - 1),
}
_VALUES_PER_SAMPLE = np.arange(1.0, 2**15)
_FROZEN = (
    "A value here changes from call to call, or with the batch's size, in a way that the compiler cannot follow. "
    "Compute it in torch"
)


def reconcile(graph: Graph, size: int, other: Graph, other_size: int) -> None:
    """Marks the constants of `graph` that follow the batch's size. Raises CompileError for any other difference."""
    counterparts: dict[Node, Node] = {}
    for node, twin in zip_longest(in_order(graph.outputs), in_order(other.outputs)):
        if not (node and twin and _is_same_operation(node, twin, counterparts)):
            raise CompileError.at_line(_FROZEN, (node or twin).origin)
        counterparts[node] = twin
        if node.op == Op.CONSTANT:
            values, other_values = graph.constants[node.attribute].values, other.constants[twin.attribute].values
            if not np.array_equal(values, other_values, equal_nan=True):
                constant = _fit(values[0], size, other_values[0], other_size) if node.size == 1 else None
                if constant is None:
                    raise CompileError.at_line(_FROZEN, node.origin)
                graph.constants[node.attribute] = constant


def _is_same_operation(node: Node, twin: Node, counterparts: dict[Node, Node]) -> bool:
    inputs = tuple(view._replace(node=counterparts[view.node]) for view in node.inputs)
    has_same_attribute = node.op == Op.CONSTANT or node.attribute == twin.attribute
    return (node.op, node.shape, inputs) == (twin.op, twin.shape, twin.inputs) and has_same_attribute


def _fit(value: float, size: int, other_value: float, other_size: int) -> Constant | None:
    """Returns the constant as a multiple of the factor that fits best, if one fits to float32's precision."""
    best, best_error = None, 3e-7
    for code, factor in _FACTORS.items():
        multiples = value / factor(size, _VALUES_PER_SAMPLE)
        errors = abs(multiples * factor(other_size, _VALUES_PER_SAMPLE) - other_value) / (abs(other_value) + 1e-300)
        at = int(np.nan_to_num(errors, nan=1).argmin())
        if errors[at] < best_error:
            best = Constant((float(multiples[at]),), code.replace("{m}", f"{at + 1}.0f"))
            best_error = errors[at] - 1e-12 if "{m}" in code else 0
    return best
