"""A3C's device: A2C's loss, taken at a snapshot of the weights, and applied to the shared ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from triga.kernels.algorithms.a2c import agent
from triga.kernels.algorithms.common.configs import A2cConfig
from triga.kernels.interfaces import Floats, Minibatch


class A3cAgent(agent.A2cAgent):
    def __init__(self, config: A2cConfig, device: str) -> None:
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
        appraisals = np.empty((len(observations), self.config.forward_output_size), np.float32)
        for snapshot in set(snapshots.tolist()):
            with self._using(snapshot):
                appraisals[snapshots == snapshot] = self.forward_pass(observations[snapshots == snapshot])
        return appraisals

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        with self._using(snapshot):
            gradients = self.gradients(0, batch, progress)
        self.apply(0, gradients, progress)

    @contextmanager
    def _using(self, snapshot: int) -> Iterator[None]:
        self._point_at(self._snapshots[snapshot])
        try:
            yield
        finally:
            self._point_at(self._shared)

    def _point_at(self, values: list[Tensor]) -> None:
        for weight, value in zip(self._weights, values, strict=True):
            weight.data = value
