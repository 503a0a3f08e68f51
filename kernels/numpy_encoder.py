"""The convolutional networks' forward pass in NumPy, so that playing a policy loads no back end."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from triga.kernels.encoders import EncoderShape, ImageBranch, branches
from triga.kernels.interfaces import Floats, StateDict


class NumpyEncoder:
    def __init__(self, shape: EncoderShape, weights: StateDict) -> None:
        self._vector_size = shape.vector_size
        self._cnns = [_NumpyCnn(branch, branch.under_prefix(weights)) for branch in branches(shape)]

    def features(self, observation: Floats) -> Floats:
        return np.concatenate([observation[: self._vector_size], *(cnn.features(observation) for cnn in self._cnns)])


class _NumpyCnn:
    def __init__(self, branch: ImageBranch, weights: StateDict) -> None:
        self._pixels, self._shape = branch.pixels, branch.cnn.image[:3]
        self._layers = [
            (layer, weights[f"{i}.weight"].reshape(layer.filters, -1), weights[f"{i}.bias"][:, None])
            for i, layer in enumerate(branch.cnn.layers)
        ]

    def features(self, observation: Floats) -> Floats:
        x: Any = observation.view(np.uint8)[self._pixels].reshape(self._shape) / np.float32(255)
        for layer, weight, bias in self._layers:
            windows = sliding_window_view(x, layer.window, (1, 2))[:, :: layer.stride, :: layer.stride]
            x = weight @ windows.transpose(0, 3, 4, 1, 2).reshape(layer.depth, -1) + bias
            x = np.maximum(x, 0).reshape(-1, *layer.grid)
        return np.ravel(x)
