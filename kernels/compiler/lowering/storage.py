"""Decides which nodes are stored. Any other is computed inside the loop of each stored node that needs it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set

from triga.kernels.compiler.graph import Graph, Node, Op, Place, View, in_order

SCANS = (Op.SCAN, Op.SCAN_BACKWARD)
# These call a building block on arrays in memory.
BLOCKS = (Op.LINEAR, Op.OUTER_SUM, Op.BATCH_REDUCE, Op.TO_RECORDS, Op.FROM_RECORDS, *SCANS)
STATE = (Place.ONLINE, Place.TARGET)
_ALWAYS_STORED = (*BLOCKS, Op.REDUCE, Op.SORT, Op.ASSEMBLE, Op.OUTPUT)
_STORED_IF_WORTHWHILE = (Op.POINTWISE, Op.DRAW, Op.TOTAL)
_FREE_TO_REPEAT = ("copy", "to_float")
_LONGEST_CHAIN = 100  # of operations in one loop, which are written out by recursion
_TOO_LARGE_FOR_THE_CACHE = 256  # elements of one sample


def choose_stored(graph: Graph, is_chunked: bool) -> set[Node]:
    nodes = in_order(graph.outputs)
    is_cheaper_to_repeat = _outer_products(nodes) | set(filter(_centres_layer, nodes))
    stored = {node for node in nodes if node.op in _ALWAYS_STORED}
    loops: dict[Node, set[Node]] = defaultdict(set)  # the stored nodes whose loops would compute it
    repeated: set[Node] = set()  # A loop would compute one of its elements several times.
    depths: Counter[Node] = Counter()  # the operations between it and a stored node that reads it
    for node in reversed(nodes):
        if node.op in _STORED_IF_WORTHWHILE and not node.is_exact and not node.computes(*_FREE_TO_REPEAT):
            is_shared = len(loops[node]) > 1 and node not in is_cheaper_to_repeat
            is_single_draw = node.op == Op.DRAW and not (is_chunked and node.is_per_sample)
            if is_shared or is_single_draw or node in repeated or depths[node] > _LONGEST_CHAIN:
                stored.add(node)
        for view in node.inputs:
            if node.op in BLOCKS and view.node.op in _STORED_IF_WORTHWHILE:
                stored.add(view.node)
            loops[view.node] |= {node} if node in stored else loops[node]
            depths[view.node] = max(depths[view.node], 0 if node in stored else depths[node] + 1)
            is_broadcast = is_chunked and node.is_per_sample and not view.node.is_per_sample
            if view.repeats_elements or is_broadcast or (node in repeated and node not in stored):
                repeated.add(view.node)
    _separate_reads_from_writes(graph, stored)
    return stored


def writes_state(node: Node) -> bool:
    return node.op == Op.OUTPUT and node.attribute.place in STATE


def operands(node: Node, stored: Set[Node]) -> list[Node]:
    """Returns the stored nodes and the inputs that the node's own code reads."""
    found: dict[Node, None] = {}
    visited, stack = set(), [view.node for view in reversed(node.inputs)]
    while stack:
        operand = stack.pop()
        if operand in stored or operand.op == Op.INPUT:
            found[operand] = None
        elif operand not in visited:
            visited.add(operand)
            stack += [view.node for view in reversed(operand.inputs)]
    return list(found)


def needed_ranges(nodes: list[Node], stored: Set[Node]) -> dict[Node, range]:
    """Returns the elements of each node that are read. A critic's gradient is needed only at its actions."""
    needed: dict[Node, range] = {}
    for node in reversed(nodes):
        for view in node.inputs:
            reach = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
            span = range(view.offset, view.offset + reach + 1)
            if node.op == Op.POINTWISE and node not in stored and view.is_whole:
                span = needed[node]
            earlier = needed.get(view.node, span)
            needed[view.node] = range(min(span.start, earlier.start), max(span.stop, earlier.stop))
    return needed


def _centres_layer(node: Node) -> bool:
    """Whether it subtracts a number for each unit from a layer's outputs, as batch normalisation does."""
    if not node.computes("sub"):
        return False
    outputs, centre = (view.node for view in node.inputs)
    return outputs.op == Op.LINEAR and not centre.is_per_sample


def _outer_products(nodes: list[Node]) -> set[Node]:
    """Returns the large pointwise nodes that are made of far smaller ones, such as the errors of pairs of quantiles.

    The operand of a maximum is left out. Its gradient compares the two for equality, so both must round alike.
    """
    sources: dict[Node, int] = {}  # the size of the largest array that it is made of
    compared = set()
    for node in nodes:
        sizes = [min(sources[view.node], view.size) for view in node.inputs]
        sources[node] = max(sizes) if node.op == Op.POINTWISE else node.size
        if node.op in (Op.REDUCE, Op.BATCH_REDUCE) and node.attribute in ("amax", "amin"):
            compared.add(node.inputs[0].node)
    large = {node for node in nodes if node.size >= max(_TOO_LARGE_FOR_THE_CACHE, 8 * sources[node])}
    return large - compared


def _separate_reads_from_writes(graph: Graph, stored: set[Node]) -> None:
    """Each write to a weight or buffer must see the old values. Where it might not, its operand is stored first."""
    writes = [node for node in graph.outputs if writes_state(node) and not node.inputs[0].node.is_exact]
    written = {node.attribute for node in writes}
    for node in writes:
        inputs = []
        for view, own in zip(node.inputs, (node.attribute, None), strict=True):
            reads = _input_reads(view, stored)
            if any(read.attribute in written and not (read.attribute == own and in_place) for read, in_place in reads):
                view = Node(Op.POINTWISE, view.shape, (view,), "copy", origin=node.origin).view
                stored.add(view.node)
            inputs.append(view)
        node.inputs = tuple(inputs)


def _input_reads(view: View, stored: Set[Node], in_place: bool = True) -> Iterator[tuple[Node, bool]]:
    """Yields each input that the view's loop reads, and whether it reads only the element that it is computing."""
    in_place = in_place and view.is_whole
    if view.node.op == Op.INPUT:
        yield view.node, in_place
    elif view.node not in stored:
        for operand in dict.fromkeys(view.node.inputs):
            yield from _input_reads(operand, stored, in_place)
