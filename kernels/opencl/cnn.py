"""The host's side of convolution.cl: a convolutional network, its gradient and its optimiser."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels import networks
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import CnnShape, ConvShape
from triga.kernels.opencl.runtime import Runtime

_PANEL = 16
_PLAIN, _BIAS_AND_RELU, _WITH_SUMS, _ADD_WITH_SUMS = range(4)
# Each kernel's arguments: a buffer, an int, a float or a ulong.
_KERNELS = {
    "product": "bbbbbb",
    "to_floats": "bbi",
    "add_splits": "bbiiii",
    "gather_windows": "bbbiiiiiii",
    "turn": "bbiii",
    "sum_squares": "bbi",
    "optimise": "bbbbiifffu",
    "follow": "bbif",
}
_TYPES = {"b": None, "i": np.int32, "f": np.float32, "u": np.uint64}
_MOST_FLOATS = 2**26  # in one buffer of a chunk


class _Grain(NamedTuple):
    """How finely the work is cut."""

    chunk: int  # samples that pass at once
    tile_rows: int
    tiles_each: int
    stretch: int  # vectors for a work-item, in a kernel that takes them one by one
    span: int  # vectors of parameters for a work-group
    split_depth: int  # about so many of a weight gradient's terms are summed by one work-item

    @classmethod
    def on(cls, runtime: Runtime) -> "_Grain":
        if runtime.tiling.lanes > 1:
            return cls(256, 4, 1, 1, 1024, 256)
        return cls(48, {4: 3, 8: 6, 16: 8}[runtime.tiling.vector], 16, 2048, 8192, 128)


class _Product(NamedTuple):
    """convolution.cl's struct of the same name."""

    rows: int
    depth: int
    panels: int
    splits: int
    b: tuple[int, int, int]  # its start, and its steps for a panel and along the depth
    c: tuple[int, int, int, int]  # its start, and its steps for a panel, a row and a split
    ending: int


@dataclass(eq=False)
class Weights:
    buffer: cl.Buffer
    turned: cl.Buffer | None = None  # made when a backward pass first needs it
    is_turned: bool = False


@dataclass
class _Stage:
    """A chunk's way through the layers."""

    activations: list[cl.Buffer]  # the picture as floats, and then each layer's outputs
    count: int = 0
    pictures: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))  # kept while it is sent


