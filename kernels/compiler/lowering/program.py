"""Runs the passes on each of an agent's graphs, and joins the functions that they give into one source."""

import re
from collections.abc import Iterable, Mapping

from triga.kernels.compiler.cells import compile_cell
from triga.kernels.compiler.compiled import CompiledAgent
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Graph, Node, Op, Place, Port, in_order
from triga.kernels.compiler.lowering import fusion, storage
from triga.kernels.compiler.lowering.schedule import make_schedule
from triga.kernels.compiler.lowering.statements import StatementWriter
from triga.kernels.compiler.lowering.symbols import Symbols
from triga.kernels.compiler.lowering.text import block
from triga.kernels.compiler.tracing.agent import TracedAgent

_HEADER = "// Generated from the agent's torch code. opencl/agent/context.cl says what each function does."
_ARGUMENTS = "WorkGroup group, global Memory *m, Context ctx"
# A function declares those of these that it uses.
_POINTERS = {
    "w": "global Workspace *w = &m->workspaces[group.id];",
    "online": "global Parameters *online = (global Parameters *)ctx.weights;",
    "target": "global Parameters *target = (global Parameters *)m->target;",
    "gradient": "global Parameters *gradient = (global Parameters *)m->workspaces[group.id].gradient;",
    "constants": "global Constants *constants = (global Constants *)m->constants;",
    "scratch": "global Scratch *scratch = (global Scratch *)m->workspaces[group.id].scratch;",
    "first_scratch": "global Scratch *first_scratch = (global Scratch *)m->workspaces[0].scratch;",
}
_CHUNK_POINTERS = {
    "chunk": "global Chunk *chunk = &m->batch[ctx.first / CHUNK];",
    "kept": "global floatv *kept = m->kept[ctx.first / CHUNK];",
}
_OLD_POLICY = "log_probabilities"
_FOR_ROLLOUTS = ("predict_values", "evaluate_actions")
_FOR_ONE_OBSERVATION = ("select_action", "predict_value", "forward_pass")


def lower_agent(traced: TracedAgent) -> CompiledAgent:
    graphs = traced.graphs
    _drop_unused_outputs(graphs)
    symbols = Symbols(traced.tensors, [*traced.norm_names, *(["explained_variance"] if traced.is_on_policy else [])])
    activation = fusion.choose_activation(graphs.values())
    functions = {name: _Function(name, graph, activation, symbols) for name, graph in graphs.items()}
    losses = [functions[f"loss_{phase}"] for phase in range(len(traced.norm_names))]
    nodes = [node for graph in graphs.values() for node in in_order(graph.outputs)]
    matmuls = [node for node in nodes if node.op in (Op.LINEAR, Op.OUTER_SUM)]
    results = [node.size for node in nodes if node.op == Op.OUTPUT and node.attribute == Port(Place.RESULT)]
    cell_definitions, cell_constants = _cell([node for node in nodes if node.op == Op.SCAN])
    scalars = symbols.scalars or [0.0]
    constants = {"scalars": (1, len(scalars), scalars), **symbols.tables}
    scratch = symbols.scratch or {"unused": (1, 1)}
    parts = [
        [_HEADER],
        _struct("Parameters", symbols.parameters, "PARAMETERS"),
        _struct("Constants", {name: (rows, width) for name, (rows, width, _) in constants.items()}, "CONSTANTS"),
        _struct("Scratch", scratch, "SCRATCH"),
        *cell_definitions,
        *(definition for function in functions.values() for definition in function.definitions),
        *_dispatchers([loss.stages for loss in losses]),
    ]
    return CompiledAgent(
        source="\n\n".join("\n".join(lines) for lines in parts) + "\n",
        tensors=traced.tensors,
        constants=list(constants.values()),
        scratch=list(scratch.values()),
        rows=max(function.rows for function in functions.values()),
        kept_rows=symbols.kept_rows,
        widest=max((max(node.width, node.inputs[0].shape[-1]) for node in matmuls), default=1),
        results=max(results),
        stages=[loss.stages for loss in losses],
        statistics=symbols.statistics,
        activation=activation,
        multiply_adds=sum(loss.multiply_adds for loss in losses),
        cell=cell_constants,
    )


def _cell(scans: list[Node]) -> tuple[list[list[str]], dict[str, int]]:
    """Returns the functions and the constants that scan.cl needs."""
    if not scans:
        return [], {}
    (name, width), *others = {(node.attribute.cell, node.attribute.width) for node in scans}
    if others:
        raise CompileError.at_line("The recurrent layers of a kernel must have one cell and width", scans[-1].origin)
    cell = compile_cell(name)
    sizes = {"GATES": cell.gates, "PARTS": cell.parts, "SAVED": cell.saved, "GRADIENTS": cell.gradients, "WIDTH": width}
    return [list(lines) for lines in cell.definitions], {f"CELL_{key}": size for key, size in sizes.items()}


def _drop_unused_outputs(graphs: Mapping[str, Graph]) -> None:
    """Drops the attributes that no later phase reads, and zeroes the rollout's log probabilities if no loss does."""
    read: set[Port] = set()
    for graph in reversed(list(graphs.values())):
        unused = {node.attribute for node in graph.outputs if node.attribute.place == Place.ATTRIBUTE} - read
        graph.outputs = [node for node in graph.outputs if node.attribute not in unused]
        for node in graph.outputs:
            if node.attribute == Port(Place.RESULT, _OLD_POLICY) and Port(Place.FIELD, _OLD_POLICY) not in read:
                node.inputs = (graph.literal(0).broadcast_to(node.shape), node.inputs[1])
        read |= {node.attribute for node in in_order(graph.outputs) if node.op == Op.INPUT}


