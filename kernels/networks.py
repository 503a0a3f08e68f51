"""The shape of a network, its first weights, and the names in a state, for every back end."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from triga.kernels import draws
from triga.kernels.interfaces import Floats, State

Activation = Literal["relu", "tanh"]

# A state holds copies of each parameter, such as "online.actor.0.weight", and each optimiser's count of steps.
ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT = "online", "target", "first_moment", "second_moment"
COPIES = (ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT)
STEPS = "steps"


@dataclass(frozen=True)
class Mlp:
    """Dense layers, with the activation after all but the last."""

    widths: tuple[int, ...]  # input, hidden..., output
    activation: Activation = "relu"
    output_gain: float | None = None  # asks for orthogonal weights

    @property
    def layers(self) -> list[tuple[int, int]]:
        """(inputs, outputs) of each layer."""
        return list(pairwise(self.widths))

    @property
    def multiply_adds(self) -> int:
        """For one input's forward pass."""
        return sum(inputs * outputs for inputs, outputs in self.layers)

    @property
    def backward_multiply_adds(self) -> int:
        """Back to the first layer's outputs."""
        return self.multiply_adds - math.prod(self.layers[0])

    @property
    def training_multiply_adds(self) -> int:
        """Forward, backward, and the weights' gradient."""
        return 2 * self.multiply_adds + self.backward_multiply_adds

    def initial_weights(self, seed: int, number: int) -> State:
        """`number` tells the networks of one agent apart."""
        weights: State = {}
        for layer, (inputs, outputs) in enumerate(self.layers):
            source = (seed, draws.Stream.WEIGHTS, 100 * number + layer)
            if self.output_gain is None:  # the distribution of torch.nn.Linear
                values = (2 * draws.uniforms(*source, outputs, inputs + 1) - 1) / np.float32(math.sqrt(inputs))
                weight, bias = values[:, 1:].copy(), values[:, 0].copy()
            else:
                gain = self.output_gain if layer == len(self.layers) - 1 else math.sqrt(2)
                weight, bias = _orthogonal(draws.normals(*source, outputs, inputs), gain), np.zeros(outputs, np.float32)
            weights |= {f"{layer}.weight": weight, f"{layer}.bias": bias}
        return weights


def _orthogonal(normals: Floats, gain: float) -> Floats:
    """Saxe et al. (2014). The signs make it uniform over such matrices."""
    wide = normals.shape[0] < normals.shape[1]
    q, r = np.linalg.qr((normals.T if wide else normals).astype(np.float64))
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q.T if wide else q, np.float32)


def with_prefix(prefix: str, arrays: State) -> State:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, state: State) -> State:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in state.items() if name.startswith(start)}
