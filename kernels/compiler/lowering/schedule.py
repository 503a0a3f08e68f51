"""Orders a graph's stored nodes into stages, and gives each per-sample node its rows of memory.

A stage takes each chunk of the batch through its nodes. A value that depends on the whole batch, such as its mean, is
ready only in the next stage. Most losses need one stage, because a gradient does not depend on the loss's own value.
A scan follows sequences from chunk to chunk, so it has a stage between that of its operands and that of its users.
"""

from collections.abc import Hashable, Set
from dataclasses import dataclass, field

from triga.kernels.compiler.graph import Graph, Node, Op, Place, View, find_users, in_order
from triga.kernels.compiler.lowering.storage import BLOCKS, SCANS, operands

_OVER_SAMPLES = (Op.OUTER_SUM, Op.BATCH_REDUCE)
_SMALL = 16  # elements


@dataclass
class Stage:
    before_chunks: list[Node] = field(default_factory=list)  # Every thread computes these, or its share of a scan.
    for_each_chunk: list[Node] = field(default_factory=list)


@dataclass
class Schedule:
    stages: list[Stage] = field(default_factory=list)
    last: list[Node] = field(default_factory=list)  # One thread computes these after the stages.
    # The sums over samples that go straight into a parameter's gradient, with that parameter's name.
    gradients: dict[Node, str] = field(default_factory=dict)
    # The sums that are taken in the loop of an earlier one, by that one. They follow it directly in their stage.
    joined_sums: dict[Node, list[Node]] = field(default_factory=dict)
    rows: dict[Node, int] = field(default_factory=dict)  # the first row of each node that lives within a stage
    kept: list[Node] = field(default_factory=list)  # the per-sample nodes that a later stage reads


def make_schedule(graph: Graph, stored: Set[Node], is_chunked: bool) -> Schedule:
    schedule = Schedule()
    outputs = [node for node in graph.outputs if node.attribute.place != Place.IS_DUE]
    users = find_users(in_order(outputs))
    # The last layer's gradient comes first, so that the backward pass frees each layer's rows as it goes.
    roots: list[Node] = []
    for node in reversed([node for node in outputs if node.attribute.place == Place.GRADIENT]):
        sums = _direct_sums(node.inputs[0], node, users)
        schedule.gradients |= dict.fromkeys(sums, node.attribute.name)
        roots += sums or [node]
    roots += [node for node in outputs if node.attribute.place != Place.GRADIENT]

    nodes = in_order(roots)
    levels: dict[Node, int] = {}
    for node in nodes:
        ready = max((levels[view.node] + (view.node.op in SCANS) for view in node.inputs), default=0)
        levels[node] = ready + (node.op in (Op.TOTAL, *SCANS))
    staged = [node for node in nodes if is_chunked and _is_staged(node)]
    done: set[Node] = set()

    def missing(targets: list[Node]) -> list[Node]:
        found = [node for node in in_order(targets, skipping=done) if node in stored]
        done.update(found)
        return _small_loops_together(found, stored)

    for level in range(max((levels[node] + 1 for node in staged), default=0)):
        stage = Stage()
        for node in missing([node for node in staged if levels[node] == level]):
            is_per_chunk = (node.is_per_sample and node.op not in SCANS) or node.op in _OVER_SAMPLES
            (stage.for_each_chunk if is_per_chunk else stage.before_chunks).append(node)
        stage.for_each_chunk = _join_sums(stage.for_each_chunk, stored, schedule.joined_sums)
        schedule.stages.append(stage)
    schedule.last = missing(roots)
    _allocate_rows(schedule, stored)
    return schedule


def is_small(node: Node) -> bool:
    """Whether its loop is too short to divide among the lanes, other than by columns."""
    return node.size <= _SMALL and node.op not in BLOCKS


def _small_loops_together(nodes: list[Node], stored: Set[Node]) -> list[Node]:
    """Moves each small loop up to where its operands are ready, because consecutive ones need no barrier."""
    waiting = {node: set(operands(node, stored)) for node in nodes}
    ordered = []
    while waiting:
        ready = (node for node, needs in waiting.items() if is_small(node) and needs.isdisjoint(waiting))
        ordered.append(next(ready, None) or next(iter(waiting)))
        del waiting[ordered[-1]]
    return ordered


def _join_sums(nodes: list[Node], stored: Set[Node], joined_sums: dict[Node, list[Node]]) -> list[Node]:
    """Gives one loop to sums of the same size over the same operands, such as a loss of pairs and its gradient."""
    groups: dict[Hashable, list[Node]] = {}
    for node in nodes:
        key: Hashable = node
        if node.op == Op.REDUCE and node.attribute == "sum" and not is_small(node):
            key = node.size, node.inputs[0].size, frozenset(operands(node, stored))
        groups.setdefault(key, []).append(node)
    joined_sums |= {first: others for first, *others in groups.values() if others}
    return [node for group in groups.values() for node in group]


def _is_staged(node: Node) -> bool:
    if node.op == Op.OUTPUT:
        return node.is_per_sample or node.attribute.place == Place.GRADIENT
    return node.op in (*_OVER_SAMPLES, Op.TO_RECORDS, *SCANS)


def _direct_sums(view: View, gradient: Node, users: dict[Node, list[Node]]) -> list[Node]:
    """Returns the sums over samples that add up to this gradient, or nothing if it has any other part."""
    node = view.node
    if not view.is_whole or len(users[node]) > 1:
        return []
    if node.op == Op.TOTAL and node.attribute == "sum" and node.width == gradient.width:
        return [node.inputs[0].node]
    if node.computes("add"):
        left, right = (_direct_sums(operand, gradient, users) for operand in node.inputs)
        return left + right if left and right else []
    return []


def _allocate_rows(schedule: Schedule, stored: Set[Node]) -> None:
    """A node takes the first free rows that it fits, and frees them after their last use."""
    last_use: dict[Node, tuple[int, int]] = {}
    for number, stage in enumerate(schedule.stages):
        for position, node in enumerate([*stage.before_chunks, *stage.for_each_chunk], -len(stage.before_chunks)):
            last_use |= dict.fromkeys(operands(node, stored), (number, position))
    for number, stage in enumerate(schedule.stages):
        live: list[Node] = []
        for position, node in enumerate(stage.for_each_chunk):
            if not node.is_per_sample or node.op == Op.OUTPUT:
                continue
            if last_use[node][0] > number:
                schedule.kept.append(node)
                continue
            live = sorted((other for other in live if last_use[other][1] >= position), key=schedule.rows.__getitem__)
            first = 0
            for other in live:
                if schedule.rows[other] - first >= node.size:
                    break
                first = schedule.rows[other] + other.size
            schedule.rows[node] = first
            live.append(node)
