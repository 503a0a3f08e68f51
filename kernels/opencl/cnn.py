"""The host side of convolution.cl: a convolutional network, its gradient and its optimiser."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels import networks
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import CnnShape, ConvShape
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.optimisers import OptimiserConfig

_SOURCES = ("opencl/blocks/threads.cl", "opencl/blocks/optimisers.cl", "opencl/entry_points/convolution.cl")
_PANEL = 16  # The weights are stored in panels of this many filters.
_STORE, _BIAS_AND_RELU, _STORE_WITH_SUMS, _ACCUMULATE_WITH_SUMS = range(4)  # a matmul's epilogues
# Each kernel's arguments, a letter each: a buffer, an int, a float or a ulong.
_KERNEL_ARGUMENTS = {
    "conv_matmul": "bbbbbb",
    "scale_pixels": "bbi",
    "add_splits": "bbiiii",
    "gather_windows": "bbbiiiiiii",
    "transpose_weights": "bbiii",
    "squared_norms": "bbi",
    "optimiser_step": "bbbbbiffu",
    "update_target": "bbif",
}
_ARGUMENT_TYPES = {"b": None, "i": np.int32, "f": np.float32, "u": np.uint64}
_MAX_BUFFER_FLOATS = 2**26  # in any one buffer of a chunk


class _WorkSizes(NamedTuple):
    """How finely the work is divided."""

    chunk: int  # samples in one pass
    tile_rows: int
    tiles_per_item: int
    item_vectors: int  # vectors for a work-item, in an elementwise kernel
    span: int  # vectors of parameters for a work-group
    split_depth: int  # about how many terms of a weight's gradient one work-item sums

    @classmethod
    def for_runtime(cls, runtime: Runtime) -> "_WorkSizes":
        if runtime.tiling.lanes > 1:
            return cls(chunk=256, tile_rows=4, tiles_per_item=1, item_vectors=1, span=1024, split_depth=256)
        tile_rows = {4: 3, 8: 6, 16: 8}[runtime.tiling.vector]
        return cls(chunk=48, tile_rows=tile_rows, tiles_per_item=16, item_vectors=2048, span=8192, split_depth=128)


class _ConvMatmul(NamedTuple):
    """The fields of convolution.cl's ConvMatmul."""

    rows: int
    depth: int
    panels: int
    splits: int
    b: tuple[int, int, int]  # the right factor's b_start, b_panel and b_step
    c: tuple[int, int, int, int]  # the result's c_start, c_panel, c_row and c_split
    epilogue: int


class _OffsetTables(NamedTuple):
    """The tables by which a layer's matmuls find the elements of their left factor."""

    windows: cl.Buffer  # of each window, in the inputs
    window_elements: cl.Buffer  # of each element, in a window
    outputs: cl.Buffer  # of each position's outputs
    filters: cl.Buffer  # of each filter, in a position's outputs


@dataclass(eq=False)
class CnnWeights:
    buffer: cl.Buffer
    transposed: cl.Buffer | None = None  # allocated when a backward pass first needs it
    is_transposed_current: bool = False


@dataclass
class _Chunk:
    """The samples that pass through the layers at once."""

    activations: list[cl.Buffer]  # the images as floats, and then each layer's outputs
    count: int = 0
    images: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))  # kept alive during their copy


