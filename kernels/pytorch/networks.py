"""Builds torch networks from their shapes, and converts tensors to and from the shared state format."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from triga.kernels.config import AgentConfig, Precision
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import CnnShape, MlpShape

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


def _autocast(precision: Precision, x: Tensor) -> AbstractContextManager[Any]:
    """Weights, losses and optimisers stay in float32. Autocast's cache is off, because a graph cannot use it."""
    if precision == "bfloat16":
        return torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()


class Mlp(nn.Sequential):
    def __init__(self, shape: MlpShape, precision: Precision = "float32") -> None:
        super().__init__(*(nn.Linear(inputs, outputs) for inputs, outputs in shape.layers))
        self.activation = _ACTIVATIONS[shape.activation]
        self.precision = precision

    def forward(self, x: Tensor) -> Tensor:
        return self.with_latent(x)[0]

    def with_latent(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the network's outputs and those of its last hidden layer."""
        *hidden, last = self
        with _autocast(self.precision, x):
            for layer in hidden:
                x = self.activation(layer(x))
        x = x.float()  # The last layer is always float32, since values differ by less than bfloat16 can resolve.
        return last(x), x


class Cnn(nn.Sequential):
    def __init__(self, shape: CnnShape, precision: Precision = "float32") -> None:
        *convolutions, dense = shape.layers
        super().__init__(
            *(nn.Conv2d(layer.channels, layer.filters, layer.window, layer.stride) for layer in convolutions),
            nn.Linear(dense.depth, dense.filters),
        )
        self.image_shape = shape.image[:3]
        self.precision = precision

    def forward(self, observations: Tensor) -> Tensor:
        *convolutions, dense = self
        images = observations.view(torch.uint8)[:, : math.prod(self.image_shape)].unflatten(1, self.image_shape)
        x = images.to(torch.float32, memory_format=torch.channels_last).div_(255)
        with _autocast(self.precision, x):
            for layer in convolutions:
                x = layer(x).relu_()
            features: Tensor = dense(x.flatten(1)).relu_()
        return features.float()


class Features(nn.Module):
    """Drops an observation's action mask, and applies the feature extractor if there is one."""

    def __init__(self, config: AgentConfig) -> None:
        super().__init__()
        self.size = config.features
        self.extractor = config.extractor.build() if config.extractor else nn.Identity()

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.extractor(observations[:, : self.size])
        return features


def to_arrays(tensors: Mapping[str, Tensor]) -> StateDict:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def to_tensors(arrays: StateDict) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
