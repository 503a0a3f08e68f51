"""Writes the body of one loop: the statements that compute an element from stored arrays."""

from collections.abc import Mapping
from enum import Enum, auto
from itertools import count

from triga.kernels.compiler.graph import WIDEST_VECTOR, Constant, Node, Op, Place, View
from triga.kernels.compiler.indices import Index
from triga.kernels.compiler.lowering.fusion import is_array
from triga.kernels.compiler.lowering.text import comment
from triga.kernels.compiler.operations import pointwise

COMBINATIONS = {"sum": "SUM", "amax": "MAXIMUM", "amin": "MINIMUM"}


class Vectors(Enum):
    """What the elements of a vector are."""

    SAMPLES = auto()  # those of column `c` of the chunk
    FEATURES = auto()  # consecutive values of the loop variable `j`; `v` counts the vectors
    NONE = auto()  # They are all the same.


class NotVectorisable(Exception):
    """The loop reads an array in another order than that of its features."""


def address(node: Node, index: Index) -> str:
    """Returns the offset of an element in an array whose rows are padded."""
    row, column = divmod(index, node.width)
    if row == Index():
        return str(column)
    return f"{row.factor} * PAD({node.width})" + ("" if column == Index() else f" + {column}")


def sample_address(index: Index) -> str:
    return "c" if index == Index() else f"{index.factor} * COLUMNS + c"


class LoopBody:
    def __init__(self, places: Mapping[Node, str], constants: Mapping[Node, Constant], vectors: Vectors) -> None:
        """`places` has the C for each input, constant and stored node. Any other node is computed here."""
        self.lines: list[str] = []
        self.vectors = vectors
        self._places, self._constants = places, constants
        self._names: dict[tuple[Node, Index | None], str] = {}
        self._numbers = count()
        self._origin = ""

    def note(self, origin: str) -> None:
        if origin and origin != self._origin:
            self.lines.append(comment(origin))
            self._origin = origin

    def element(self, view: View, position: Index) -> str:
        """Returns the name of a vector that holds the view's element at this position."""
        node, index = view.node, view.locate(position)
        if (node, index) not in self._names:
            is_long = node.is_exact and node.op != Op.CONSTANT
            code = f"(float){self.integer(node)}" if is_long else self.compute(node, index)
            self._names[node, index] = self._declare("floatv", code)
        return self._names[node, index]

    def integer(self, node: Node) -> str:
        """Returns a `long` with the value of a node that has one element."""
        if node.op == Op.LITERAL:
            return f"{node.attribute}L"
        if (node, None) not in self._names:
            self._names[node, None] = self._declare("long", self._integer_code(node))
        return self._names[node, None]

    def compute(self, node: Node, index: Index, ignoring_place: bool = False) -> str:
        """Returns an expression for one element. `ignoring_place` is for the loop that stores the node."""
        if node in self._places and not ignoring_place:
            return self._load(node, index)
        if node.op == Op.SAMPLE_INDEX:
            return f"PASTE(convert_float, VEC)((intv)({self._sample()}))"
        if node.op == Op.DRAW:
            return self._draw(node, index)
        if node.op == Op.TOTAL:
            partial = self._load(node.inputs[0].node, index)
            function = "combine_vectors" if partial.startswith("AS_VECTORS") else "combine_numbers"
            self.note(node.origin)
            return f"{function}(group, {COMBINATIONS[node.attribute]}, &{partial})"
        operands = [self.element(view, index) for view in node.inputs]
        self.note(node.origin)
        return pointwise.FORMULAS[node.attribute].format(*operands)

    def _declare(self, kind: str, code: str) -> str:
        name = f"{'t' if kind == 'floatv' else 'n'}{next(self._numbers)}"
        self.lines.append(f"const {kind} {name} = {code};")
        return name

    def _integer_code(self, node: Node) -> str:
        if node.op == Op.INPUT and node.is_exact and node.attribute.place in (Place.ONLINE, Place.TARGET):
            return f"*(global long *){self._places[node]}"
        if node.op == Op.INPUT and node.attribute.place in (Place.COUNTER, Place.SETTING):
            return self._places[node]
        if node.op == Op.CONSTANT and self._constants[node].factor == "{n}":
            return f"(long)round({self._places[node]} * ctx.count)"
        if node.op == Op.CONSTANT:
            return self._load(node, Index())
        is_integer_arithmetic = node.computes(*pointwise.EXACT_FORMULAS) and node not in self._places
        if is_integer_arithmetic and all(view.node.is_exact for view in node.inputs):
            operands = [self.integer(view.node) for view in node.inputs]
            self.note(node.origin)
            return pointwise.EXACT_FORMULAS[node.attribute].format(*operands)
        return f"SCALAR({self.compute(node, Index())})"

    def _load(self, node: Node, index: Index) -> str:
        place = self._places[node]
        if node.op == Op.CONSTANT and self._constants[node].factor:
            return f"{place} * ({self._constants[node].factor.format(n='ctx.count')})"
        is_number = node.op == Op.CONSTANT or (node.op == Op.INPUT and node.attribute.place != Place.ATTRIBUTE)
        if is_number and not is_array(node):
            return place
        if self.vectors == Vectors.SAMPLES and node.is_per_sample:
            return f"{place}[{sample_address(index)}]"
        if self.vectors != Vectors.FEATURES or "j" not in index.variables:
            return f"{place}[{address(node, index)}]"
        return vector_at(place, node, index)

    def _sample(self) -> str:
        return "ctx.first + c * VEC + VECTOR_INDICES" if self.vectors == Vectors.SAMPLES else "ctx.first"

    def _draw(self, node: Node, index: Index) -> str:
        """A number's index is the position that it has in torch's tensor for the whole batch."""
        distribution, stream, sample_stride = node.attribute
        position = str(index)
        if sample_stride:
            outer, inner = divmod(index, sample_stride)
            samples = f"ctx.slice_start + {self._sample()}"
            if outer != Index():
                samples = f"{outer.factor} * ctx.whole_count + {samples}"
            position = f"({samples}) * {sample_stride} + {inner}"
        key = f"random_key(ctx.counters->seed, {stream}, {self.integer(node.inputs[0].node)})"
        self.note(node.origin)
        return f"random_{distribution}s({key}, (intv)({position}))"


def vector_at(place: str, node: Node, index: Index) -> str:
    """Returns vector `v` of the features `j` at this index. They must be consecutive, and begin at a whole vector."""
    row, column = divmod(index, node.width)
    start = column.constant
    if "j" in row.variables or start % WIDEST_VECTOR or str(column + Index(constant=-start)) != "j":
        raise NotVectorisable
    vector = "v" if row == Index() else f"{row.factor} * VECTORS({node.width}) + v"
    return f"AS_VECTORS({place})[{vector}{f' + {start} / VEC' if start else ''}]"