class CnnKernels:
    """A convolutional network on an OpenCL device, with its target network and its optimiser's moments."""

    def __init__(self, cnn: CnnShape, runtime: Runtime, max_samples: int) -> None:
        self._runtime = runtime
        # The dense layer is padded to whole panels. The added units have no weights, so no gradient reaches them.
        self._width, self._padding = cnn.width, -cnn.width % _PANEL
        self._layers = layers = replace(cnn, output_dim=self._width + self._padding).layers
        self._work = work = _WorkSizes.for_runtime(runtime)
        self._image_bytes = cnn.image.size
        widest = max(self._image_bytes, *(layer.positions * layer.depth for layer in layers[1:]))
        self._chunk_size = chunk = max(1, min(work.chunk, max_samples, _MAX_BUFFER_FLOATS // widest))
        layer_sizes = [(layer.depth + 1) * layer.filters // _PANEL for layer in layers]
        *self._starts, total = accumulate(layer_sizes, initial=0)
        self._size = _PANEL * total
        self._vectors = self._size // runtime.tiling.vector
        self._groups = math.ceil(self._vectors / work.span)

        defines = {"THREADS": 1, "TILE_ROWS": work.tile_rows, "ITEM_VECTORS": work.item_vectors, "SPAN": work.span}
        self._kernels = {}
        for name, arguments in _KERNEL_ARGUMENTS.items():
            self._kernels[name] = runtime.build(_SOURCES, defines, name, takes_scalars=True)
            self._kernels[name].set_scalar_arg_dtypes([_ARGUMENT_TYPES[letter] for letter in arguments])
        self._offsets = [_upload_offsets(runtime, layer, chunk, is_first=layer is layers[0]) for layer in layers]
        self._matmul_buffers: dict[_ConvMatmul, cl.Buffer] = {}
        self._optimiser_buffers: dict[OptimiserConfig, cl.Buffer] = {}
        self._chunks: list[_Chunk] = []
        self._used_chunks: list[_Chunk] = []
        self._images = runtime.buffer(chunk * self._image_bytes + _PANEL)
        self._deltas = [runtime.buffer(4 * chunk * layer.positions * layer.filters) for layer in layers]
        self._window_gradients = runtime.buffer(4 * chunk * widest)
        partial_sums = max(size * self._splits(layer, chunk) for size, layer in zip(layer_sizes, layers, strict=True))
        self._partial_sums = runtime.buffer(4 * _PANEL * partial_sums)
        self._squared_norms = runtime.buffer(4 * self._groups)
        self.gradient = self.new_weights()
        self.copies = {copy: self.new_weights() for copy in networks.COPIES}

    def new_weights(self) -> CnnWeights:
        return CnnWeights(self._runtime.zeros(4 * self._size))

    def forward(self, images: NDArray[np.uint8], weights: CnnWeights) -> Floats:
        """Returns the features of [samples, bytes], and keeps the activations for `backward`."""
        queue = self._runtime.queue
        features = np.empty((len(images), self._layers[-1].filters), np.float32)
        starts = range(0, len(images), self._chunk_size)
        while len(self._chunks) < len(starts):
            self._chunks.append(self._new_chunk())
        self._used_chunks = self._chunks[: len(starts)]
        copies = []  # PyOpenCL waits for a copy when its event is dropped
        for start, chunk in zip(starts, self._used_chunks, strict=True):
            chunk.images = np.ascontiguousarray(images[start : start + self._chunk_size])
            chunk.count = len(chunk.images)
            copies.append(cl.enqueue_copy(queue, self._images, chunk.images, is_blocking=False))
            vectors = math.ceil(chunk.images.size / _PANEL)
            self._launch_elementwise("scale_pixels", vectors, self._images, chunk.activations[0], vectors)
            for number in range(len(self._layers)):
                self._forward_layer(number, chunk, weights)
            destination = features[start : start + chunk.count]
            copies.append(cl.enqueue_copy(queue, destination, chunk.activations[-1], is_blocking=False))
        queue.finish()
        return features[:, : self._width]

    def backward(self, output_gradients: Floats, weights: CnnWeights) -> None:
        """Fills `gradient` for the latest forward pass, from the loss's gradient before the last layer's ReLU."""
        transposed = self._transpose(weights)
        if self._padding:
            output_gradients = np.pad(output_gradients, ((0, 0), (0, self._padding)))
        for index, chunk in enumerate(self._used_chunks):
            self._runtime.write(self._deltas[-1], output_gradients[index * self._chunk_size :][: chunk.count])
            for number in reversed(range(len(self._layers))):
                self._weight_gradient(number, chunk, accumulates=index > 0)
                if number > 0:
                    self._input_gradient(number, chunk, transposed)

    def squared_gradient_norm(self) -> float:
        self._launch_over_spans("squared_norms", self.gradient.buffer, self._squared_norms, self._vectors)
        return float(self._runtime.read(self._squared_norms, (self._groups,)).sum())

    def optimiser_step(self, optimiser: OptimiserConfig, scale: float, rate: float, step: int) -> None:
        if optimiser not in self._optimiser_buffers:
            self._optimiser_buffers[optimiser] = self._runtime.upload(np.array(optimiser.kernel_values(), np.float32))
        copies = (networks.ONLINE, networks.FIRST_MOMENT, networks.SECOND_MOMENT)
        buffers = [
            self._optimiser_buffers[optimiser],
            *(self.copies[copy].buffer for copy in copies),
            self.gradient.buffer,
        ]
        self._launch_over_spans("optimiser_step", *buffers, self._vectors, scale, rate, step)
        self.copies[networks.ONLINE].is_transposed_current = False

    def update_target(self, tau: float) -> None:
        target, online = self.copies[networks.TARGET], self.copies[networks.ONLINE]
        self._launch_over_spans("update_target", target.buffer, online.buffer, self._vectors, tau)

    def copy_online(self, destination: CnnWeights) -> None:
        cl.enqueue_copy(self._runtime.queue, destination.buffer, self.copies[networks.ONLINE].buffer)
        destination.is_transposed_current = False

    def read(self, weights: CnnWeights) -> StateDict:
        """Returns the weights in torch's layout."""
        flat = self._runtime.read(weights.buffer, (self._size // _PANEL, _PANEL))
        state: StateDict = {}
        for number, (layer, start) in enumerate(zip(self._layers, self._starts, strict=True)):
            panels = flat[start:][: (layer.depth + 1) * layer.filters // _PANEL].reshape(-1, layer.depth + 1, _PANEL)
            rows = panels.transpose(0, 2, 1).reshape(layer.filters, -1)
            if layer is self._layers[-1]:
                rows = rows[: self._width]
            weight = rows[:, :-1]
            if number > 0:
                weight = weight.reshape(-1, *layer.window, layer.channels).transpose(0, 3, 1, 2)
            shape = (layer.depth,) if layer is self._layers[-1] else (layer.channels, *layer.window)
            state |= {f"{number}.weight": weight.reshape(-1, *shape).copy(), f"{number}.bias": rows[:, -1].copy()}
        return state

    def write(self, weights: CnnWeights, state: Mapping[str, Any]) -> None:
        for number, (layer, start) in enumerate(zip(self._layers, self._starts, strict=True)):
            weight = np.asarray(state[f"{number}.weight"]).reshape(-1, layer.channels, *layer.window)
            if number > 0:  # only the image has its channels first
                weight = weight.transpose(0, 2, 3, 1)
            rows = np.zeros((layer.filters, layer.depth + 1), np.float32)
            rows[: len(weight), :-1], rows[: len(weight), -1] = weight.reshape(len(weight), -1), state[f"{number}.bias"]
            panels = rows.reshape(-1, _PANEL, layer.depth + 1).transpose(0, 2, 1)
            self._runtime.write(weights.buffer, panels, 4 * _PANEL * start)
        weights.is_transposed_current = False

    def _forward_layer(self, number: int, chunk: _Chunk, weights: CnnWeights) -> None:
        layer, offsets = self._layers[number], self._offsets[number]
        panels = layer.filters // _PANEL
        b, c = (self._starts[number], layer.depth + 1, 1), (0, 1, panels, 0)
        matmul = _ConvMatmul(chunk.count * layer.positions, layer.depth, panels, 1, b, c, _BIAS_AND_RELU)
        inputs, outputs = chunk.activations[number : number + 2]
        self._matmul(matmul, inputs, offsets.windows, offsets.window_elements, weights.buffer, outputs)

    def _weight_gradient(self, number: int, chunk: _Chunk, accumulates: bool) -> None:
        layer, start, offsets = self._layers[number], self._starts[number], self._offsets[number]
        panels, splits = layer.filters // _PANEL, self._splits(layer, chunk.count)
        size = panels * (layer.depth + 1)
        if splits == 1:
            result, result_start = self.gradient.buffer, start
            epilogue = _ACCUMULATE_WITH_SUMS if accumulates else _STORE_WITH_SUMS
        else:
            result, result_start, epilogue = self._partial_sums, 0, _STORE_WITH_SUMS
        b, c = (0, 1, panels), (result_start, layer.depth + 1, 1, size)
        matmul = _ConvMatmul(layer.depth, chunk.count * layer.positions, panels, splits, b, c, epilogue)
        inputs = chunk.activations[number]
        self._matmul(matmul, inputs, offsets.window_elements, offsets.windows, self._deltas[number], result)
        if splits > 1:
            self._launch_elementwise("add_splits", size, result, self.gradient.buffer, start, size, splits, accumulates)

    def _input_gradient(self, number: int, chunk: _Chunk, transposed: cl.Buffer) -> None:
        layer, offsets = self._layers[number], self._offsets[number]
        panels = layer.depth // _PANEL
        b, c = (self._starts[number], layer.filters, 1), (0, 1, panels, 0)
        matmul = _ConvMatmul(chunk.count * layer.positions, layer.filters, panels, 1, b, c, _STORE)
        self._matmul(matmul, self._deltas[number], offsets.outputs, offsets.filters, transposed, self._window_gradients)
        buffers = self._window_gradients, chunk.activations[number], self._deltas[number - 1]
        sizes = chunk.count, layer.channels // _PANEL, *layer.size, *layer.window, layer.stride
        self._launch("gather_windows", chunk.count * layer.size[0], *buffers, *sizes)

    def _transpose(self, weights: CnnWeights) -> cl.Buffer:
        """Returns the transposed weights, which are computed again only after the weights change."""
        weights.transposed = weights.transposed or self._runtime.buffer(4 * self._size)
        if not weights.is_transposed_current:
            for layer, start in zip(self._layers[1:], self._starts[1:], strict=True):
                panels = layer.filters // _PANEL
                arguments = weights.buffer, weights.transposed, start, layer.depth, panels
                self._launch("transpose_weights", panels * layer.depth // _PANEL, *arguments)
            weights.is_transposed_current = True
        return weights.transposed

    def _splits(self, layer: ConvShape, count: int) -> int:
        """Returns how many parts the sum in a weight's gradient is cut into. The last part is never empty."""
        return math.ceil(count * layer.positions / self._work.split_depth)

    def _new_chunk(self) -> _Chunk:
        widths = [self._image_bytes + _PANEL, *(layer.positions * layer.filters for layer in self._layers)]
        return _Chunk([self._runtime.buffer(4 * self._chunk_size * width) for width in widths])

    def _matmul(self, matmul: _ConvMatmul, *buffers: cl.Buffer) -> None:
        work = self._work
        if matmul not in self._matmul_buffers:
            fields = [*matmul[:4], *matmul.b, *matmul.c, work.tiles_per_item, matmul.epilogue]
            self._matmul_buffers[matmul] = self._runtime.upload(np.array(fields, np.int32))
        blocks = math.ceil(matmul.rows / (work.tile_rows * work.tiles_per_item))
        self._launch("conv_matmul", blocks * matmul.panels * matmul.splits, self._matmul_buffers[matmul], *buffers)

    def _launch_elementwise(self, name: str, vectors: int, *arguments: Any) -> None:
        self._launch(name, math.ceil(vectors / self._work.item_vectors), *arguments)

    def _launch_over_spans(self, name: str, *arguments: Any) -> None:
        self._launch(name, self._groups * self._runtime.tiling.lanes, *arguments)

    def _launch(self, name: str, items: int, *arguments: Any) -> None:
        lanes = self._runtime.tiling.lanes
        self._kernels[name](self._runtime.queue, (math.ceil(items / lanes) * lanes,), (lanes,), *arguments)


def _upload_offsets(runtime: Runtime, layer: ConvShape, samples: int, is_first: bool) -> _OffsetTables:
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
    return _OffsetTables(*(runtime.upload(table.ravel().astype(np.int32)) for table in tables))
