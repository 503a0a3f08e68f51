"""The shape of a network, and its first weights, for every back end."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from triga.kernels import draws
from triga.kernels.interfaces import State

Activation = Literal["relu", "tanh"]

# The copies of a trained network that a state holds, each as "<copy>.<layer>.weight" and ".bias".
ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT = "online", "target", "adam.first", "adam.second"
COPIES = (ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT)
UPDATES = "updates"


@dataclass(frozen=True)
class Mlp:
    """Dense layers, with the activation after all but the last."""

    widths: tuple[int, ...]  # input, hidden..., output
    activation: Activation = "relu"

    @property
    def layers(self) -> list[tuple[int, int]]:
        """(inputs, outputs) of each layer."""
        return list(pairwise(self.widths))

    @property
    def multiply_adds(self) -> int:
        """For one input's forward pass."""
        return sum(inputs * outputs for inputs, outputs in self.layers)

    def initial_weights(self, seed: int) -> State:
        """Uniform within 1/sqrt(inputs), the distribution of torch.nn.Linear."""
        weights: State = {}
        for layer, (inputs, outputs) in enumerate(self.layers):
            uniform = draws.uniforms(seed, draws.Stream.WEIGHTS, layer, outputs * (inputs + 1))
            values = ((2 * uniform - 1) / math.sqrt(inputs)).astype(np.float32)
            weights[f"{layer}.weight"] = values[outputs:].reshape(outputs, inputs)
            weights[f"{layer}.bias"] = values[:outputs]
        return weights


def with_prefix(prefix: str, arrays: State) -> State:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, state: State) -> State:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in state.items() if name.startswith(start)}
