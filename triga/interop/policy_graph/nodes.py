"""The nodes of an exported graph. Operators and attributes are those of ONNX's opset 17, and axis 0 is the batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

BOOL, DOUBLE, FLOAT, INT64 = 9, 11, 1, 7  # ONNX's numbers for these types


@dataclass(eq=False, repr=False)
class Node:
    operator: str
    inputs: tuple["Node", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    comment: str = ""

    def named(self, name: str, comment: str) -> Self:
        """Marks a step that a reader should see. The C header keeps its result in an array of this name."""
        self.name, self.comment = name, comment
        return self

    def __add__(self, other: Any) -> "Node":
        return node("Add", self, other)

    def __sub__(self, other: Any) -> "Node":
        return node("Sub", self, other)

    def __mul__(self, other: Any) -> "Node":
        return node("Mul", self, other)

    def __truediv__(self, other: Any) -> "Node":
        return node("Div", self, other)


class Constant(Node):
    def __init__(self, array: NDArray[Any], name: str = "") -> None:
        super().__init__("Constant", name=name)
        self.array = array


class Input(Node):
    def __init__(self, name: str, dtype: str, shape: Sequence[int], meaning: str = "") -> None:
        """`shape` is that of one sample, and `meaning` tells a reader what values to pass."""
        super().__init__("Input", name=name, comment=meaning)
        self.dtype, self.shape = dtype, tuple(shape)


def node(operator: str, *inputs: Any, **attributes: Any) -> Node:
    """An input that is not a node becomes a constant. A Python float becomes a float32."""
    return Node(operator, tuple(map(_as_node, inputs)), attributes)


def _as_node(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    return Constant(np.asarray(value, np.float32 if type(value) is float else None))


def reshape(x: Node, *shape: int) -> Node:
    return node("Reshape", x.inputs[0] if x.operator == "Reshape" and not x.name else x, np.array(shape, np.int64))


def columns(x: Node, first: int, count: int) -> Node:
    return node("Slice", x, np.array([first]), np.array([first + count]), np.array([1]))


def clip(x: Node, limit: float) -> Node:
    return node("Clip", x, -float(limit), float(limit))


def in_order(*outputs: Node) -> list[Node]:
    """Returns all that the outputs depend on, with each node after its inputs."""
    ordered: dict[Node, None] = {}
    stack = [(output, iter(output.inputs)) for output in reversed(outputs)]
    while stack:
        missing = next((operand for operand in stack[-1][1] if operand not in ordered), None)
        if missing:
            stack.append((missing, iter(missing.inputs)))
        else:
            ordered[stack.pop()[0]] = None
    return list(ordered)
