"""Finds Polyak updates of adjacent tensors, so that one call of the block replaces a loop for each tensor."""

from collections.abc import Hashable, Sequence
from itertools import groupby

from triga.kernels.compiler.graph import Graph, Node, Op, Place, Port


def group_polyak_updates(graph: Graph, writes: Sequence[Node], layout: Sequence[str]) -> list[list[Node]]:
    """Splits the writes into groups. One of several writes is a Polyak update of a span of `layout`, in its order."""
    positions = {name: position for position, name in enumerate(layout)}
    writes = sorted(writes, key=lambda node: (node.attribute.place, positions[node.attribute.name]))

    def span(numbered: tuple[int, Node]) -> Hashable:
        number, node = numbered
        if not _is_polyak_update(node):
            return node
        value, guard = node.inputs
        tau = value.node.inputs[2]
        rate = graph.constants[tau.node.attribute] if tau.node.op == Op.CONSTANT else (tau.node, tau.offset)
        return rate, guard, positions[node.attribute.name] - number

    return [[node for _, node in group] for _, group in groupby(enumerate(writes), key=span)]


def _is_polyak_update(write: Node) -> bool:
    (value, _), name = write.inputs, write.attribute.name
    if not (write.attribute.place == Place.TARGET and value.is_whole and value.node.computes("lerp")):
        return False
    target, online, tau = value.node.inputs
    ports = [view.node.attribute if view.is_whole and view.node.op == Op.INPUT else None for view in (target, online)]
    is_one_rate = not any(tau.strides) and tau.node.size == 1
    return is_one_rate and ports == [Port(Place.TARGET, name), Port(Place.ONLINE, name)]