class CnnKernels:
    def __init__(self, cnn: CnnShape, runtime: Runtime, most_samples: int) -> None:
        self._runtime, self._layers, self._grain = runtime, (layers := cnn.layers), (grain := _Grain.on(runtime))
        self._picture_bytes = math.prod(cnn.image[:3])
        widest = max(self._picture_bytes, *(layer.positions * layer.depth for layer in layers[1:]))
        self._chunk = chunk = max(1, min(grain.chunk, most_samples, _MOST_FLOATS // widest))
        sizes = [(layer.depth + 1) * layer.filters // _PANEL for layer in layers]
        *self._starts, vectors = accumulate(sizes, initial=0)
        self._size = _PANEL * vectors
        self._vectors = self._size // runtime.tiling.vector
        self._groups = math.ceil(self._vectors / grain.span)

        defines = {"THREADS": 1, "TILE_ROWS": grain.tile_rows, "STRETCH": grain.stretch, "SPAN": grain.span}
        self._kernels = {}
        for name, arguments in _KERNELS.items():
            kernel = runtime.build(("threads.cl", "optimise.cl", "convolution.cl"), defines, name, takes_scalars=True)
            kernel.set_scalar_arg_dtypes([_TYPES[kind] for kind in arguments])
            self._kernels[name] = kernel
        self._offsets = [
            [runtime.holding(table) for table in _offsets(layer, chunk, is_first=not number)]
            for number, layer in enumerate(layers)
        ]
        self._shapes: dict[_Product, cl.Buffer] = {}
        self._stages: list[_Stage] = []
        self._used: list[_Stage] = []
        self._pictures = runtime.buffer(chunk * self._picture_bytes + _PANEL)
        self._deltas = [runtime.buffer(4 * chunk * layer.positions * layer.filters) for layer in layers]
        self._windows = runtime.buffer(4 * chunk * widest)
        most_parts = max(size * self._splits(layer, chunk) for size, layer in zip(sizes, layers, strict=True))
        self._parts = runtime.buffer(4 * _PANEL * most_parts)
        self._squares = runtime.buffer(4 * self._groups)
        self.gradient = self.new_weights()
        self.copies = {copy: self.new_weights() for copy in networks.COPIES}

    def new_weights(self) -> Weights:
        return Weights(self._runtime.zeros(4 * self._size))

    def forward(self, observations: Floats, weights: Weights) -> Floats:
        """The features. `backward` goes by the last call's activations."""
        pictures, queue = observations.view(np.uint8)[:, : self._picture_bytes], self._runtime.queue
        features = np.empty((len(pictures), self._layers[-1].filters), np.float32)
        firsts = range(0, len(pictures), self._chunk)
        self._stages += [self._new_stage() for _ in firsts[len(self._stages) :]]
        self._used, copies = self._stages[: len(firsts)], []
        for first, stage in zip(firsts, self._used, strict=True):
            stage.pictures = np.ascontiguousarray(pictures[first : first + self._chunk])
            stage.count, x = len(stage.pictures), stage.activations
            copies.append(cl.enqueue_copy(queue, self._pictures, stage.pictures, is_blocking=False))
            self._each("to_floats", vectors := math.ceil(stage.pictures.size / _PANEL), self._pictures, x[0], vectors)
            for number, layer in enumerate(self._layers):
                places, depths, _, _ = self._offsets[number]
                panels, b = layer.filters // _PANEL, (self._starts[number], layer.depth + 1, 1)
                shape = _Product(
                    stage.count * layer.positions, layer.depth, panels, 1, b, (0, 1, panels, 0), _BIAS_AND_RELU
                )
                self._multiply(shape, x[number], places, depths, weights.buffer, x[number + 1])
            copies.append(cl.enqueue_copy(queue, features[first : first + stage.count], x[-1], is_blocking=False))
        queue.finish()
        return features

    def backward(self, slopes: Floats, weights: Weights) -> None:
        """Fills `gradient`, from the loss's gradient at the last layer's sums, which is before its ReLU."""
        turned = self._turned(weights)
        for place, stage in enumerate(self._used):
            self._runtime.write(self._deltas[-1], slopes[place * self._chunk :][: stage.count])
            for number in reversed(range(len(self._layers))):
                self._weight_gradient(number, stage, adds=place > 0)
                if number:
                    self._input_gradient(number, stage, turned)

    def squares(self) -> float:
        """Of the gradient."""
        self._by_spans("sum_squares", self.gradient.buffer, self._squares, self._vectors)
        return float(self._runtime.read(self._squares, (self._groups,)).sum())

    def take_step(self, uses_rms_prop: bool, scale: float, rate: float, epsilon: float, step: int) -> None:
        held = (self.copies[copy] for copy in (networks.ONLINE, networks.FIRST_MOMENT, networks.SECOND_MOMENT))
        buffers = [each.buffer for each in (*held, self.gradient)]
        self._by_spans("optimise", *buffers, self._vectors, uses_rms_prop, scale, rate, epsilon, step)
        self.copies[networks.ONLINE].is_turned = False

    def update_target(self, tau: float) -> None:
        target, online = self.copies[networks.TARGET], self.copies[networks.ONLINE]
        self._by_spans("follow", target.buffer, online.buffer, self._vectors, tau)

    def copy_online(self, to: Weights) -> None:
        cl.enqueue_copy(self._runtime.queue, to.buffer, self.copies[networks.ONLINE].buffer)
        to.is_turned = False

    def read(self, weights: Weights) -> StateDict:
        """In torch's layout."""
        flat, state = self._runtime.read(weights.buffer, (self._size // _PANEL, _PANEL)), StateDict()
        for number, (layer, start) in enumerate(zip(self._layers, self._starts, strict=True)):
            panels = flat[start:][: (layer.depth + 1) * layer.filters // _PANEL].reshape(-1, layer.depth + 1, _PANEL)
            rows = panels.transpose(0, 2, 1).reshape(layer.filters, -1)
            weight = rows[:, :-1]
            if number:
                weight = weight.reshape(-1, *layer.window, layer.channels).transpose(0, 3, 1, 2)
            shape = (layer.depth,) if layer is self._layers[-1] else (layer.channels, *layer.window)
            state |= {f"{number}.weight": weight.reshape(-1, *shape).copy(), f"{number}.bias": rows[:, -1].copy()}
        return state

    def write(self, weights: Weights, state: Mapping[str, Any]) -> None:
        for number, (layer, start) in enumerate(zip(self._layers, self._starts, strict=True)):
            weight = np.asarray(state[f"{number}.weight"]).reshape(-1, layer.channels, *layer.window)
            weight = weight.transpose(0, 2, 3, 1) if number else weight  # only the picture lies in planes
            rows = np.column_stack((weight.reshape(layer.filters, -1), state[f"{number}.bias"]))
            panels = rows.reshape(-1, _PANEL, layer.depth + 1).transpose(0, 2, 1)
            self._runtime.write(weights.buffer, panels, 4 * _PANEL * start)
        weights.is_turned = False

    def _weight_gradient(self, number: int, stage: _Stage, adds: bool) -> None:
        layer, start, (places, depths, _, _) = self._layers[number], self._starts[number], self._offsets[number]
        panels, splits = layer.filters // _PANEL, self._splits(layer, stage.count)
        size, is_direct = panels * (layer.depth + 1), splits == 1
        c = (start if is_direct else 0, layer.depth + 1, 1, size)
        ending = _ADD_WITH_SUMS if is_direct and adds else _WITH_SUMS
        shape = _Product(layer.depth, stage.count * layer.positions, panels, splits, (0, 1, panels), c, ending)
        to = self.gradient.buffer if is_direct else self._parts
        self._multiply(shape, stage.activations[number], depths, places, self._deltas[number], to)
        if not is_direct:
            self._each("add_splits", size, self._parts, self.gradient.buffer, start, size, splits, adds)

    def _input_gradient(self, number: int, stage: _Stage, turned: cl.Buffer) -> None:
        layer, (_, _, outputs, filters) = self._layers[number], self._offsets[number]
        panels, b = layer.depth // _PANEL, (self._starts[number], layer.filters, 1)
        shape = _Product(stage.count * layer.positions, layer.filters, panels, 1, b, (0, 1, panels, 0), _PLAIN)
        self._multiply(shape, self._deltas[number], outputs, filters, turned, self._windows)
        buffers = self._windows, stage.activations[number], self._deltas[number - 1]
        sizes = stage.count, layer.channels // _PANEL, *layer.size, *layer.window, layer.stride
        self._launch("gather_windows", stage.count * layer.size[0], *buffers, *sizes)

    def _turned(self, weights: Weights) -> cl.Buffer:
        weights.turned = weights.turned or self._runtime.buffer(4 * self._size)
        for layer, start in zip(self._layers[1:], self._starts[1:], strict=True):
            if not weights.is_turned:
                panels = layer.filters // _PANEL
                arguments = weights.buffer, weights.turned, start, layer.depth, panels
                self._launch("turn", panels * layer.depth // _PANEL, *arguments)
        weights.is_turned = True
        return weights.turned

    def _splits(self, layer: ConvShape, count: int) -> int:
        """Never so many that the last would be empty."""
        return math.ceil(count * layer.positions / self._grain.split_depth)

    def _new_stage(self) -> _Stage:
        floats = [self._picture_bytes + _PANEL, *(layer.positions * layer.filters for layer in self._layers)]
        return _Stage([self._runtime.buffer(4 * self._chunk * each) for each in floats])

    def _multiply(self, shape: _Product, *buffers: cl.Buffer) -> None:
        grain = self._grain
        if shape not in self._shapes:
            fields = [*shape[:4], *shape.b, *shape.c, grain.tiles_each, shape.ending]
            self._shapes[shape] = self._runtime.holding(np.array(fields, np.int32))
        blocks = math.ceil(shape.rows / (grain.tile_rows * grain.tiles_each))
        self._launch("product", blocks * shape.panels * shape.splits, self._shapes[shape], *buffers)

    def _each(self, name: str, count: int, *arguments: Any) -> None:
        self._launch(name, math.ceil(count / self._grain.stretch), *arguments)

    def _by_spans(self, name: str, *arguments: Any) -> None:
        self._launch(name, self._groups * self._runtime.tiling.lanes, *arguments)

    def _launch(self, name: str, items: int, *arguments: Any) -> None:
        lanes = self._runtime.tiling.lanes
        self._kernels[name](self._runtime.queue, (math.ceil(items / lanes) * lanes,), (lanes,), *arguments)


def _offsets(layer: ConvShape, samples: int, is_first: bool) -> list[NDArray[np.int32]]:
    """Of each window among the inputs, of each element in a window, of each place's outputs, and of each filter."""
    (height, width), channels = layer.size, layer.channels
    if is_first:
        inputs = np.arange(channels * height * width).reshape(channels, height, width)
        corners, elements = inputs[0], inputs[:, : layer.window[0], : layer.window[1]]
    else:
        inputs = np.arange(channels * height * width).reshape(height, width, channels)
        corners, elements = inputs[..., 0], inputs[: layer.window[0], : layer.window[1]]
    corners = corners[:: layer.stride, :: layer.stride][: layer.grid[0], : layer.grid[1]]
    windows = inputs.size * np.arange(samples)[:, None] + corners.ravel()
    tables = windows, elements, layer.filters * np.arange(windows.size), np.arange(layer.filters)
    return [table.ravel().astype(np.int32) for table in tables]
