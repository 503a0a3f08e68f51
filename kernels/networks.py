"""The shapes and initial weights of networks, and the names of their arrays, for every back end."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from triga.kernels import random_numbers
from triga.kernels.activations import Activation
from triga.kernels.interfaces import Floats, StateDict

LAYER_NORM_EPSILON = 1e-6  # as in Flax, which SBX uses

# A state dict holds copies of each parameter, such as "online.actor.0.weight", and each optimiser's count of steps.
ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT = "online", "target", "first_moment", "second_moment"
COPIES = (ONLINE, TARGET, FIRST_MOMENT, SECOND_MOMENT)
STEPS = "steps"


class BatchRenormShape(NamedTuple):
    """Batch renormalisation of each layer's inputs. The arrays of layer 0 are 0.renorm.weight and so on."""

    eps: float = 0.001

    def initial_arrays(self, width: int) -> StateDict:
        ones = {name: np.ones(width, np.float32) for name in ("weight", "running_var")}
        zeros = {name: np.zeros(width, np.float32) for name in ("bias", "running_mean")}
        return ones | zeros | {"steps": np.zeros((), np.int64)}

    def acting_terms(self, arrays: StateDict) -> tuple[Floats, Floats, Floats]:
        """Returns the mean, gain and bias of a layer that acts, whose output is (x - mean) * gain + bias."""
        gain = np.asarray(arrays["weight"] / np.sqrt(arrays["running_var"] + self.eps), np.float32)
        return arrays["running_mean"], gain, arrays["bias"]


def is_buffer(name: str) -> bool:
    """Tells whether an array of a built-in network is a statistic, which no optimiser trains."""
    return name.endswith((".renorm.running_mean", ".renorm.running_var", ".renorm.steps"))


@dataclass(frozen=True)
class MlpShape:
    """Dense layers, with the activation after all but the last."""

    widths: tuple[int, ...]  # input, hidden..., output
    activation: Activation = "relu"
    output_gain: float | None = None  # if set, the weights start orthogonal, and the last layer has this gain
    layer_norm: bool = False  # before each activation; the arrays of layer 0 are 0.norm.weight and 0.norm.bias
    batch_renorm: BatchRenormShape | None = None

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The numbers of inputs and outputs of each layer."""
        return list(pairwise(self.widths))

    @property
    def multiply_adds(self) -> int:
        """The cost of one sample's forward pass."""
        return sum(inputs * outputs for inputs, outputs in self.layers)

    @property
    def backward_multiply_adds(self) -> int:
        """The cost of one sample's backward pass, which ends at the first layer's outputs."""
        return self.multiply_adds - math.prod(self.layers[0])

    @property
    def training_multiply_adds(self) -> int:
        """The cost of one sample's forward pass, backward pass and weight gradient."""
        return 2 * self.multiply_adds + self.backward_multiply_adds

    def initial_weights(self, seed: int, number: int) -> StateDict:
        """`number` gives each network of an agent its own random numbers."""
        weights: StateDict = {}
        for layer, (inputs, outputs) in enumerate(self.layers):
            gain = math.sqrt(2) if self.output_gain and layer < len(self.layers) - 1 else self.output_gain
            weights |= with_prefix(str(layer), _initialise_layer(seed, number, layer, (outputs, inputs), gain))
            if self.layer_norm and layer < len(self.layers) - 1:
                norm = {"weight": np.ones(outputs, np.float32), "bias": np.zeros(outputs, np.float32)}
                weights |= with_prefix(f"{layer}.norm", norm)
            if self.batch_renorm:
                weights |= with_prefix(f"{layer}.renorm", self.batch_renorm.initial_arrays(inputs))
        return weights


CellName = Literal["lstm", "gru"]


class CellSize(NamedTuple):
    gates: int
    parts: int  # of the state: the hidden state, and then an LSTM's cell state


CELL_SIZES: dict[str, CellSize] = {"lstm": CellSize(4, 2), "gru": CellSize(3, 1)}


@dataclass(frozen=True)
class RnnShape:
    """Recurrent layers, whose arrays have the names and layouts of torch.nn.LSTM's or GRU's."""

    cell: CellName
    inputs: int
    width: int
    layers: int

    @property
    def state_size(self) -> int:
        """A state is [layer][part][unit], flattened."""
        return self.layers * CELL_SIZES[self.cell].parts * self.width

    @property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        rows, shapes = CELL_SIZES[self.cell].gates * self.width, dict[str, tuple[int, ...]]()
        for layer in range(self.layers):
            shapes[f"weight_ih_l{layer}"] = (rows, self.width if layer else self.inputs)
            shapes[f"weight_hh_l{layer}"] = (rows, self.width)
            shapes[f"bias_ih_l{layer}"] = shapes[f"bias_hh_l{layer}"] = (rows,)
        return shapes

    @property
    def multiply_adds(self) -> int:
        """The cost of one step."""
        return sum(math.prod(shape) for shape in self.parameter_shapes.values() if len(shape) == 2)

    @property
    def training_multiply_adds(self) -> int:
        return 3 * self.multiply_adds - math.prod(self.parameter_shapes["weight_ih_l0"])

    def initial_weights(self, seed: int, number: int) -> StateDict:
        """All are uniform within ±1 / √width, as in torch."""
        weights: StateDict = {}
        for index, (name, shape) in enumerate(self.parameter_shapes.items()):
            uniforms = random_numbers.uniforms(seed, random_numbers.Stream.WEIGHTS, 100 * number + index, *shape)
            weights[name] = (2 * uniforms - 1) / np.float32(math.sqrt(self.width))
        return weights


