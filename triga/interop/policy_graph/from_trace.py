"""Translates the compiler's trace of a plug-in's actor into an exported graph.

Every value is a float32 with a first axis for the batch, whose size is 1 if the value is the same for all samples. The
axes that follow are those of the traced array, without any of size 1.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.core.errors import BadInput
from triga.interop.policy_graph.nodes import BOOL, FLOAT, Constant, Node, columns, node, reshape
from triga.interop.policy_graph.stored_actor import refusal
from triga.kernels.compiler import graph as traced
from triga.kernels.compiler.graph import Op, Place, Shape, View, contiguous_strides
from triga.kernels.interfaces import StateDict

_MAX_POSITIONS = 10**7  # in all the tables by which a graph rearranges its values


def _number(condition: Node) -> Node:
    return node("Cast", condition, to=FLOAT)


def _truth(x: Node) -> Node:
    is_condition = x.operator == "Cast" and x.inputs[0].operator in _CONDITIONS
    return x.inputs[0] if is_condition else node("Cast", x, to=BOOL)


def _remainder(a: Node, b: Node) -> Node:
    """It has the divisor's sign, as in Python."""
    rest = node("Mod", a, b, fmod=1)
    return node("Where", node("Less", node("Sign", rest) * b, 0.0), rest + b, rest)


def _is_negative(x: Node) -> Node:
    """This is also true of -0."""
    return node("Less", x + node("Reciprocal", x), 0.0)


def _atan2(y: Node, x: Node) -> Node:
    angle = node("Where", node("Equal", y, 0.0), y, node("Atan", y / x))
    return node("Where", _is_negative(x), angle + node("Where", _is_negative(y), -math.pi, math.pi), angle)


def _ignoring_nan(operator: str, a: Node, b: Node) -> Node:
    return node("Where", node("IsNaN", a), b, node("Where", node("IsNaN", b), a, node(operator, a, b)))


def _compare(operator: str, *operands: Node) -> Node:
    return _number(node(operator, *operands))


def _logical(operator: str, *operands: Node) -> Node:
    return _number(node(operator, *map(_truth, operands)))


_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_CONDITIONS = (*_COMPARISONS.values(), "IsNaN", "Not", "And", "Or", "Xor")
_SAME_NAME = (
    "add", "sub", "mul", "div", "neg", "abs", "sign", "reciprocal", "floor", "ceil", "round", "sqrt", "pow", "exp",
    "log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf", "relu",
    "tanh", "sigmoid",
)  # fmt: skip
# By the names in kernels/compiler/operations/pointwise.py.
POINTWISE: dict[str, Callable[..., Node]] = {
    **{name: partial(node, name.title()) for name in _SAME_NAME},
    **{name: partial(_compare, operator) for name, operator in _COMPARISONS.items()},
    **{f"logical_{name}": partial(_logical, name.title()) for name in ("not", "and", "or", "xor")},
    "ne": lambda a, b: _number(node("Not", node("Equal", a, b))),
    "isnan": partial(_compare, "IsNaN"),
    "signbit": lambda x: _number(_is_negative(x)),
    "where": lambda condition, a, b: node("Where", _truth(condition), a, b),
    "copy": lambda x: x,
    "to_float": lambda x: x,
    "sgn": partial(node, "Sign"),
    "trunc": lambda x: node("Sign", x) * node("Floor", node("Abs", x)),
    "fmod": partial(node, "Mod", fmod=1),
    "remainder": _remainder,
    "floor_divide": lambda a, b: node("Round", (a - _remainder(a, b)) / b),
    "maximum": partial(node, "Max"),
    "minimum": partial(node, "Min"),
    "fmax": partial(_ignoring_nan, "Max"),
    "fmin": partial(_ignoring_nan, "Min"),
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "rsqrt": lambda x: node("Reciprocal", node("Sqrt", x)),
    "hypot": lambda a, b: node("Sqrt", a * a + b * b),
    "exp2": partial(node, "Pow", 2.0),
    "expm1": lambda x: node("Exp", x) - 1.0,
    "log1p": lambda x: node("Log", x + 1.0),
    "log2": lambda x: node("Log", x) / math.log(2),
    "log10": lambda x: node("Log", x) / math.log(10),
    "atan2": _atan2,
    "erfc": lambda x: node("Sub", 1.0, node("Erf", x)),
}
_REDUCTIONS: dict[str, Callable[[Node], Node]] = {
    "sum": lambda x: node("ReduceSum", x, np.array([2])),
    "prod": partial(node, "ReduceProd", axes=[2]),
    "amax": partial(node, "ReduceMax", axes=[2]),
    "amin": partial(node, "ReduceMin", axes=[2]),
    "argmax": lambda x: _number(node("ArgMax", x, axis=2)),
    "argmin": lambda x: _number(node("ArgMin", x, axis=2)),
}


