"""Writes the C of a graph's operators for a batch of one. Operands whose shapes do not fit raise ValueError."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from triga.core.errors import BadInput
from triga.interop.c_export.body import MAX_VALUES, Body, CType, Value, array_value, literals
from triga.interop.policy_graph.nodes import BOOL, DOUBLE, Constant, Node, in_order
from triga.kernels.compiler import graph as traced
from triga.kernels.compiler.graph import Shape, contiguous_strides
from triga.kernels.compiler.indices import Index, Term

_LIBM = (
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log", "Sin",
    "Sinh", "Sqrt", "Tan", "Tanh",
)  # fmt: skip
_ARITHMETIC = {
    **{name: f"{name.lower()}f({{}})" for name in _LIBM},
    **{name: f"triga_{name.lower()}({{}})" for name in ("Elu", "HardSwish", "Relu", "Selu", "Sigmoid", "Sign")},
    "Softplus": "triga_softplus({})",
    "Softsign": "triga_softsign({})",
    "LeakyRelu": "triga_leaky_relu({})",
    "Add": "{} + {}",
    "Sub": "{} - {}",
    "Mul": "{} * {}",
    "Div": "{} / {}",
    "Neg": "-{}",
    "Reciprocal": "1.0f / {}",
    "Abs": "fabsf({})",
    "Round": "rintf({})",
    "Mod": "fmodf({}, {})",
    "Pow": "powf({}, {})",
    "Max": "triga_max({}, {})",
    "Min": "triga_min({}, {})",
    "Clip": "triga_clip({}, {}, {})",
}
_CONDITIONS = {
    "Equal": "{} == {}",
    "Less": "{} < {}",
    "LessOrEqual": "{} <= {}",
    "Greater": "{} > {}",
    "GreaterOrEqual": "{} >= {}",
    "IsNaN": "isnan({}) != 0",
    "Not": "!{}",
    "And": "{} && {}",
    "Or": "{} || {}",
    "Xor": "{} != {}",
}
_REDUCTIONS = {
    "ArgMax": "(float)triga_argmax",
    "ArgMin": "(float)triga_argmin",
    "ReduceMax": "triga_largest",
    "ReduceMin": "triga_smallest",
    "ReduceProd": "triga_product",
    "ReduceSum": "triga_sum",
}
_MOVES = ("Expand", "Gather", "Reshape", "Slice", "Transpose")
_MAX_CONSTANTS_READ = 5 * MAX_VALUES  # This bounds the time that a forged graph can take.
_LONGEST_EXPRESSION = 240  # characters; a longer one is stored in an array


def write_graph(body: Body, inputs: Mapping[Node, Value], action: Node, size: int) -> dict[Node, Value]:
    """Writes the statements that fill `action`, and returns each node's value. That of a named node is in an array."""
    nodes = in_order(action)
    uses = Counter(operand for node in nodes for operand in node.inputs)
    values, first_line, constants_read = dict(inputs), 0, 0
    for node in nodes:
        if node in values:
            continue
        if isinstance(node, Constant):
            values[node] = body.constant(node.array, node.name)
            continue
        operands = [values[operand] for operand in node.inputs]
        constants_read += sum(operand.size for operand in operands if operand.constant is not None)
        if constants_read > _MAX_CONSTANTS_READ:
            raise BadInput.at("", f"The policy is too large for a C header, which takes up to {MAX_VALUES:,} weights.")
        value = _translate(body, node, *operands)
        if value.is_computed:
            value = value._replace(name=operands[0].name if node.operator in _MOVES else _result_name(node))
        is_long = len(value.at(Index.variable("i", value.size))) > _LONGEST_EXPRESSION
        if node is action:
            _require(value.size == size)
            body.assign(array_value("action", (size,), "float"), _converted(body, value, "float"))
        elif is_long or (value.is_computed and (node.name or uses[node] > 1)):
            value = body.store(value, node.name)
        values[node] = value
        if node.comment and len(body.lines) > first_line:
            body.lines[first_line:first_line] = ["", f"    /* {node.comment} */"]
            first_line = len(body.lines)
    return values


def _result_name(node: Node) -> str:
    return f"{'dense' if node.operator == 'Gemm' else node.operator.lower()}_result"


