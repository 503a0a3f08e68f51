"""Gives each array of the generated program its name and its place in the kernel's memory."""

import math
import re
from collections.abc import Iterable
from itertools import count

from triga.kernels.compiler.compiled import StoredTensor, matrix_shape
from triga.kernels.compiler.graph import Constant, Node, Op, Port


class Symbols:
    """What all of an agent's functions share. Each method returns C."""

    def __init__(self, tensors: Iterable[StoredTensor], statistics: Iterable[str]) -> None:
        self.statistics = list(statistics)
        self.scalars: list[float] = []
        self.tables: dict[str, tuple[int, int, list[float]]] = {}
        self.scratch: dict[str, tuple[int, int]] = {}
        self.parameters: dict[str, tuple[int, int]] = {}
        self.kept_rows = 0
        self._members: dict[str, str] = {}
        self._attributes: dict[Port, str] = {}
        self._numbers = count()
        for tensor in tensors:
            member = re.sub(r"\W", "_", tensor.name, flags=re.ASCII)
            if member in self.parameters or not member[0].isalpha() or "." not in tensor.name:
                member = f"{member}_{len(self.parameters)}" if member[0].isalpha() else f"tensor_{len(self.parameters)}"
            self._members[tensor.name], self.parameters[member] = member, matrix_shape(tensor.shape)

    @property
    def layout(self) -> list[str]:
        """The names of the parameters and buffers, in their order in memory."""
        return list(self._members)

    def new_name(self, node: Node) -> str:
        kind = node.attribute if node.op in (Op.POINTWISE, Op.REDUCE) else node.op
        return f"{kind}_{next(self._numbers)}"

    def parameter(self, copy: str, name: str) -> str:
        return f"{copy}->{self._members[name]}"

    def constant(self, node: Node, constant: Constant) -> str:
        """Returns a number for a constant of one element, and otherwise an array."""
        if node.size > 1:
            name = self.new_name(node)
            self.tables[name] = (*_rows_and_width(node), list(constant.values))
            return f"constants->{name}"
        self.scalars.append(constant.values[0])
        return f"constants->scalars[{len(self.scalars) - 1}]"

    def new_scratch(self, node: Node) -> str:
        name = self.new_name(node)
        self.scratch[name] = _rows_and_width(node)
        return f"scratch->{name}"

    def new_kept_rows(self, node: Node) -> str:
        self.kept_rows += node.size
        return f"kept + {self.kept_rows - node.size} * COLUMNS"

    def attribute(self, node: Node) -> str:
        """Returns the place of a tensor that passes from one phase to another. The first thread writes a shared one."""
        if node.attribute not in self._attributes:
            is_shared = not node.is_per_sample
            place = f"first_{self.new_scratch(node)}" if is_shared else f"({self.new_kept_rows(node)})"
            self._attributes[node.attribute] = place
        return self._attributes[node.attribute]

    def statistic(self, name: str) -> int:
        if name not in self.statistics:
            self.statistics.append(name)
        return self.statistics.index(name)


def _rows_and_width(node: Node) -> tuple[int, int]:
    return math.prod(node.shape[:-1]), node.width
