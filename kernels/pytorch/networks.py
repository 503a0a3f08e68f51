"""Builds torch networks from their shapes, and converts tensors to and from the shared state format."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from triga.kernels.config import AgentConfig, Precision
from triga.kernels.encoders import CombinedShape, branches
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import LAYER_NORM_EPSILON, CnnShape, MlpShape
from triga.kernels.pytorch.batch_renorm import BatchRenorm


def _autocast(precision: Precision, x: Tensor) -> AbstractContextManager[Any]:
    """Weights, losses and optimisers stay in float32. Autocast's cache is off, because a graph cannot use it."""
    if precision == "bfloat16":
        return torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()


class Mlp(nn.Sequential):
    """A hidden layer is linear, and then has any dropout, any LayerNorm and the activation, in SBX's order.

    Any batch renormalisation comes before each linear layer.
    """

    def __init__(self, shape: MlpShape, precision: Precision = "float32") -> None:
        super().__init__(*(nn.Linear(inputs, outputs) for inputs, outputs in shape.layers))
        self.activation = getattr(nn.functional, shape.activation)
        self.has_layer_norm = shape.layer_norm
        self.precision = precision
        if shape.layer_norm:
            for number, width in enumerate(shape.widths[1:-1]):
                self[number].norm = nn.LayerNorm(width, LAYER_NORM_EPSILON)
        self.has_batch_renorm = bool(shape.batch_renorm)
        if shape.batch_renorm:
            for layer, width in zip(self, shape.widths, strict=False):
                layer.renorm = BatchRenorm(width, shape.batch_renorm.eps)

    def forward(self, x: Tensor, dropout: float | None = None) -> Tensor:
        return self.with_latent(x, dropout)[0]

    def with_latent(self, x: Tensor, dropout: float | None = None) -> tuple[Tensor, Tensor]:
        """Returns the network's outputs and those of its last hidden layer.

        The rate `dropout` is a tensor while the compiler traces this, so that one kernel serves every rate.
        """
        *hidden, last = self
        with _autocast(self.precision, x):
            for layer in hidden:
                x = layer(layer.get_submodule("renorm")(x) if self.has_batch_renorm else x)
                if dropout is not None:
                    x = x * (torch.rand_like(x, dtype=torch.float32) >= dropout) / (1 - dropout)
                if self.has_layer_norm:
                    x = layer.get_submodule("norm")(x)
                x = self.activation(x)
        x = x.float()  # The last layer is always float32, since values differ by less than bfloat16 can resolve.
        if self.has_batch_renorm:
            x = last.get_submodule("renorm")(x)
        return last(x), x


class Cnn(nn.Sequential):
    def __init__(self, shape: CnnShape, precision: Precision = "float32", first_byte: int = 0) -> None:
        *convolutions, dense = shape.layers
        super().__init__(
            *(nn.Conv2d(layer.channels, layer.filters, layer.window, layer.stride) for layer in convolutions),
            nn.Linear(dense.depth, dense.filters),
        )
        self.image_shape = shape.image[:3]
        self.pixels = slice(first_byte, first_byte + shape.image.size)
        self.precision = precision

    def forward(self, observations: Tensor) -> Tensor:
        *convolutions, dense = self
        images = observations.view(torch.uint8)[:, self.pixels].unflatten(1, self.image_shape)
        x = images.to(torch.float32, memory_format=torch.channels_last).div_(255)
        with _autocast(self.precision, x):
            for layer in convolutions:
                x = layer(x).relu_()
            features: Tensor = dense(x.flatten(1)).relu_()
        return features.float()


class CombinedEncoder(nn.Module):
    """Joins the vector parts of a Dict or Tuple and the features of each of its images."""

    def __init__(self, shape: CombinedShape, precision: Precision = "float32") -> None:
        super().__init__()
        self.vector_size = shape.vector_size
        for branch in branches(shape):
            self.add_module(branch.prefix.removesuffix("."), Cnn(branch.cnn, precision, branch.pixels.start))

    def forward(self, observations: Tensor) -> Tensor:
        return torch.cat([observations[:, : self.vector_size], *(cnn(observations) for cnn in self.children())], 1)


class Columns(nn.Module):
    """Takes one network's features out of an observation that has those of several."""

    def __init__(self, first: int, count: int) -> None:
        super().__init__()
        self.first, self.count = first, count

    def forward(self, observations: Tensor) -> Tensor:
        return observations[:, self.first : self.first + self.count]


class Features(nn.Module):
    """Drops an observation's action mask, and applies the feature extractor if there is one."""

    def __init__(self, config: AgentConfig) -> None:
        super().__init__()
        self.size = config.features
        self.extractor = config.extractor.build() if config.extractor else nn.Identity()

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.extractor(observations[:, : self.size])
        return features


def select_actor_columns(config: AgentConfig, features: Tensor) -> Tensor:
    """Leaves out the features that only the critics see."""
    parts = [features[:, first:end] for first, end in config.actor_columns] or [features]
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def to_arrays(tensors: Mapping[str, Tensor]) -> StateDict:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def to_tensors(arrays: StateDict) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