def translate(graph: traced.Graph, observations: Node, width: int, weights: StateDict) -> Node:
    """Takes [batch, width], and returns [batch, outputs]. Raises BadInput naming any operation that is not exported."""
    for output in graph.outputs:
        if output.attribute.place in (Place.ONLINE, Place.TARGET):
            raise _refusal_at(output, f"Acting writes to {output.attribute.name}, and an exported policy has no state")
    result = next(output.inputs[0] for output in graph.outputs if output.attribute.place == Place.RESULT)
    translator = _Translator(graph.constants, observations, width, weights)
    for source in traced.in_order([result.node]):
        translator.add(source)
    return reshape(translator.read(result), -1, result.size)


def _refusal_at(source: traced.Node, cause: str) -> BadInput:
    return refusal(f"{cause}. See `{source.origin}`." if source.origin else f"{cause}.")


class _Translator:
    def __init__(
        self, constants: Mapping[Any, traced.Constant], observations: Node, width: int, weights: StateDict
    ) -> None:
        self._constants, self._observations, self._weights = constants, observations, weights
        self._batch_shape = node("Shape", columns(observations, 0, 1))  # [batch, 1]
        self._values: dict[traced.Node, Node] = {}
        self._position_count = 0
        self._shapes: dict[Node, Shape] = {observations: (width,)}  # where known, without the batch's axis

    def add(self, source: traced.Node) -> None:
        value = self._translate(source)
        has_batch = source.op == Op.INPUT or any(view.node.is_per_sample for view in source.inputs)
        self._values[source] = self._for_each_sample(value, source.size) if source.is_per_sample > has_batch else value

    def read(self, view: View, is_broadcast_later: bool = False) -> Node:
        """With `is_broadcast_later`, an axis along which the view only repeats its elements gets the size 1."""
        axes = [(size, stride) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
        moving = [(size, stride) for size, stride in axes if stride]
        shape, strides = tuple(size for size, _ in moving), tuple(stride for _, stride in moving)
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        stored_shape, x = tuple(shape[axis] for axis in order), self._values[view.node]
        if tuple(strides[axis] for axis in order) != contiguous_strides(stored_shape):
            self._count_positions(math.prod(shape))
            x = node("Gather", self._shaped(x, (view.node.size,)), _positions(shape, strides, view.offset), axis=1)
        else:
            if math.prod(shape) < view.node.size:
                x = columns(self._shaped(x, (view.node.size,)), view.offset, math.prod(shape))
            if order != sorted(order):
                permutation = [0, *(1 + order.index(axis) for axis in range(len(order)))]
                x = node("Transpose", self._shaped(x, stored_shape), perm=permutation)
        x = self._shaped(x, tuple(size if stride else 1 for size, stride in axes))
        return x if is_broadcast_later else self._expanded(x, _squeezed(view.shape))

    def _translate(self, source: traced.Node) -> Node:
        match source.op:
            case Op.INPUT if source.attribute.place == Place.FIELD:
                return self._observations
            case Op.INPUT:
                name = f"{source.attribute.place}.{source.attribute.name}"
                weight = Constant(self._weights[name], name if source.attribute.place == Place.ONLINE else "")
                return weight if weight.array.dtype == np.float32 else node("Cast", weight, to=FLOAT)
            case Op.CONSTANT:
                return Constant(np.array(self._constants[source.attribute].values, np.float32))
            case Op.LITERAL:
                return Constant(np.array(source.attribute, np.float32))
            case Op.SAMPLE_INDEX:  # A policy acts on each observation as on a batch of one.
                return Constant(np.zeros((), np.float32))
            case Op.POINTWISE if source.attribute in POINTWISE:
                operands = [self.read(view, is_broadcast_later=True) for view in source.inputs]
                x = POINTWISE[source.attribute](*operands)
                self._shapes[x] = np.broadcast_shapes(*(self._shapes[operand] for operand in operands))
                return self._expanded(x, _squeezed(source.inputs[0].shape))
            case Op.POINTWISE:
                raise _refusal_at(source, f"ONNX has no operator for {source.attribute}")
            case Op.REDUCE:
                (view,) = source.inputs
                rows = self._shaped(self.read(view), (source.size, view.size // source.size))
                return _REDUCTIONS[source.attribute](rows)
            case Op.LINEAR:
                return self._linear(*source.inputs)
            case Op.ASSEMBLE:
                return self._assemble(source)
            case Op.DRAW:
                name = "randn" if source.attribute.distribution == "normal" else "rand"
                raise _refusal_at(source, f"Acting draws random numbers ({name}), and an exported policy draws none")
        name = source.attribute or "mm"
        raise _refusal_at(source, f"{name} combines the samples of a batch, and an exported policy acts on each alone")

    def _linear(self, x: View, matrix: View, *bias: View) -> Node:
        inputs, outputs = matrix.shape
        weight = self.read(matrix._replace(shape=matrix.shape[::-1], strides=matrix.strides[::-1]))
        operands = [reshape(self.read(x), -1, inputs), reshape(weight, outputs, inputs)]
        return node("Gemm", *operands, *(reshape(self.read(view), outputs) for view in bias), transB=1)

    def _assemble(self, source: traced.Node) -> Node:
        """Joins the parts, and then picks for each position the element that was written to it last."""
        self._count_positions(source.size)
        parts, first, picks = [], 0, np.zeros(source.size, np.int32)
        for view, (strides, offset) in zip(source.inputs, source.attribute, strict=True):
            part = self._shaped(self.read(view), (view.size,))
            lacks_batch = source.is_per_sample and not view.node.is_per_sample
            parts.append(self._for_each_sample(part, view.size) if lacks_batch else part)
            picks[_positions(view.shape, strides, offset).ravel()] = first + np.arange(view.size)
            first += view.size
        joined = node("Concat", *parts, axis=1)
        return joined if np.array_equal(picks, np.arange(first)) else node("Gather", joined, picks, axis=1)

    def _count_positions(self, count: int) -> None:
        self._position_count += count
        if self._position_count > _MAX_POSITIONS:
            cause = (
                f"Its actor rearranges over {_MAX_POSITIONS:,} values of each observation, as large convolutions do."
            )
            raise refusal(cause)

    def _shaped(self, x: Node, shape: Shape) -> Node:
        if self._shapes.get(x) != shape:
            x = reshape(x, -1, *shape)
            self._shapes[x] = shape
        return x

    def _expanded(self, x: Node, shape: Shape) -> Node:
        if self._shapes[x] != shape:
            x = node("Expand", x, np.array([1, *shape]))
            self._shapes[x] = shape
        return x

    def _for_each_sample(self, x: Node, size: int) -> Node:
        return node("Expand", self._shaped(x, (size,)), self._batch_shape)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def _positions(shape: Shape, strides: Shape, offset: int) -> NDArray[np.int32]:
    """Returns where each element of a strided view lies in its array."""
    steps = (index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return np.asarray(sum(steps, offset), np.int32)
