"""The graph that tracing records and lowering compiles.

Shapes are those of one sample: the batch's axis has size 1. A per-sample node has such an array for each sample, and
any other node has one for the whole batch. Every element is a float32, except that a single integer is exact.
"""

import math
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeAlias

from triga.kernels.compiler.indices import Index

Shape: TypeAlias = tuple[int, ...]
WIDEST_VECTOR = 16  # floats, on any device


class Op(StrEnum):
    """What a node computes. The comments give its inputs, and then its attribute."""

    INPUT = auto()  # none; a Port
    LITERAL = auto()  # none; a number that is written into the source
    CONSTANT = auto()  # none; a key of Graph.constants, whose values the kernel reads at run time
    SAMPLE_INDEX = auto()  # none
    DRAW = auto()  # the generator's counter; a Draw
    POINTWISE = auto()  # the operands, broadcast to the node's shape; a key of pointwise.FORMULAS
    REDUCE = auto()  # the operand, with the reduced axes last; a key of pointwise.REDUCTIONS
    SORT = auto()  # a per-sample operand, whose last axis is sorted; whether the order is descending
    ASSEMBLE = auto()  # the parts, which are written in order; the strides and offset of each part's place
    LINEAR = auto()  # x [rows, inputs], the matrix [inputs, outputs], and any operand of the Epilogue; that Epilogue
    OUTER_SUM = auto()  # a [rows, m] and b [rows, n]. It is one thread's sum of a.T @ b over its samples
    BATCH_REDUCE = auto()  # the operand; "sum", "amax" or "amin". It is one thread's result over its samples
    TOTAL = auto()  # one of the two above; the same kind. It combines the threads' results
    # These four take a recurrent layer through sequences of samples. tracing/scans.py explains their records.
    TO_RECORDS = auto()  # the operand; RecordParts
    FROM_RECORDS = auto()  # the records; the RecordParts to take
    SCAN = auto()  # the input gates' records, the weight and the bias; a Scan
    SCAN_BACKWARD = auto()  # the records of the gradient at the outputs, the weight, and the SCAN; its Scan
    OUTPUT = auto()  # the value, and the condition under which it is stored; a Port


class Place(StrEnum):
    """Where an input comes from, or an output goes to."""

    ONLINE = auto()
    TARGET = auto()
    FIELD = auto()  # of a batch, or of the observation to act on
    SETTING = auto()
    COUNTER = auto()  # an optimiser's steps, or the environments'
    PROGRESS = auto()
    ATTRIBUTE = auto()  # a tensor that one phase leaves on the agent for a later one
    GRADIENT = auto()
    INPUT_GRADIENT = auto()
    TD_ERRORS = auto()
    STATISTIC = auto()
    RESULT = auto()
    APPLIES = auto()  # whether the optimiser steps
    IS_DUE = auto()  # whether the phase can have any effect, as far as is known before the batch


class Port(NamedTuple):
    place: Place
    name: str = ""
    repeat: int = 0  # tells apart the values of a statistic that is recorded several times


class Draw(NamedTuple):
    distribution: str  # "uniform" or "normal"
    stream: int
    sample_stride: int  # the distance between two samples' numbers in torch's tensor, or 0 if there is no batch


class Epilogue(NamedTuple):
    """What a linear node does to each sum before it stores it."""

    adds_bias: bool = False
    activates: bool = False
    backpropagates: bool = False  # through the activation, whose outputs are the node's last input


class RecordParts(NamedTuple):
    first: int
    parts: int


class Scan(NamedTuple):
    cell: str
    width: int
    first_state: int  # the index at which the layer's state begins in a sample's states


class Constant(NamedTuple):
    values: tuple[float, ...]
    factor: str = ""  # C in which {n} is the batch's size. The value is multiplied by it


