"""Writes the header: the comment that says how to call it, and then the weights, functions and `triga_act`."""

import hashlib
import json
import math
import operator
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from triga import __version__
from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.spaces import subspaces
from triga.interop.actor_only import critic_only_names, without_critic_only_parts
from triga.interop.c_export.body import Body, CType, Value, array_value, wrap
from triga.interop.c_export.operators import write_graph
from triga.interop.policy_graph.building import PolicyGraph, build_graph, describe_space
from triga.interop.policy_graph.nodes import Node, node

_EXACT_IN_FLOAT = 2**24
_LONGEST_QUOTE = 400

_MACROS = """\
#ifndef TRIGA_API
#define TRIGA_API static inline
#endif
#ifndef TRIGA_SCRATCH
#define TRIGA_SCRATCH
#endif"""

_STATE = """\
typedef struct {
    float values[TRIGA_STATE_SIZE];
} triga_state;

TRIGA_API void triga_reset(triga_state *state) {
    for (int i = 0; i < TRIGA_STATE_SIZE; i++)
        state->values[i] = 0.0f;
}"""

_WIDENING = """\
    TRIGA_SCRATCH double widened[TRIGA_OBSERVATION_SIZE];
    for (int i = 0; i < TRIGA_OBSERVATION_SIZE; i++)
        widened[i] = (double)observation[i];"""


