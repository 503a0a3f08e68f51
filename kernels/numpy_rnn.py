"""One step of recurrent layers in NumPy, so that playing a recurrent policy loads no back end."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.kernels.activations import NUMPY_ACTIVATIONS
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import CELL_SIZES, RnnShape

_sigmoid = NUMPY_ACTIVATIONS["sigmoid"]


def _lstm(input_gates: Any, hidden_gates: Any, state: Sequence[Any]) -> list[Any]:
    keep_input, keep_cell, candidate, output = input_gates + hidden_gates
    cell = _sigmoid(keep_cell) * state[1] + _sigmoid(keep_input) * np.tanh(candidate)
    return [_sigmoid(output) * np.tanh(cell), cell]


def _gru(input_gates: Any, hidden_gates: Any, state: Sequence[Any]) -> list[Any]:
    reset, update = _sigmoid(input_gates[:2] + hidden_gates[:2])
    candidate = np.tanh(input_gates[2] + reset * hidden_gates[2])
    return [candidate + update * (state[0] - candidate)]


# These are the cells of pytorch/recurrent.py. The gates are [gate, sample, unit], and the state [part, sample, unit].
_CELLS: dict[str, Callable[[Any, Any, Sequence[Any]], list[Any]]] = {"lstm": _lstm, "gru": _gru}


class NumpyRnn:
    def __init__(self, shape: RnnShape, weights: StateDict) -> None:
        self._shape, self._weights = shape, weights

    def step(self, x: Floats, states: Floats) -> tuple[Floats, Floats]:
        """Advances each sample by one step. Returns the last layer's hidden state, and the next states."""
        shape = self._shape
        by_layer = states.reshape(len(x), shape.layers, CELL_SIZES[shape.cell].parts, shape.width).transpose(1, 2, 0, 3)
        next_states: list[Floats] = []
        for layer, state in enumerate(map(list, by_layer)):
            parts = _CELLS[shape.cell](self._gates(f"ih_l{layer}", x), self._gates(f"hh_l{layer}", state[0]), state)
            x = parts[0]
            next_states += parts
        return x, np.concatenate(next_states, 1)

    def _gates(self, name: str, x: Floats) -> Floats:
        gates: Floats = x.dot(self._weights[f"weight_{name}"].T) + self._weights[f"bias_{name}"]
        return gates.reshape(len(x), -1, self._shape.width).swapaxes(0, 1)
