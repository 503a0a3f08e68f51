"""The graph of one step of a recurrent actor's layers. Its cells are those of kernels/pytorch/recurrent.py."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from triga.interop.policy_graph.nodes import Constant, Input, Node, columns, node
from triga.kernels.config import ACTOR_RNN
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import CELL_SIZES, ONLINE, RnnShape


class RecurrentStep(NamedTuple):
    state: Input  # [layer][part][unit], flattened
    next_parts: list[Node]  # the next state, in the same order
    hidden: Node  # the last layer's hidden state, which depends on all of the next state


def _split(x: Node, count: int, width: int) -> list[Node]:
    return [columns(x, number * width, width) for number in range(count)]


def _lstm(input_gates: Node, hidden_gates: Node, state: Sequence[Node], layer: int, width: int) -> list[Node]:
    gates = (input_gates + hidden_gates).named(f"gates_{layer}", f"Compute the four gates of LSTM layer {layer}.")
    keep_input, keep_cell, candidate, output = _split(gates, 4, width)
    cell = node("Sigmoid", keep_cell) * state[1] + node("Sigmoid", keep_input) * node("Tanh", candidate)
    cell.named(f"cell_state_{layer}", "Update its cell state.")
    return [node("Sigmoid", output) * node("Tanh", cell), cell]


def _gru(input_gates: Node, hidden_gates: Node, state: Sequence[Node], layer: int, width: int) -> list[Node]:
    input_gates.named(f"input_gates_{layer}", f"Compute the terms of GRU layer {layer} that come from its input.")
    hidden_gates.named(f"hidden_gates_{layer}", f"Compute the terms of GRU layer {layer} that come from its state.")
    from_input, from_hidden = _split(input_gates, 3, width), _split(hidden_gates, 3, width)
    reset, update = (node("Sigmoid", from_input[gate] + from_hidden[gate]) for gate in range(2))
    candidate = node("Tanh", from_input[2] + reset * from_hidden[2])
    candidate.named(f"candidate_{layer}", "Compute its candidate state.")
    return [candidate + update * (state[0] - candidate)]


_CELLS: dict[str, Callable[[Node, Node, Sequence[Node], int, int], list[Node]]] = {"lstm": _lstm, "gru": _gru}


def build_step(x: Node, rnn: RnnShape, arrays: StateDict) -> RecurrentStep:
    def gates(source: Node, suffix: str) -> Node:
        names = [f"{ACTOR_RNN}.{kind}_{suffix}" for kind in ("weight", "bias")]
        return node("Gemm", source, *(Constant(arrays[f"{ONLINE}.{name}"], name) for name in names), transB=1)

    state, count = Input("state", "float32", [rnn.state_size]), CELL_SIZES[rnn.cell].parts
    parts, next_parts = _split(state, rnn.layers * count, rnn.width), list[Node]()
    for layer in range(rnn.layers):
        own = parts[layer * count : (layer + 1) * count]
        x, *others = _CELLS[rnn.cell](gates(x, f"ih_l{layer}"), gates(own[0], f"hh_l{layer}"), own, layer, rnn.width)
        next_parts += [x.named(f"hidden_state_{layer}", "Update its hidden state."), *others]
    return RecurrentStep(state, next_parts, x)
