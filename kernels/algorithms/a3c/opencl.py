"""A3C's server for images on the OpenCL back end. Its server for vector observations is NetworkService."""

import numpy as np
from numpy.typing import NDArray

from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.interfaces import Floats, Minibatch
from triga.kernels.opencl.encoder import EncoderWeights
from triga.kernels.opencl.image_agents import ActorCriticImageAgent
from triga.kernels.opencl.runtime import Runtime


class A3cImageAgent(ActorCriticImageAgent):
    """An A3cServer for images. A snapshot holds the convolutional network as well as the heads."""

    def __init__(self, config: A3cConfig, runtime: Runtime) -> None:
        super().__init__(config, runtime)
        self._snapshots: dict[int, EncoderWeights] = {}

    def save_snapshot(self, snapshot: int) -> None:
        if snapshot not in self._snapshots:
            self._snapshots[snapshot] = self._cnn.new_weights()
        self._cnn.copy_online(self._snapshots[snapshot])
        self._heads.save_snapshot(snapshot)

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        features = np.empty((len(observations), self.config.inputs), np.float32)
        for snapshot in set(snapshots.tolist()):
            selected = snapshots == snapshot
            features[selected] = self._cnn.forward(observations[selected], self._snapshots[snapshot])
        return self._heads.forward_with_snapshots(snapshots, features)

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        weights = self._snapshots[snapshot]
        features = self._extract_features(batch.observations, weights)
        self._backward(batch._replace(observations=features), weights, progress, snapshot)
        self._optimiser_step(progress)
