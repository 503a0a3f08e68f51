"""A3C's server in torch. It takes A2C's loss at a snapshot of the weights, and updates the shared weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from triga.kernels.algorithms.a2c.agent import A2cAgent
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.interfaces import Floats, Minibatch


class A3cAgent(A2cAgent):
    def __init__(self, config: A3cConfig, device: str) -> None:
        super().__init__(config, device)
        self._weights = list(self.parameters[0].values())
        self._shared = [weight.data for weight in self._weights]
        self._snapshots: dict[int, list[Tensor]] = {}

    def graph_obstacle(self) -> str | None:
        return "A3C's batches differ in size and in weights"

    def save_snapshot(self, snapshot: int) -> None:
        if snapshot in self._snapshots:
            torch._foreach_copy_(self._snapshots[snapshot], self._shared)
        else:
            self._snapshots[snapshot] = [weight.clone() for weight in self._shared]

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        outputs = np.empty((len(observations), self.config.forward_output_size), np.float32)
        for snapshot in set(snapshots.tolist()):
            selected = snapshots == snapshot
            with self._using_snapshot(snapshot):
                outputs[selected] = self.forward_pass(observations[selected])
        return outputs

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        with self._using_snapshot(snapshot):
            gradients = self.gradients(0, batch, progress)
        self.apply(0, gradients, progress)

    @contextmanager
    def _using_snapshot(self, snapshot: int) -> Iterator[None]:
        self._swap_weights(self._snapshots[snapshot])
        try:
            yield
        finally:
            self._swap_weights(self._shared)

    def _swap_weights(self, values: list[Tensor]) -> None:
        for weight, value in zip(self._weights, values, strict=True):
            weight.data = value
