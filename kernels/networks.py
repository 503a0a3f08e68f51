"""The shape of a network, its first weights, and the names in a state, for every back end."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from triga.kernels import random_numbers
from triga.kernels.interfaces import Floats, StateDict

Activation = Literal["relu", "tanh"]

# A state holds copies of each parameter, such as "online.actor.0.weight", and each optimiser's count of steps.
ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT = "online", "target", "first_moment", "second_moment"
COPIES = (ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT)
STEPS = "steps"


@dataclass(frozen=True)
class MlpShape:
    """Dense layers, with the activation after all but the last."""

    widths: tuple[int, ...]  # input, hidden..., output
    activation: Activation = "relu"
    output_gain: float | None = None  # asks for orthogonal weights

    @property
    def layers(self) -> list[tuple[int, int]]:
        """(inputs, outputs) of each layer."""
        return list(pairwise(self.widths))

    @property
    def multiply_adds(self) -> int:
        """For one input's forward pass."""
        return sum(inputs * outputs for inputs, outputs in self.layers)

    @property
    def backward_multiply_adds(self) -> int:
        """Back to the first layer's outputs."""
        return self.multiply_adds - math.prod(self.layers[0])

    @property
    def training_multiply_adds(self) -> int:
        """Forward, backward, and the weights' gradient."""
        return 2 * self.multiply_adds + self.backward_multiply_adds

    def initial_weights(self, seed: int, number: int) -> StateDict:
        """`number` tells the networks of one agent apart."""
        weights: StateDict = {}
        for layer, (inputs, outputs) in enumerate(self.layers):
            gain = self.output_gain and (self.output_gain if layer == len(self.layers) - 1 else math.sqrt(2))
            weights |= _first_layer(seed, number, layer, (outputs, inputs), gain)
        return weights


class ImageShape(NamedTuple):
    """An observation as planes of bytes."""

    planes: int
    height: int
    width: int
    new_planes: int  # the planes that the last observation did not have


class ConvShape(NamedTuple):
    """With no padding. A dense layer is one whose window is its whole input."""

    channels: int
    size: tuple[int, int]  # of its input: height, width
    filters: int
    window: tuple[int, int]
    stride: int

    @property
    def grid(self) -> tuple[int, int]:
        """The size of its output."""
        height, width = (
            (size - window) // self.stride + 1 for size, window in zip(self.size, self.window, strict=True)
        )
        return height, width

    @property
    def positions(self) -> int:
        return math.prod(self.grid)

    @property
    def depth(self) -> int:
        """The inputs of one output."""
        return self.channels * math.prod(self.window)


CnnName = Literal["nature", "small"]
# Each convolution's filters, window and stride, and the dense layer's width.
CNNS: dict[CnnName, tuple[tuple[tuple[int, int, int], ...], int]] = {
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al., 2015
    "small": (((16, 8, 4), (32, 4, 2)), 256),  # Mnih et al., 2016
}


def smallest_side(name: CnnName) -> int:
    side = 1
    for _, window, stride in reversed(CNNS[name][0]):
        side = (side - 1) * stride + window
    return side


@dataclass(frozen=True)
class CnnShape:
    """Convolutions and then one dense layer, each with ReLU, on a picture divided by 255."""

    name: CnnName
    image: ImageShape
    orthogonal: bool = False

    @property
    def width(self) -> int:
        return CNNS[self.name][1]

    @property
    def layers(self) -> list[ConvShape]:
        channels, size, layers = self.image.planes, (self.image.height, self.image.width), []
        for filters, window, stride in CNNS[self.name][0]:
            layers.append(ConvShape(channels, size, filters, (window, window), stride))
            channels, size = filters, layers[-1].grid
        return [*layers, ConvShape(channels, size, self.width, size, 1)]

    @property
    def parameters(self) -> int:
        return sum((layer.depth + 1) * layer.filters for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        return sum(layer.positions * layer.depth * layer.filters for layer in self.layers)

    @property
    def training_multiply_adds(self) -> int:
        first = self.layers[0]
        return 3 * self.multiply_adds - first.positions * first.depth * first.filters

    @property
    def units(self) -> int:
        """Its inputs and every layer's outputs."""
        return math.prod(self.image[:3]) + sum(layer.positions * layer.filters for layer in self.layers)

    def initial_weights(self, seed: int, number: int) -> StateDict:
        weights: StateDict = {}
        *convolutions, dense = self.layers
        shapes = [(each.filters, each.channels, *each.window) for each in convolutions]
        for layer, shape in enumerate([*shapes, (dense.filters, dense.depth)]):
            weights |= _first_layer(seed, number, layer, shape, math.sqrt(2) if self.orthogonal else None)
        return weights


def _first_layer(seed: int, number: int, layer: int, shape: tuple[int, ...], gain: float | None) -> StateDict:
    source, outputs, inputs = (
        (seed, random_numbers.Stream.WEIGHTS, 100 * number + layer),
        shape[0],
        math.prod(shape[1:]),
    )
    if gain is None:  # the distribution of torch.nn.Linear and Conv2d
        values = (2 * random_numbers.uniforms(*source, outputs, inputs + 1) - 1) / np.float32(math.sqrt(inputs))
        weight, bias = values[:, 1:].copy(), values[:, 0].copy()
    else:
        weight, bias = (
            _orthogonal(random_numbers.normals(*source, outputs, inputs), gain),
            np.zeros(outputs, np.float32),
        )
    return {f"{layer}.weight": weight.reshape(shape), f"{layer}.bias": bias}


def _orthogonal(normals: Floats, gain: float) -> Floats:
    """Saxe et al. (2014). The signs make it uniform over such matrices."""
    wide = normals.shape[0] < normals.shape[1]
    q, r = np.linalg.qr((normals.T if wide else normals).astype(np.float64))
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q.T if wide else q, np.float32)


def with_prefix(prefix: str, arrays: StateDict) -> StateDict:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, state: StateDict) -> StateDict:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in state.items() if name.startswith(start)}