def _translate(body: Body, node: Node, *operands: Value) -> Value:
    x, attributes = operands[0], node.attributes
    match node.operator:
        case name if name in _ARITHMETIC:
            ctype: CType = "double" if x.type == "double" else "float"
            return _pointwise(body, _ARITHMETIC[name], ctype, *(_converted(body, y, ctype) for y in operands))
        case name if name in _CONDITIONS:
            return _pointwise(body, _CONDITIONS[name], "int", *operands)
        case name if name in _REDUCTIONS:
            return _reduce(body, _REDUCTIONS[name], x)
        case "Where":
            return _pointwise(body, "{} ? {} : {}", "float", _converted(body, x, "int"), *operands[1:])
        case "Cast" if attributes["to"] == DOUBLE:  # Few microcontrollers have doubles, so a float stays a float.
            return x
        case "Cast":
            return _converted(body, x, "int" if attributes["to"] == BOOL else "float")
        case "Shape":
            return body.constant(np.array(x.shape))
        case "Reshape":
            shape = np.broadcast_to(0, x.size).reshape(_integers(operands[1])).shape
            return x._replace(shape=shape, constant=None if x.constant is None else x.constant.reshape(shape))
        case "Expand":
            return _broadcast(body, x, np.broadcast_shapes(x.shape, _integers(operands[1])))
        case "Transpose":
            return _transpose(body, x, attributes["perm"])
        case "Slice":
            return _columns(x, *_integers(operands[1]), *_integers(operands[2]))
        case "Gather":
            return _gather(body, x, operands[1].constant)
        case "Concat":
            return _concatenate(body, node.name or "joined", operands)
        case "Gemm":
            return _dense(body, *operands)
        case "Conv":
            return _convolve(body, attributes["strides"][0], *operands)
        case "LayerNormalization":
            x = body.store(x, "standardised")
            (epsilon,) = literals(np.array(attributes["epsilon"]), "float")
            body.write(f"triga_standardise({_address(body, x)(Index())}, {x.size}, {epsilon});")
            return _pointwise(body, "{} * {} + {}", "float", x, *operands[1:])
    raise ValueError(f"There is no C for the operator {node.operator}.")


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("The shapes of the graph's arrays do not fit each other.")


def _integers(value: Value) -> list[int]:
    if value.constant is None:
        raise ValueError("A shape or a position in the graph is not constant.")
    return [int(number) for number in value.constant.ravel()]


# Elementwise operators


def _pointwise(body: Body, template: str, ctype: CType, *operands: Value) -> Value:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    elements = [_broadcast(body, operand, shape).at for operand in operands]
    is_call = re.match(r"\w+\(", template)

    def at(position: Index) -> str:
        return template.format(*(element(position) if is_call else _bracket(element(position)) for element in elements))

    return Value(shape, ctype, at, is_computed=True)


def _bracket(code: str) -> str:
    depth = 0
    for character in code:
        depth += (character in "([") - (character in ")]")
        if character == " " and not depth:
            return f"({code})"
    return f"({code})" if code[0] in "-!" else code


def _converted(body: Body, x: Value, ctype: CType) -> Value:
    if x.type == ctype:
        return x
    if x.constant is not None and ctype == "double":
        return body.constant(x.constant, f"{x.constant_name} as double", ctype)._replace(shape=x.shape)
    return _pointwise(body, "{} != 0" if ctype == "int" else f"({ctype}){{}}", ctype, x)


# Operators that only move elements


def _view(body: Body, x: Value, shape: Shape, strides: Shape, offset: int = 0) -> Value:
    view = traced.View(traced.Node(traced.Op.INPUT, x.shape), shape, strides, offset)
    if view.repeats_elements and x.is_computed:
        x = body.store(x)
    return Value(shape, x.type, lambda position: x.at(view.locate(position)), x.is_computed)


def _broadcast(body: Body, x: Value, shape: Shape) -> Value:
    if np.prod(shape) == x.size:
        return x._replace(shape=shape)
    return _view(body, x, shape, contiguous_strides((1,) * (len(shape) - len(x.shape)) + x.shape))


def _transpose(body: Body, x: Value, order: list[int]) -> Value:
    _require(sorted(order) == list(range(len(x.shape))))
    if x.constant is not None:
        return body.constant(x.constant.reshape(x.shape).transpose(order), f"{x.constant_name} transposed")
    strides = contiguous_strides(x.shape)
    return _view(body, x, tuple(x.shape[axis] for axis in order), tuple(strides[axis] for axis in order))


