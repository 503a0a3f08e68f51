"""Networks from their shapes, and tensors to and from the shared state format."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from triga.kernels import networks
from triga.kernels.config import AgentConfig, Precision
from triga.kernels.interfaces import StateDict

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


def _computing_in(precision: Precision, x: Tensor) -> AbstractContextManager[Any]:
    """Weights, losses and optimisers stay in float32. A graph cannot use autocast's cache."""
    return (
        torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False) if precision == "bfloat16" else nullcontext()
    )


class Mlp(nn.Sequential):
    def __init__(self, shape: networks.MlpShape, precision: Precision = "float32") -> None:
        super().__init__(*(nn.Linear(inputs, outputs) for inputs, outputs in shape.layers))
        self.activation = _ACTIVATIONS[shape.activation]
        self.precision = precision

    def forward(self, x: Tensor) -> Tensor:
        return self.with_latent(x)[0]

    def with_latent(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the last hidden layer's."""
        *hidden, last = self
        with _computing_in(self.precision, x):
            for layer in hidden:
                x = self.activation(layer(x))
        x = x.float()
        return last(x), x  # in float32: values differ by less than bfloat16 can tell


class Cnn(nn.Sequential):
    def __init__(self, shape: networks.CnnShape, precision: Precision = "float32") -> None:
        *convolutions, dense = shape.layers
        super().__init__(
            *(nn.Conv2d(each.channels, each.filters, each.window, each.stride) for each in convolutions),
            nn.Linear(dense.depth, dense.filters),
        )
        self.picture = shape.image[:3]
        self.precision = precision

    def forward(self, observations: Tensor) -> Tensor:
        *convolutions, dense = self
        pictures = observations.view(torch.uint8)[:, : math.prod(self.picture)].unflatten(1, self.picture)
        x = pictures.to(torch.float32, memory_format=torch.channels_last).div_(255)
        with _computing_in(self.precision, x):
            for layer in convolutions:
                x = layer(x).relu_()
            features: Tensor = dense(x.flatten(1)).relu_()
        return features.float()


class Features(nn.Module):
    """An observation without its mask, through the extractor if there is one."""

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
