"""What both versions of DQN are built from."""

from dataclasses import dataclass

import numpy as np

from triga.kernels import networks
from triga.kernels.interfaces import State
from triga.kernels.replay import Ring


@dataclass(frozen=True)
class DqnConfig:
    network: networks.Mlp
    batch_size: int
    capacity: int
    seed: int
    tau: float = 1.0
    max_grad_norm: float = 10.0
    double_q: bool = False

    @property
    def update_flops(self) -> int:
        """Forward passes, then both gradients. The first layer needs no input gradient."""
        inputs, outputs = self.network.layers[0]
        passes = 5 if self.double_q else 4
        return 2 * self.batch_size * (passes * self.network.multiply_adds - inputs * outputs)

    @property
    def working_bytes(self) -> int:
        """About what five copies of the network and three of a batch's activations take."""
        return 4 * (5 * self.network.multiply_adds + 3 * self.batch_size * sum(self.network.widths))

    def ring(self) -> Ring:
        return Ring(self.capacity, observation_size=self.network.widths[0], action_size=1)

    def initial_state(self) -> State:
        weights = self.network.initial_weights(self.seed)
        zeros = {name: np.zeros_like(array) for name, array in weights.items()}
        state: State = {networks.UPDATES: np.array(0, np.int64)}
        for copy, arrays in zip(networks.COPIES, (weights, weights, zeros, zeros), strict=True):
            state |= networks.with_prefix(copy, arrays)
        return state