def _columns(x: Value, first: int, end: int) -> Value:
    _require(x.shape == (1, x.size) and 0 <= first < end <= x.size)
    start, address = Index(constant=first), x.address
    value = Value((1, end - first), x.type, lambda position: x.at(position + start), x.is_computed)
    return value._replace(address=lambda position: address(position + start)) if address else value


def _gather(body: Body, x: Value, positions: Any) -> Value:
    """Positions that rise evenly along each axis, as a convolution's windows do, need no table."""
    _require(x.shape == (1, x.size) and 0 <= positions.min() <= positions.max() < x.size)
    steps = [np.diff(positions, axis=axis) for axis in range(positions.ndim)]
    strides = tuple(int(step.flat[0]) if step.size else 0 for step in steps)
    shape = (1, *positions.shape)
    if all(stride >= 0 and (step == stride).all() for step, stride in zip(steps, strides, strict=True)):
        return _view(body, x, shape, (0, *strides), int(positions.flat[0]))
    x, table = body.store(x) if x.is_computed else x, body.constant(positions, "positions", "int")
    return Value(shape, x.type, lambda at: x.at(Index(((Term(table.at(at), x.size, at.variables), 1),))))


def _concatenate(body: Body, name: str, parts: tuple[Value, ...]) -> Value:
    _require(all(part.shape == (1, part.size) for part in parts))
    if len(parts) == 1:
        return parts[0]
    joined, first = body.declare(name, (1, sum(part.size for part in parts))), 0
    for part in parts:
        body.assign(joined, part, first)
        first += part.size
    return joined


# Operators that combine elements


def _address(body: Body, x: Value) -> Callable[[Index], str]:
    return x.address or _address(body, body.store(x))


def _by_rows(body: Body, x: Value, outputs: int, element: Callable[[str, Index], str]) -> Value:
    """Computes `outputs` numbers from each row of x. `element` takes a pointer to the row, and the output's position.

    Rows that are not in an array yet are stored one at a time, since all the windows of a convolution would be large.
    """
    width, shape = x.shape[-1], (*x.shape[:-1], outputs)
    if x.address or x.size == width:
        address = _address(body, x)

        def at(position: Index) -> str:
            row, output = divmod(position, outputs)
            return element(address(row * width), output)

        return Value(shape, "float", at, is_computed=True)
    results = body.declare("by_rows", shape)
    with body.loops((x.size // width,), "r", block=True) as row:
        address = _address(body, Value((width,), x.type, lambda column: x.at(row * width + column), name="row"))
        with body.loops((outputs,)) as output:
            body.write(f"{results.at(row * outputs + output)} = {element(address(Index()), output)};")
    return results


def _reduce(body: Body, function: str, x: Value) -> Value:
    """Graphs reduce only their last axis."""
    return _by_rows(body, x, 1, lambda row, _: f"{function}({row}, {x.shape[-1]})")


def _dense(body: Body, x: Value, weight: Value, *bias: Value) -> Value:
    outputs, inputs = weight.shape
    _require(x.shape[1:] == (inputs,))
    weights = _address(body, weight)
    sums = _by_rows(body, x, outputs, lambda row, output: f"triga_dot({row}, {weights(output * inputs)}, {inputs})")
    return _pointwise(body, "{} + {}", "float", sums, *bias) if bias else sums


def _convolve(body: Body, stride: int, x: Value, weight: Value, bias: Value) -> Value:
    (_, planes, height, width), (filters, depth, rows, columns) = x.shape, weight.shape
    _require(depth == planes and bias.size == filters)
    grid = ((height - rows) // stride + 1, (width - columns) // stride + 1)
    image, weights = _address(body, x), _address(body, weight)

    def at(position: Index) -> str:
        rest, column = divmod(position, grid[1])
        number, row = divmod(rest, grid[0])
        window, own_weights = image((row * width + column) * stride), weights(number * (planes * rows * columns))
        sizes = f"{planes}, {rows}, {columns}, {height}, {width}"
        return f"triga_filter({window}, {own_weights}, {sizes}) + {bias.at(number)}"

    return Value((1, filters, *grid), "float", at, is_computed=True)