def to_c(policy: Checkpoint) -> bytes:
    """Raises BadInput for a policy that cannot be exported, and KeyError, TypeError or ValueError for a forged file."""
    graph = build_graph(policy)
    actor_metadata = without_critic_only_parts(policy).metadata
    for name in ("observation_space", "action_space"):
        _require_exact_options(actor_metadata[name])
    try:
        code, scratch_bytes = _write_code(graph)
    except (IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError("The graph in the policy's file is not valid.") from error
    comment = "\n".join(f" * {line}".rstrip() for line in map(_inert, _describe(graph, policy, scratch_bytes)))
    # With one guard for all policies, a second policy in the same file would be left out without a word.
    guard = f"TRIGA_POLICY_{hashlib.sha256(code.encode()).hexdigest()[:8].upper()}_H"
    return f"/*\n{comment}\n */\n#ifndef {guard}\n#define {guard}\n\n{code}\n\n#endif\n".encode("ascii")


def _require_exact_options(space: dict[str, Any]) -> None:
    for _, part in subspaces(space):
        _require_exact_options(part)
    if "n" in space and np.abs([space["start"], np.add(space["start"], space["n"])]).max() > _EXACT_IN_FLOAT:
        message = f"The header passes discrete values as floats, which hold whole numbers up to {_EXACT_IN_FLOAT:,}."
        raise BadInput.at("", f"{message} A {space['kind']} space of this policy has larger ones.")


def _function_name(graph: PolicyGraph, ctype: CType = "float") -> str:
    """A recurrent policy's function has its own name, so that a program that passes no state fails to link."""
    name = "triga_act_recurrent" if graph.recurrence else "triga_act"
    return f"{name}_double" if ctype == "double" else name


def _signature(graph: PolicyGraph, ctype: CType) -> str:
    state = "triga_state *state, " if graph.recurrence else ""
    return f"{_function_name(graph, ctype)}({state}const {ctype} *observation, float *action)"


def _write_float_entry(graph: PolicyGraph) -> str:
    call = f"{_function_name(graph, 'double')}({'state, ' if graph.recurrence else ''}widened, action);"
    return f"TRIGA_API void {_signature(graph, 'float')} {{\n{_WIDENING}\n    {call}\n}}"


def _write_code(graph: PolicyGraph) -> tuple[str, int]:
    """Returns all that follows the opening comment, and the bytes of its working memory."""
    library = resources.files(__package__).joinpath("functions.h").read_text().strip().split("\n\n")
    functions = {re.findall(r"triga_\w+", function)[0]: function for function in library}
    entries = _function_name(graph), _function_name(graph, "double"), "triga_reset"
    body = Body(reserved_names=[*functions, *entries, "triga_state", "state", "observation", "action"])
    ctype: CType = "double" if graph.spaces.offsets else "float"
    inputs: dict[Node, Value] = {}
    sizes = {"OBSERVATION_SIZE": 0}
    for part in graph.inputs:
        if part is graph.mask:
            sizes |= {"MASK_START": sizes["OBSERVATION_SIZE"], "MASK_SIZE": part.shape[0]}
        inputs[part] = array_value("observation", (1, *part.shape), ctype, sizes["OBSERVATION_SIZE"])
        sizes["OBSERVATION_SIZE"] += inputs[part].size
    sizes["ACTION_SIZE"] = sum(part.size for part in graph.actions)
    parts = [part.values for part in graph.actions]
    action = node("Concat", *parts, axis=1).named("parts", "Join the action's parts.") if parts[1:] else parts[0]
    if step := graph.recurrence:
        (sizes["STATE_SIZE"],) = step.state.shape
        inputs[step.state] = array_value("state->values", (1, *step.state.shape), "float")
    values = write_graph(body, inputs, action, sizes["ACTION_SIZE"])
    if step:
        body.lines += ["", "    /* Keep the state for the next call. */"]
        for number, value in enumerate(values[part] for part in step.next_parts):
            body.assign(inputs[step.state], value, number * value.size)

    statements = "\n".join(body.lines).strip("\n")
    if not re.search(r"\bobservation\b", re.sub(r"/\*.*", "", statements)):
        statements = f"    (void)observation;\n{statements}"
    sections = [f"TRIGA_API void {_signature(graph, ctype)} {{\n{statements}\n}}"]
    for name in reversed(functions):  # Each calls only those before it.
        if any(f"{name}(" in section for section in sections):
            sections.insert(0, functions[name])
    if ctype == "double":
        sections.append(_write_float_entry(graph))
        body.scratch_bytes += 8 * sizes["OBSERVATION_SIZE"]
    definitions = "\n".join(f"#define TRIGA_{name} {size}" for name, size in sizes.items())
    opening = ["#include <math.h>", definitions, _MACROS]
    if graph.recurrence:
        opening.append(_STATE)
    return "\n\n".join([*opening, *body.constant_definitions(), *sections]), body.scratch_bytes


def _describe(graph: PolicyGraph, policy: Checkpoint, scratch_bytes: int) -> Iterator[str]:
    spec, preprocessing = graph.spec, graph.spaces.preprocessing
    title = f"The policy {_quote(spec.name)}" if spec.name else "A policy"
    training = f"trained with {_quote(spec.algorithm)} for {operator.index(policy.metadata['step']):,} steps"
    yield from _paragraph(f"{title} for {_quote(spec.env)}, {training}. Triga {__version__} wrote this header.")
    yield "    float observation[TRIGA_OBSERVATION_SIZE], action[TRIGA_ACTION_SIZE];"
    if graph.recurrence:
        yield "    triga_state state;"
        yield "    triga_reset(&state);"
        yield f"    {_function_name(graph)}(&state, observation, action);"
        yield ""
        yield from _paragraph(
            "This policy has memory. Keep one state for each environment, and reset it at the start of each episode. "
            "Each call reads the state and updates it."
        )
    else:
        yield f"    {_function_name(graph)}(observation, action);"
        yield ""
    wrappers = f", after the wrappers {_quote(spec.wrappers)}" if spec.wrappers else ""
    text = f"Pass the values as the environment gives them{wrappers}, with each array in row-major order."
    if names := critic_only_names(policy):
        text += f" Leave out {_quote(names)}, which only the critics saw."
    if preprocessing and preprocessing.observation_clip:
        text += " Leave out NormalizeObservation, whose statistics are in this header."
    yield from _paragraph(f"{text} Any scaling and normalising is done here.")
    first = 0
    for part in graph.inputs:
        key = part.name.partition(".")[2]
        meaning = f"{_quote(key)}, a {part.comment}" if key else f"A {part.comment}"
        if part is graph.mask:
            meaning = "The action mask: 1 for each option that is allowed, and 0 for the others"
            if graph.spaces.dimensions:
                meaning += ". It has the options of each discrete value of the action in turn, and none for a Box"
            elif len(graph.spaces.choices) > 1:
                meaning += ". It has the options of action[0], then those of action[1], and so on"
            if graph.spaces.masks == "observation['action_mask']" and "action_mask" not in critic_only_names(policy):
                meaning += ". Pass it here as well as in its place above"
        yield from _table_row("observation", first, math.prod(part.shape), meaning)
        first += math.prod(part.shape)
    first = 0
    for action in graph.actions:
        key, meaning = action.name.partition(".")[2], describe_space(action.space)
        yield from _table_row("action", first, action.size, f"{_quote(key)}, a {meaning}" if key else f"A {meaning}")
        first += action.size
    yield ""
    if graph.spaces.offsets:
        yield from _paragraph(
            "Some of these values have more digits than a float holds. Pass them as doubles, to "
            f"{_signature(graph, 'double')}."
        )
    checks = "The observation is not checked: it must be finite"
    checks += ", and the mask must allow an option of each choice." if graph.mask else "."
    yield from _paragraph(f"The action is the deterministic one. {checks}")
    yield from _paragraph(
        f"This is C99 that also compiles as C++. Link it with libm (-lm). A call keeps {scratch_bytes:,} bytes of "
        "arrays on the stack, and has no other state of its own. If no two calls overlap, you may define TRIGA_SCRATCH "
        "as static before the #include, which moves those arrays off the stack. To give the functions external "
        "linkage, as a shared library needs, define TRIGA_API as nothing."
    )[:-1]


def _paragraph(text: str) -> list[str]:
    return [*(line.strip() for line in wrap(text, "   ", "   ")), ""]


def _table_row(array: str, first: int, count: int, meaning: str) -> list[str]:
    if not count:
        return []
    positions = f"{array}[{first}]" if count == 1 else f"{array}[{first}..{first + count - 1}]"
    return [line[3:] for line in wrap(f"{meaning}.", f"       {positions:21} ", " " * 29)]


def _quote(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _inert(line: str) -> str:
    """Escapes whatever could end a comment, open one, or join lines, since a line may hold a user's text."""
    pattern = r"[^ -~]|\*(?=/)|(?<=/)\*|(?<=\?)\?|\\(?= *$)"
    return re.sub(pattern, lambda match: f"\\u{ord(match[0]):04x}", line)
