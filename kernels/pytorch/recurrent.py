"""Recurrent cells, and the networks that run them through the sequences of a batch without padding."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import wrap_torch_function

from triga.kernels.networks import CELL_SIZES, CellName, RnnShape

Tensors = Sequence[Tensor]


def _lstm(input_gates: Tensors, hidden_gates: Tensors, state: Tensors) -> list[Tensor]:
    keep_input, keep_cell, candidate, output = (a + b for a, b in zip(input_gates, hidden_gates, strict=True))
    cell = keep_cell.sigmoid() * state[1] + keep_input.sigmoid() * candidate.tanh()
    return [output.sigmoid() * cell.tanh(), cell]


def _gru(input_gates: Tensors, hidden_gates: Tensors, state: Tensors) -> list[Tensor]:
    reset = (input_gates[0] + hidden_gates[0]).sigmoid()
    update = (input_gates[1] + hidden_gates[1]).sigmoid()
    candidate = (input_gates[2] + reset * hidden_gates[2]).tanh()
    return [candidate + update * (state[0] - candidate)]


# A cell maps the gates' terms from the input and from the hidden state, and the parts of the state, to the next state.
# The hidden state is the first part. Each unit is computed apart from the others.
CELLS: dict[str, Callable[[Tensors, Tensors, Tensors], list[Tensor]]] = {"lstm": _lstm, "gru": _gru}


class RecurrentWeights(NamedTuple):
    """One layer's parameters, in the order and the layout of torch.nn.LSTM's and GRU's."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor
    bias_hh: Tensor


def advance(cell: CellName, input_gates: Tensor, weight: Tensor, bias: Tensor, state: Tensors) -> list[Tensor]:
    """Takes one step. `weight` and `bias` are those of the hidden state."""
    width = weight.shape[1]
    hidden_gates = functional.linear(state[0], weight, bias)
    return CELLS[cell](input_gates.split(width, 1), hidden_gates.split(width, 1), state)


@wrap_torch_function(lambda cell, *tensors: tensors)  # This lets the compiler replace the loop with its own.
def scan(cell: CellName, input_gates: Tensor, weight: Tensor, bias: Tensor, states: Tensor, starts: Tensor) -> Tensor:
    """Returns the hidden state after each sample.

    The samples are sequences, one after another. A sequence begins where `starts` is not zero, from that sample's row
    of `states`. The other rows are ignored, and the first sample must begin one.
    """
    firsts = np.flatnonzero(starts.cpu().numpy())
    lengths = np.diff(firsts, append=len(starts))
    longest_first = np.argsort(-lengths, kind="stable")
    firsts, lengths = firsts[longest_first], lengths[longest_first]
    # With the longest sequences first, those that are still running at a time are the first few.
    samples_by_time = [firsts[lengths > time] + time for time in range(lengths[0])]
    order = torch.as_tensor(np.concatenate(samples_by_time), device=starts.device)

    state: Tensors = states[order[: len(firsts)]].split(weight.shape[1], 1)
    hidden = []
    for gates in input_gates[order].split([len(samples) for samples in samples_by_time]):
        state = advance(cell, gates, weight, bias, [part[: len(gates)] for part in state])
        hidden.append(state[0])
    return torch.cat(hidden)[order.argsort()]


def run_layers(
    cell: CellName, layers: Sequence[RecurrentWeights], x: Tensor, states: Tensor, starts: Tensor, dropout: float | None
) -> Tensor:
    """Returns the last layer's hidden state after each sample of the sequences. `states` has each layer's in turn."""
    for number, (layer, layer_states) in enumerate(zip(layers, states.chunk(len(layers), 1), strict=True)):
        if number and dropout is not None:
            x = x * (torch.rand_like(x) >= dropout) / (1 - dropout)
        input_gates = functional.linear(x, layer.weight_ih, layer.bias_ih)
        x = scan(cell, input_gates, layer.weight_hh, layer.bias_hh, layer_states, starts)
    return x


def step_layers(
    cell: CellName, layers: Sequence[RecurrentWeights], x: Tensor, states: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Advances each sample by one step. Returns the last layer's hidden state, and the parts of the next states."""
    next_states: list[Tensor] = []
    for layer, layer_states in zip(layers, states.chunk(len(layers), 1), strict=True):
        input_gates = functional.linear(x, layer.weight_ih, layer.bias_ih)
        parts = advance(
            cell, input_gates, layer.weight_hh, layer.bias_hh, layer_states.chunk(CELL_SIZES[cell].parts, 1)
        )
        x = parts[0]
        next_states += parts
    return x, next_states


def layer_weights(module: nn.Module, layers: int) -> list[RecurrentWeights]:
    """The module has its parameters under the names that torch.nn.LSTM and GRU give them."""
    names = RecurrentWeights._fields
    return [RecurrentWeights(*(getattr(module, f"{name}_l{layer}") for name in names)) for layer in range(layers)]


class Rnn(nn.Module):
    def __init__(self, shape: RnnShape) -> None:
        super().__init__()
        self.shape, self.state_size = shape, shape.state_size
        for name, size in shape.parameter_shapes.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(size)))

    def forward(self, x: Tensor, states: Tensor, starts: Tensor, dropout: float | None = None) -> Tensor:
        return run_layers(self.shape.cell, layer_weights(self, self.shape.layers), x, states, starts, dropout)

    def step(self, x: Tensor, states: Tensor) -> tuple[Tensor, list[Tensor]]:
        return step_layers(self.shape.cell, layer_weights(self, self.shape.layers), x, states)
