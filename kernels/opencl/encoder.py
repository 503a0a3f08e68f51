"""All the convolutional networks of an observation on an OpenCL device, which work as one network."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from triga.kernels import networks
from triga.kernels.encoders import EncoderShape, ImageBranch, branches
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.opencl.cnn import CnnKernels, CnnWeights
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.optimisers import OptimiserConfig

EncoderWeights: TypeAlias = list[CnnWeights]  # of each image's network


class EncoderKernels:
    def __init__(self, shape: EncoderShape, runtime: Runtime, max_samples: int) -> None:
        self._shape, self._branches = shape, branches(shape)
        self._cnns = [CnnKernels(branch.cnn, runtime, max_samples) for branch in self._branches]
        self.gradient = [cnn.gradient for cnn in self._cnns]
        self.copies = {copy: [cnn.copies[copy] for cnn in self._cnns] for copy in networks.COPIES}

    def new_weights(self) -> EncoderWeights:
        return [cnn.new_weights() for cnn in self._cnns]

    def forward(self, observations: Floats, weights: EncoderWeights) -> Floats:
        """Returns the vector parts and the images' features, and keeps the activations for `backward`."""
        features = np.empty((len(observations), self._shape.width), np.float32)
        features[:, : self._shape.vector_size] = observations[:, : self._shape.vector_size]
        for branch, cnn, own in self._with(weights):
            features[:, branch.features] = cnn.forward(observations.view(np.uint8)[:, branch.pixels], own)
        return features

    def backward(self, features: Floats, feature_gradients: Floats, weights: EncoderWeights) -> None:
        """Fills `gradient` for the latest forward pass, which gave these features."""
        for branch, cnn, own in self._with(weights):
            cnn.backward(feature_gradients[:, branch.features] * (features[:, branch.features] > 0), own)

    def squared_gradient_norm(self) -> float:
        return sum(cnn.squared_gradient_norm() for cnn in self._cnns)

    def optimiser_step(self, optimiser: OptimiserConfig, scale: float, rate: float, step: int) -> None:
        for cnn in self._cnns:
            cnn.optimiser_step(optimiser, scale, rate, step)

    def update_target(self, tau: float) -> None:
        for cnn in self._cnns:
            cnn.update_target(tau)

    def copy_online(self, destination: EncoderWeights) -> None:
        for _, cnn, own in self._with(destination):
            cnn.copy_online(own)

    def read(self, weights: EncoderWeights) -> StateDict:
        state: StateDict = {}
        for branch, cnn, own in self._with(weights):
            state |= branch.with_prefix(cnn.read(own))
        return state

    def write(self, weights: EncoderWeights, state: Mapping[str, Any]) -> None:
        for branch, cnn, own in self._with(weights):
            cnn.write(own, branch.under_prefix(dict(state)))

    def _with(self, weights: EncoderWeights) -> Iterator[tuple[ImageBranch, CnnKernels, CnnWeights]]:
        return zip(self._branches, self._cnns, weights, strict=True)
