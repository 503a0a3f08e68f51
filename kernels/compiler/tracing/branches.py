"""Traces every path through a method's branches, and merges the paths' outputs by their conditions."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Graph, Op, Place, Port, View, in_order

MAX_PATHS = 16
_KNOWN_BEFORE_THE_BATCH = (Place.SETTING, Place.COUNTER, Place.PROGRESS)


class Path(NamedTuple):
    outputs: dict[Port, View]
    conditions: dict[View, bool]  # of each branch in turn, with the side that was taken


class _Guarded(NamedTuple):
    value: View
    guard: View  # true if the method takes a path that has this output


_Outputs: TypeAlias = dict[Port, _Guarded]


def trace_all_paths(graph: Graph, trace: Callable[[tuple[bool, ...]], Path]) -> None:
    """Fills `graph.outputs`. `trace` takes the given sides of the first branches, and the false side of the others."""
    paths = 0

    def explore(decisions: tuple[bool, ...]) -> _Outputs:
        nonlocal paths
        path = trace(decisions)
        outputs = {port: _Guarded(view, graph.literal(1)) for port, view in path.outputs.items()}
        conditions, taken = list(path.conditions), tuple(path.conditions.values())
        for depth in reversed(range(len(decisions), len(conditions))):
            paths += 1
            if paths == MAX_PATHS:
                cause = f"Branches on tensors give it more than {MAX_PATHS} paths"
                raise CompileError.at_line(cause, conditions[depth].node.origin)
            outputs = _merge(graph, conditions[depth], explore((*taken[:depth], True)), outputs)
        return outputs

    for port, (value, guard) in explore(()).items():
        graph.origin = value.node.origin
        graph.outputs.append(graph.add(Op.OUTPUT, value.shape, (value, guard), port).node)


def _merge(graph: Graph, condition: View, if_true: _Outputs, if_false: _Outputs) -> _Outputs:
    graph.origin = condition.node.origin

    def select(chosen: View, other: View) -> View:
        if chosen == other:
            return chosen
        if chosen.shape != other.shape:
            raise CompileError.at_line("The two sides of a branch give different shapes", graph.origin)
        is_integer = chosen.node.is_integer and other.node.is_integer
        return graph.pointwise("where", condition.broadcast_to(chosen.shape), chosen, other, is_integer=is_integer)

    merged = {}
    for port in if_false | if_true:
        sides = [side.get(port) for side in (if_true, if_false)]
        values = [side.value for side in sides if side]
        guards = [side.guard if side else graph.literal(0) for side in sides]
        if port.place == Place.IS_DUE and not _is_known_before_the_batch(condition):
            guard = graph.pointwise("logical_or", *guards, is_integer=True)
        else:
            guard = select(*guards)
        merged[port] = _Guarded(select(values[0], values[-1]), guard)
    return merged


def _is_known_before_the_batch(condition: View) -> bool:
    return all(
        node.attribute.place in _KNOWN_BEFORE_THE_BATCH
        if node.op == Op.INPUT
        else node.op in (Op.POINTWISE, Op.LITERAL) or (node.op == Op.CONSTANT and node.size == 1)
        for node in in_order([condition.node])
    )
