"""Where each parameter is in the board's tiles, and each layer's geometry. array.cl describes the tiles."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import AgentConfig
from triga.kernels.fpga.design import padded
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import CnnShape, MlpShape

_BLOCK = 4  # one vector of an unpacked image is a block of this many pixels a side


class FeatureGrid(NamedTuple):
    """The shape of a layer's inputs or outputs, with the channels in vectors of 16."""

    height: int
    width: int
    vectors: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.vectors


class TiledLayer(NamedTuple):
    input_grid: FeatureGrid
    output_grid: FeatureGrid
    window: int
    stride: int
    first_row: int  # of its weights

    @property
    def taps(self) -> int:
        return self.window**2 * self.input_grid.vectors


def vectors(floats: int) -> int:
    return padded(floats) // 16


class WeightLayout:
    """An agent's parameters as rows of 16 floats, phase after phase."""

    def __init__(self, config: AgentConfig) -> None:
        self.size = 0
        self.layers: dict[str, list[TiledLayer]] = {}
        self.spans: dict[str, range] = {}
        self._indices: dict[str, NDArray[np.int64]] = {}  # for each parameter, where each of its floats is
        for name, part in config.parts.items():
            start = self.size
            if isinstance(part, CnnShape):
                self._add_cnn(name, part)
            elif isinstance(part, MlpShape):
                self._add_mlp(name, part, config.inputs)
            else:
                assert isinstance(part, list)
                self._indices[name] = 16 * start + np.arange(len(part))
                self.size += vectors(len(part))
            self.spans[name] = range(start, self.size)

    def span_of(self, parts: Iterable[str]) -> range:
        spans = [self.spans[name] for name in parts]
        return range(spans[0].start, spans[-1].stop) if spans else range(0)

    def pack(self, arrays: Mapping[str, Any]) -> Floats:
        packed = np.zeros(16 * self.size, np.float32)
        for name, array in arrays.items():
            packed[self._indices[name]] = array
        return packed

    def unpack(self, packed: Floats, parts: Iterable[str]) -> StateDict:
        wanted = set(parts)
        return {name: packed[indices] for name, indices in self._indices.items() if name.split(".")[0] in wanted}

    def _add_mlp(self, name: str, network: MlpShape, features: int) -> None:
        """Any inputs after the `features` are a critic's actions, which start at a new vector."""
        for number, (inputs, outputs) in enumerate(network.layers):
            rows = np.arange(inputs)
            if number == 0:
                rows[features:] += padded(features) - features
            self._add_layer(name, rows, outputs, FeatureGrid(1, 1, vectors(int(rows[-1]) + 1)))

    def _add_cnn(self, name: str, cnn: CnnShape) -> None:
        for number, layer in enumerate(cnn.layers):
            channel, y, x = np.indices((layer.channels, *layer.window))
            (height, width), side = layer.size, layer.window[1]
            rows = (y * side + x) * layer.channels + channel
            if number == 0:
                assert layer.stride == _BLOCK
                block = (y // _BLOCK * side // _BLOCK + x // _BLOCK) * layer.channels + channel
                rows = 16 * block + y % _BLOCK * _BLOCK + x % _BLOCK
                grid = FeatureGrid(height // _BLOCK, width // _BLOCK, layer.channels)
                self._add_layer(name, rows, layer.filters, grid, side // _BLOCK)
            elif number < len(cnn.layers) - 1:
                grid = FeatureGrid(height, width, layer.channels // 16)
                self._add_layer(name, rows, layer.filters, grid, side, layer.stride)
            else:
                self._add_layer(name, rows.ravel(), layer.filters, FeatureGrid(1, 1, layer.depth // 16))

    def _add_layer(
        self, name: str, rows: NDArray[Any], outputs: int, input_grid: FeatureGrid, window: int = 1, stride: int = 1
    ) -> None:
        """`rows` has each input's row within a strip, in the shape that torch gives one output's weights."""
        height, width = ((side - window) // stride + 1 for side in input_grid[:2])
        layer = TiledLayer(input_grid, FeatureGrid(height, width, vectors(outputs)), window, stride, self.size)
        layers = self.layers.setdefault(name, [])
        strip_rows = 16 * layer.taps + 1
        output = np.arange(outputs)
        output_starts = 16 * (self.size + output // 16 * strip_rows) + output % 16
        self._indices[f"{name}.{len(layers)}.weight"] = np.add.outer(output_starts, 16 * rows)
        self._indices[f"{name}.{len(layers)}.bias"] = output_starts + 16 * (strip_rows - 1)
        layers.append(layer)
        self.size += strip_rows * layer.output_grid.vectors