class _Function:
    """The OpenCL of one graph. A loss has a function for each stage, one that finishes it, and one for its guard."""

    def __init__(self, name: str, graph: Graph, activation: str, symbols: Symbols) -> None:
        is_loss = name.startswith("loss_")
        is_chunked = is_loss or name in _FOR_ROLLOUTS
        if not is_loss:
            _require_independent_samples(name, graph)
        if name == "select_action":
            _write_state_once(graph)
        fusion.fuse(graph, activation, is_chunked)
        stored = storage.choose_stored(graph, is_chunked)
        schedule = make_schedule(graph, stored, is_chunked)
        writer = StatementWriter(graph, stored, schedule, symbols, is_chunked)
        self.definitions: list[list[str]] = []
        self.stages = len(schedule.stages)
        self.rows = max((row + node.size for node, row in schedule.rows.items()), default=0)

        for number, stage in enumerate(schedule.stages):
            lines = writer.write(stage.before_chunks)
            chunk_lines = writer.write(stage.for_each_chunk)
            chunk_lines = _declaring(_CHUNK_POINTERS, _declaring(writer.pointers, chunk_lines))
            if chunk_lines:
                lines += block("FOR_EACH_CHUNK(group, ctx)" if is_loss else "", chunk_lines)
            self._define(f"void {name}_stage_{number}" if is_loss else f"void {name}", lines)
        if is_loss:
            has_loss = any(node.attribute.place == Place.APPLIES for node in graph.outputs)
            never_applies = [] if has_loss else ["if (group.lane == 0) m->applies = false;", "BARRIER();"]
            self._define(f"void {name}_finish", [*writer.write(schedule.last), *never_applies])
            guards = [node.inputs[1] for node in graph.outputs if node.attribute.place == Place.IS_DUE]
            self._define(f"bool {name}_is_due", writer.condition(guards[0]) if guards else ["return false;"])
        elif not is_chunked:
            self._define(f"void {name}", writer.write(schedule.last))
        self.multiply_adds = writer.blocks.multiply_adds

    def _define(self, head: str, lines: list[str]) -> None:
        self.definitions.append(block(f"INLINE {head}({_ARGUMENTS})", _declaring(_POINTERS, lines)))


def _require_independent_samples(name: str, graph: Graph) -> None:
    """Only a loss sees a whole batch. The other functions take their samples in any groups, or have none."""
    for node in in_order(graph.outputs):
        if node.op in (Op.TOTAL, Op.SCAN):
            raise CompileError.at_line("Only a loss can compute statistics over the batch", node.origin)
        if node.is_per_sample and name not in (*_FOR_ROLLOUTS, *_FOR_ONE_OBSERVATION):
            raise CompileError.at_line("Only a loss can use a tensor that has the batch's axis", node.origin)
        if node.op == Op.OUTPUT and node.attribute.place != Place.RESULT:
            may_write = name == "select_action" and node.attribute.place in storage.STATE
            if name in (*_FOR_ROLLOUTS, *_FOR_ONE_OBSERVATION) and not may_write:
                cause = f"{node.attribute.name} is changed or recorded while the networks are only evaluated"
                raise CompileError.at_line(cause, node.origin)


def _write_state_once(graph: Graph) -> None:
    """torch acts for all environments in one call, and the kernel for one at a time. So only the last one writes."""
    is_last = graph.add(Op.INPUT, (), attribute=Port(Place.COUNTER, "is_last"), is_integer=True)
    for node in graph.outputs:
        if node.attribute.place in storage.STATE:
            node.inputs = (node.inputs[0], graph.pointwise("logical_and", node.inputs[1], is_last, is_integer=True))


def _declaring(pointers: Mapping[str, str], lines: list[str]) -> list[str]:
    words = set(re.findall(r"(?<![>.\w])\w+", " ".join(line.partition("//")[0] for line in lines)))
    declarations = [declaration for name, declaration in pointers.items() if name in words]
    return [*declarations, *lines]


def _struct(name: str, members: Mapping[str, tuple[int, int]], size: str) -> list[str]:
    lines = [f"float {member}[{rows} * PAD({width})];" for member, (rows, width) in members.items()]
    *definition, _ = block("typedef struct", lines)
    return [*definition, f"}} {name};", f"STATIC_ASSERT(host_knows_{name.lower()}, sizeof({name}) == 4 * {size});"]


def _dispatchers(stages: list[int]) -> Iterable[list[str]]:
    """Yields the functions that the fused loop calls with a phase's number."""
    phases = range(len(stages))
    calls = [
        f"if (phase == {phase} && stage == {stage}) loss_{phase}_stage_{stage}(group, m, ctx);"
        for phase in phases
        for stage in range(stages[phase])
    ]
    yield block(f"INLINE void run_loss_stage({_ARGUMENTS}, int phase, int stage)", calls)
    for function, pattern in (("finish_loss", "loss_{}_finish"), ("stepped", "stepped_{}")):
        calls = [f"if (phase == {phase}) {pattern.format(phase)}(group, m, ctx);" for phase in phases]
        yield block(f"INLINE void {function}({_ARGUMENTS}, int phase)", calls)
    calls = [f"if (phase == {phase}) return loss_{phase}_is_due(group, m, ctx);" for phase in phases]
    yield block(f"INLINE bool phase_is_due({_ARGUMENTS}, int phase)", [*calls, "return false;"])