@dataclass(eq=False, repr=False)
class Node:
    """An array in row-major order."""

    op: Op
    shape: Shape
    inputs: tuple["View", ...] = ()
    attribute: Any = None
    is_per_sample: bool = False
    is_integer: bool = False  # true for Booleans too
    origin: str = ""  # the line of Python that it came from

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def is_exact(self) -> bool:
        return self.is_integer and self.size == 1 and not self.is_per_sample

    @property
    def view(self) -> "View":
        return View(self, self.shape, contiguous_strides(self.shape))

    def computes(self, *formulas: str) -> bool:
        return self.op == Op.POINTWISE and self.attribute in formulas


class View(NamedTuple):
    """A strided view of a node, as a tensor is of its storage. An axis of size 1 has the stride 0."""

    node: Node
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it has all of the node's elements, in order."""
        return self.size == self.node.size and self.strides == contiguous_strides(self.shape)

    @property
    def repeats_elements(self) -> bool:
        distinct = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        is_broadcast = any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))
        return is_broadcast or self.size > distinct

    def broadcast_to(self, shape: Shape) -> "View":
        """The view must have one element."""
        return View(self.node, shape, (0,) * len(shape), self.offset)

    def locate(self, position: Index) -> Index:
        """Returns the index in the node of the view's element at this row-major position."""
        axes: list[tuple[int, int]] = []  # from the innermost, with adjacent axes merged to save divisions
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if axes and stride == axes[-1][0] * axes[-1][1]:
                axes[-1] = (axes[-1][0] * size, axes[-1][1])
            elif size > 1:
                axes.append((size, stride))
        index = Index(constant=self.offset)
        for size, stride in axes:
            position, coordinate = divmod(position, size)
            index += coordinate * stride
        return index

    def through_copies(self) -> "View":
        """Returns the same elements as a view of the original, if the node is a copy and strides can express that."""
        if not self.node.computes("copy"):
            return self
        position = Index(constant=self.offset)
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            position += Index.variable(str(axis), size) * stride
        original = self.node.inputs[0]
        index = original.locate(position)
        if not index.is_affine:
            return self
        strides = tuple(index.coefficient(str(axis)) for axis in range(len(self.shape)))
        return View(original.node, self.shape, strides, index.constant)


@dataclass
class Graph:
    """One of the agent's methods. Equal nodes are shared, so all paths through its branches can use one graph."""

    nodes: dict[Hashable, Node] = field(default_factory=dict)
    constants: dict[Hashable, Constant] = field(default_factory=dict)
    outputs: list[Node] = field(default_factory=list)
    origin: str = ""  # that of the nodes that are added next

    def add(
        self,
        op: Op,
        shape: Shape,
        inputs: Sequence[View] = (),
        attribute: Hashable = None,
        *,
        is_per_sample: bool | None = None,
        is_integer: bool = False,
    ) -> View:
        """Unless `is_per_sample` is given, the node is per-sample if one of its inputs is."""
        if is_per_sample is None:
            is_per_sample = any(view.node.is_per_sample for view in inputs)
        key = (op, shape, tuple(inputs), attribute, is_per_sample, is_integer)
        if key not in self.nodes:
            self.nodes[key] = Node(*key, self.origin)
        return self.nodes[key].view

    def pointwise(self, formula: str, *operands: View, is_integer: bool = False) -> View:
        return self.add(Op.POINTWISE, operands[0].shape, operands, formula, is_integer=is_integer)

    def literal(self, value: int) -> View:
        return self.add(Op.LITERAL, (), attribute=value, is_integer=True)


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


def in_order(roots: Iterable[Node], skipping: Container[Node] = ()) -> list[Node]:
    """Returns the roots and all that they depend on, depth first, with each node after its inputs."""
    ordered: dict[Node, None] = {}
    for root in roots:
        stack = [] if root in skipping else [root]
        while stack:
            inputs = (view.node for view in stack[-1].inputs)
            missing = next((node for node in inputs if node not in ordered and node not in skipping), None)
            if missing:
                stack.append(missing)
            else:
                ordered[stack.pop()] = None
    return list(ordered)


def find_users(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """Maps each node to those that read it, once for each operand. The nodes must be in order."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        users[node] = []
        for view in node.inputs:
            users[view.node].append(node)
    return users