class ImageShape(NamedTuple):
    """The shape of an observation that is planes of bytes."""

    planes: int
    height: int
    width: int
    new_planes: int  # the planes that the previous observation did not have

    @property
    def size(self) -> int:
        return self.planes * self.height * self.width


class ConvShape(NamedTuple):
    """A convolution without padding. A dense layer is a convolution whose window is its whole input."""

    channels: int
    size: tuple[int, int]  # the input's height and width
    filters: int
    window: tuple[int, int]
    stride: int

    @property
    def grid(self) -> tuple[int, int]:
        """The output's height and width."""
        return (self.size[0] - self.window[0]) // self.stride + 1, (self.size[1] - self.window[1]) // self.stride + 1

    @property
    def positions(self) -> int:
        """The number of outputs of each filter."""
        return math.prod(self.grid)

    @property
    def depth(self) -> int:
        """The number of inputs of each output."""
        return self.channels * math.prod(self.window)


CnnName = Literal["nature", "small"]


class _CnnArchitecture(NamedTuple):
    convolutions: tuple[tuple[int, int, int], ...]  # the filters, window and stride of each
    dense_width: int


_CNNS: dict[CnnName, _CnnArchitecture] = {
    "nature": _CnnArchitecture(((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al., 2015
    "small": _CnnArchitecture(((16, 8, 4), (32, 4, 2)), 256),  # Mnih et al., 2016
}


def smallest_side(name: CnnName) -> int:
    """Returns the least height and width of an image that this network can take."""
    side = 1
    for _, window, stride in reversed(_CNNS[name].convolutions):
        side = (side - 1) * stride + window
    return side


@dataclass(frozen=True)
class CnnShape:
    """Convolutions and then one dense layer, each with ReLU, on an image divided by 255."""

    vector_size: ClassVar[int] = 0  # As an encoder, it is for an observation that is one image and nothing else.

    name: CnnName
    image: ImageShape
    orthogonal: bool = False
    output_dim: int | None = None  # the width of the dense layer, if that is not the architecture's own

    @property
    def width(self) -> int:
        return self.output_dim or _CNNS[self.name].dense_width

    @property
    def layers(self) -> list[ConvShape]:
        channels, size = self.image.planes, (self.image.height, self.image.width)
        layers = []
        for filters, window, stride in _CNNS[self.name].convolutions:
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
        """The number of the network's inputs and of every layer's outputs."""
        return self.image.size + sum(layer.positions * layer.filters for layer in self.layers)

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each layer's weight in torch."""
        *convolutions, dense = self.layers
        shapes = [(layer.filters, layer.channels, *layer.window) for layer in convolutions]
        return [*shapes, (dense.filters, dense.depth)]

    def initial_weights(self, seed: int, number: int, first_layer: int = 0) -> StateDict:
        """Networks that share a `number` get their own random numbers by `first_layer`."""
        weights: StateDict = {}
        gain = math.sqrt(2) if self.orthogonal else None
        for layer, shape in enumerate(self.weight_shapes):
            weights |= with_prefix(str(layer), _initialise_layer(seed, number, first_layer + layer, shape, gain))
        return weights


def _initialise_layer(seed: int, number: int, layer: int, shape: tuple[int, ...], gain: float | None) -> StateDict:
    """With a gain, the weights are orthogonal. Without, they are uniform, as in torch.nn.Linear and Conv2d."""
    key = (seed, random_numbers.Stream.WEIGHTS, 100 * number + layer)
    outputs, inputs = shape[0], math.prod(shape[1:])
    if gain is None:
        values = (2 * random_numbers.uniforms(*key, outputs, inputs + 1) - 1) / np.float32(math.sqrt(inputs))
        weight, bias = values[:, 1:].copy(), values[:, 0].copy()
    else:
        weight = _orthogonalise(random_numbers.normals(*key, outputs, inputs), gain)
        bias = np.zeros(outputs, np.float32)
    return {"weight": weight.reshape(shape), "bias": bias}


def _orthogonalise(normals: Floats, gain: float) -> Floats:
    """Follows Saxe et al. (2014). Correcting the signs makes the result uniform over orthogonal matrices."""
    is_wide = normals.shape[0] < normals.shape[1]
    q, r = np.linalg.qr((normals.T if is_wide else normals).astype(np.float64))
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q.T if is_wide else q, np.float32)


def with_prefix(prefix: str, arrays: StateDict) -> StateDict:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, state: StateDict) -> StateDict:
    """Returns the arrays whose names have this prefix, with the prefix removed."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in state.items() if name.startswith(start)}
