"""Where each parameter lies in the board's tiles, and each layer's geometry."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.algorithms.common.configs import CriticsConfig
from triga.kernels.config import AgentConfig
from triga.kernels.fpga.design import padded
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import CnnShape, MlpShape

BLOCK = 4  # pixels a side, in one vector of an unpacked picture


class FeatureGrid(NamedTuple):
    height: int
    width: int
    vectors: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.vectors


class TiledLayer(NamedTuple):
    before: FeatureGrid
    after: FeatureGrid
    window: int
    stride: int
    weights: int  # its first row

    @property
    def taps(self) -> int:
        return self.window**2 * self.before.vectors


def vectors(floats: int) -> int:
    return padded(floats) // 16


class WeightLayout:
    """Rows are vectors of 16 floats. The parts lie in the order of the phases."""

    def __init__(self, config: AgentConfig) -> None:
        self.size = 0
        self.layers: dict[str, list[TiledLayer]] = {}
        self.spans: dict[str, range] = {}
        self._places: dict[str, NDArray[np.int64]] = {}  # of each float of each parameter
        for name, part in config.parts.items():
            start = self.size
            if isinstance(part, CnnShape):
                self._add_cnn(name, part)
            elif isinstance(part, MlpShape):
                takes_actions = isinstance(config, CriticsConfig) and name != "actor"
                self._add_mlp(name, part, config.inputs if takes_actions else part.widths[0])
            else:
                self._places[name] = 16 * start + np.arange(len(part))
                self.size += vectors(len(part))
            self.spans[name] = range(start, self.size)

    def span_of(self, parts: Iterable[str]) -> range:
        spans = [self.spans[name] for name in parts] or [range(0)]
        return range(spans[0].start, spans[-1].stop)

    def pack(self, arrays: Mapping[str, Any]) -> Floats:
        packed = np.zeros(16 * self.size, np.float32)
        for name, array in arrays.items():
            packed[self._places[name]] = array
        return packed

    def unpack(self, packed: Floats, parts: Iterable[str]) -> StateDict:
        wanted = set(parts)
        return {name: packed[places] for name, places in self._places.items() if name.split(".")[0] in wanted}

    def _add_mlp(self, name: str, network: MlpShape, observed: int) -> None:
        """A critic's actions begin a vector of their own, after the `observed` inputs."""
        for number, (inputs, outputs) in enumerate(network.layers):
            rows = np.arange(inputs)
            if not number:
                rows[observed:] += padded(observed) - observed
            self._add(name, rows, outputs, FeatureGrid(1, 1, vectors(int(rows[-1]) + 1)))

    def _add_cnn(self, name: str, cnn: CnnShape) -> None:
        for number, layer in enumerate(cnn.layers):
            channel, y, x = np.indices((layer.channels, *layer.window))
            (height, width), side = layer.size, layer.window[1]
            rows = (y * side + x) * layer.channels + channel
            if not number:
                assert layer.stride == BLOCK
                block = (y // BLOCK * side // BLOCK + x // BLOCK) * layer.channels + channel
                rows = 16 * block + y % BLOCK * BLOCK + x % BLOCK
                self._add(
                    name,
                    rows,
                    layer.filters,
                    FeatureGrid(height // BLOCK, width // BLOCK, layer.channels),
                    side // BLOCK,
                )
            elif number < len(cnn.layers) - 1:
                self._add(
                    name, rows, layer.filters, FeatureGrid(height, width, layer.channels // 16), side, layer.stride
                )
            else:
                self._add(name, rows.ravel(), layer.filters, FeatureGrid(1, 1, layer.depth // 16))

    def _add(
        self, name: str, rows: NDArray[Any], outputs: int, before: FeatureGrid, window: int = 1, stride: int = 1
    ) -> None:
        """`rows` has the place within a strip for each input, in torch's shape."""
        height, width = ((side - window) // stride + 1 for side in before[:2])
        layer = TiledLayer(before, FeatureGrid(height, width, vectors(outputs)), window, stride, self.size)
        strip, output, layers = 16 * layer.taps + 1, np.arange(outputs), self.layers.setdefault(name, [])
        firsts = 16 * (self.size + output // 16 * strip) + output % 16
        self._places[f"{name}.{len(layers)}.weight"] = np.add.outer(firsts, 16 * rows)
        self._places[f"{name}.{len(layers)}.bias"] = firsts + 16 * (strip - 1)
        layers.append(layer)
        self.size += strip * layer.after.vectors
