"""Writes the OpenCL that computes each stored node: a call of a building block, or a loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from triga.kernels.compiler.graph import WIDEST_VECTOR, Graph, Node, Op, Place, View, in_order
from triga.kernels.compiler.indices import Index
from triga.kernels.compiler.lowering import storage
from triga.kernels.compiler.lowering.blocks import BlockCalls
from triga.kernels.compiler.lowering.expressions import (
    LoopBody,
    NotVectorisable,
    Vectors,
    address,
    sample_address,
    vector_at,
)
from triga.kernels.compiler.lowering.schedule import Schedule, is_small
from triga.kernels.compiler.lowering.symbols import Symbols
from triga.kernels.compiler.lowering.target_updates import group_polyak_updates
from triga.kernels.compiler.lowering.text import Lanes, Step, block, comment, join_steps, loop_head
from triga.kernels.compiler.operations import pointwise

Compute = Callable[[LoopBody, Index], str]  # returns an expression for the element at a position


class StatementWriter:
    def __init__(self, graph: Graph, stored: set[Node], schedule: Schedule, symbols: Symbols, is_chunked: bool) -> None:
        self._schedule, self._symbols, self._is_chunked = schedule, symbols, is_chunked
        self._graph, nodes = graph, in_order(graph.outputs)
        self._constants = {node: graph.constants[node.attribute] for node in nodes if node.op == Op.CONSTANT}
        self._leaves = {node: symbols.constant(node, constant) for node, constant in self._constants.items()}
        self._leaves |= {node: self._port(node) for node in nodes if node.op == Op.INPUT}
        self._places = dict(self._leaves)
        self.blocks = BlockCalls(self._places, storage.needed_ranges(nodes, stored), is_chunked)
        self.pointers: dict[str, str] = {}  # the declaration of each name for a chunk's rows

    def write(self, nodes: Sequence[Node]) -> list[str]:
        """Counters in buffers are read before any weight or buffer is written, and are written last."""
        writes = [node for node in nodes if storage.writes_state(node)]
        counters = [node for node in writes if node.inputs[0].node.is_exact]
        lines = join_steps(step for node in nodes if node not in writes for step in self._steps(node))
        body = self._body(Vectors.NONE)
        stores = [
            f"if ({body.integer(node.inputs[1].node)}) *(global long *){self._port(node)} = "
            f"{body.integer(node.inputs[0].node)};"
            for node in counters
        ]
        lines += [*body.lines, "BARRIER();"] if counters else []
        groups = group_polyak_updates(
            self._graph, [node for node in writes if node not in counters], self._symbols.layout
        )
        steps = [self._polyak_update(group) if len(group) > 1 else self._output(group[0]) for group in groups]
        return [*lines, *join_steps([*steps, Step(Lanes.FIRST, stores)] if counters else steps)]

    def condition(self, guard: View) -> list[str]:
        """Returns a function's body that computes the guard from the inputs alone."""
        body = LoopBody(self._leaves, self._constants, Vectors.NONE)
        result = body.integer(guard.node)
        return [*body.lines, f"return {result};"]

    def _body(self, vectors: Vectors) -> LoopBody:
        return LoopBody(self._places, self._constants, vectors)

    def _port(self, node: Node) -> str:
        place, name, _ = node.attribute
        match place:
            case Place.ONLINE | Place.TARGET | Place.GRADIENT:
                return self._symbols.parameter(place, name)
            case Place.FIELD | Place.RESULT:
                return f"chunk->{name}" if self._is_chunked else f"w->{name or 'results'}"
            case Place.SETTING:
                return f"m->settings.{name}"
            case Place.COUNTER:
                return f"ctx.counters->steps[{name}]" if name.isdigit() else f"ctx.{name}"
            case Place.PROGRESS:
                return "ctx.progress"
            case Place.ATTRIBUTE:
                return self._symbols.attribute(node)
            case Place.TD_ERRORS:
                return "AS_VECTORS(m->td_errors + ctx.first)"
        assert place == Place.INPUT_GRADIENT
        return "m->input_gradients[ctx.first / CHUNK]"

    def _allocate(self, node: Node) -> str:
        if node in self._schedule.gradients:
            return self._symbols.parameter("gradient", self._schedule.gradients[node])
        if not (self._is_chunked and node.is_per_sample):
            return self._symbols.new_scratch(node)
        name, row = self._symbols.new_name(node), self._schedule.rows.get(node)
        if row is None:
            self.blocks.kept_rows[node] = self._symbols.kept_rows
        start = self._symbols.new_kept_rows(node) if row is None else f"w->rows + {row} * COLUMNS"
        self.pointers[name] = f"global floatv *{name} = {start};  // {list(node.shape)}"
        return name

    def _steps(self, node: Node) -> Iterator[Step]:
        if node.op == Op.OUTPUT:
            yield self._output(node)
            return
        if node in self._places:  # It was summed in the loop of another node.
            return
        place = self._places[node] = self._allocate(node)
        if node.op in storage.BLOCKS:
            yield Step(Lanes.BLOCK, [comment(node.origin), *self.blocks.call(node)])
        elif node in self._schedule.joined_sums:
            yield self._sums([node, *self._schedule.joined_sums[node]])
        elif node.op == Op.SORT:
            yield self._loop(node.view, place, _copying(node.inputs[0], node.origin))
            arguments = f"{node.size // node.width}, {node.width}, {str(node.attribute).lower()}, {place}"
            yield Step(Lanes.BLOCK, [f"sort_features(group, {arguments});"])
        elif node.op == Op.REDUCE:
            yield self._loop(node.view, place, lambda body, position: self._reduce(node, body, position))
        elif node.op == Op.ASSEMBLE:
            for part, (strides, offset) in zip(node.inputs, node.attribute, strict=True):
                yield self._loop(View(node, part.shape, strides, offset), place, _copying(part, node.origin))
        else:
            yield self._loop(node.view, place, lambda body, index: body.compute(node, index, ignoring_place=True))

    def _output(self, node: Node) -> Step:
        (value, guard), (place, name, _) = node.inputs, node.attribute
        body = self._body(Vectors.NONE)
        if place == Place.APPLIES:
            statement = f"m->applies = {body.integer(guard.node)};"
            return Step(Lanes.FIRST, block("", [*body.lines, statement]))
        if place == Place.STATISTIC:
            arguments = f"ctx.statistics, {self._symbols.statistic(name)}, {body.element(value, Index())}.s0"
            step = Step(Lanes.FIRST, block("", [*body.lines, f"record_statistic({arguments});  {comment(name)}"]))
        elif place == Place.GRADIENT:  # The threads' gradients are added up afterwards.
            return self._loop(
                node.view, self._port(node), lambda loop, at: f"group.id ? 0.0f : {loop.element(value, at)}"
            )
        else:
            step = self._loop(node.view, self._port(node), _copying(value, ""))
        return self._guarded(step, guard)

    def _polyak_update(self, writes: list[Node]) -> Step:
        (value, guard), body = writes[0].inputs, self._body(Vectors.NONE)
        body.note(value.node.origin)
        tau = body.element(value.node.inputs[2], Index())
        online, target = (self._symbols.parameter(copy, writes[0].attribute.name) for copy in storage.STATE)
        end = f"{self._port(writes[-1])} + {writes[-1].size // writes[-1].width} * PAD({writes[-1].width})"
        call = f"polyak_update(group, {target}, {online}, (Span){{0, ({end} - {target}) / VEC}}, {tau}.s0);"
        return self._guarded(Step(Lanes.ALL, block("", [*body.lines, call])), guard)

    def _guarded(self, step: Step, guard: View) -> Step:
        if guard.node.op == Op.LITERAL:
            return step
        body = self._body(Vectors.NONE)
        condition = body.integer(guard.node)
        return step._replace(lines=block("", [*body.lines, *block(f"if ({condition})", step.lines)]))

    def _loop(self, destination: View, place: str, compute: Compute) -> Step:
        node = destination.node
        if self._is_chunked and node.is_per_sample:
            body, position = self._body(Vectors.SAMPLES), Index.variable("i", destination.size)
            store = f"{place}[{sample_address(destination.locate(position))}] = {compute(body, position)};"
            if is_small(node):
                return Step(Lanes.BY_COLUMN, block(loop_head("i", destination.size), [*body.lines, store]))
            return Step(
                Lanes.ALL, block(f"PARALLEL_FOR_2D(group, i, {destination.size}, c, COLUMNS)", [*body.lines, store])
            )
        rows, width = math.prod(destination.shape[:-1]), destination.shape[-1] if destination.shape else 1
        row = Index.variable("i", rows)
        position = row * width + Index.variable("j", width)
        # A part of a row is written by vectors only if it has no padding, which would overwrite the next part.
        if width > 1 and (destination == node.view or width % WIDEST_VECTOR == 0):
            with suppress(NotVectorisable):
                body = self._body(Vectors.FEATURES)
                result = f"without_padding({compute(body, position)}, v, {width})"
                lines = [*body.lines, f"{vector_at(place, node, destination.locate(position))} = {result};"]
                if any("random_key(" in line for line in lines):
                    lines.insert(0, "const intv j = v * VEC + VECTOR_INDICES;")
                return _over_rows(node, rows, "v", f"VECTORS({width})", lines)
        body = self._body(Vectors.NONE)
        store = f"{place}[{address(node, destination.locate(position))}] = SCALAR({compute(body, position)});"
        return _over_rows(node, rows, "j", width, [*body.lines, store])

    def _reduce(self, node: Node, body: LoopBody, position: Index) -> str:
        (operand,), reduction = node.inputs, pointwise.REDUCTIONS[node.attribute]
        count, inner = operand.size // node.size, self._body(body.vectors)
        element = inner.element(operand, position * count + Index.variable("k", count))
        inner.note(node.origin)
        head = loop_head("k", count) or "for (int k = 0; k < 1; k++)"
        body.lines += [reduction.start, *block(head, [*inner.lines, reduction.step.format(element)])]
        return "result"

    def _sums(self, nodes: list[Node]) -> Step:
        """Takes several per-sample sums in one loop, which computes only once what their terms have in common."""
        size, body = nodes[0].size, self._body(Vectors.SAMPLES)
        count, position = nodes[0].inputs[0].size // size, Index.variable("i", size)
        starts, stores = [], []
        for number, node in enumerate(nodes):
            if number:
                self._places[node] = self._allocate(node)
            term = body.element(node.inputs[0], position * count + Index.variable("k", count))
            body.note(node.origin)
            body.lines.append(f"result{number} += {term};")
            starts.append(f"floatv result{number} = 0.0f;")
            stores.append(f"{self._places[node]}[{sample_address(position)}] = result{number};")
        lines = [*starts, *block(loop_head("k", count), body.lines), *stores]
        return Step(Lanes.ALL, block(f"PARALLEL_FOR_2D(group, i, {size}, c, COLUMNS)", lines))


def _over_rows(node: Node, rows: int, variable: str, extent: int | str, lines: list[str]) -> Step:
    if is_small(node):
        return Step(Lanes.FIRST, block(f"{loop_head('i', rows)} {loop_head(variable, extent)}".strip(), lines))
    return Step(Lanes.ALL, block(f"PARALLEL_FOR_2D(group, i, {rows}, {variable}, {extent})", lines))


def _copying(view: View, origin: str) -> Compute:
    def compute(body: LoopBody, position: Index) -> str:
        element = body.element(view, position)
        body.note(origin)
        return element

    return compute
