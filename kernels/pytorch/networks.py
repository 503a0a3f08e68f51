"""Networks from their shapes, and tensors to and from the shared state format."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from triga.kernels import networks
from triga.kernels.config import Config
from triga.kernels.interfaces import State

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


class Mlp(nn.Sequential):
    def __init__(self, shape: networks.Mlp) -> None:
        super().__init__(*(nn.Linear(inputs, outputs) for inputs, outputs in shape.layers))
        self.activation = _ACTIVATIONS[shape.activation]

    def forward(self, x: Tensor) -> Tensor:
        return self.with_latent(x)[0]

    def with_latent(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the last hidden layer's."""
        *hidden, last = self
        for layer in hidden:
            x = self.activation(layer(x))
        return last(x), x


class Features(nn.Module):
    """An observation without its mask, through the extractor if there is one."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.size = config.features
        self.extractor = config.extractor.build() if config.extractor else nn.Identity()

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.extractor(observations[:, : self.size])
        return features


def to_arrays(tensors: Mapping[str, Tensor]) -> State:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def to_tensors(arrays: State) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
