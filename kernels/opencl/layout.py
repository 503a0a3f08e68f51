"""Where things lie in a kernel's memory, and how they move to and from torch's layout."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from triga.kernels.interfaces import Floats, State
from triga.kernels.networks import Mlp
from triga.kernels.opencl.runtime import Runtime, Tiling


class Dense(NamedTuple):
    """mlp.cl's struct of the same name."""

    inputs: int
    outputs: int
    weight: int
    bias: int
    row: int


class PaddedMlp:
    """A network as mlp.cl stores it."""

    def __init__(self, shape: Mlp, tiling: Tiling) -> None:
        self._activation = shape.activation.upper()
        self._layers: list[Dense] = []
        self.parameters = self.units = 0
        for inputs, outputs in shape.layers:
            bias = self.parameters + outputs * tiling.pad(inputs)
            self._layers.append(Dense(inputs, outputs, self.parameters, bias, self.units))
            self.parameters = bias + tiling.pad(outputs)
            self.units += tiling.pad(outputs)
        self.widest = tiling.pad(max(shape.widths[:-1]))

    def defines(self, prefix: str) -> dict[str, object]:
        values = {
            "LAYERS": len(self._layers),
            "LAYOUT": ",".join("{" + ",".join(map(str, layer)) + "}" for layer in self._layers),
            "ACTIVATION": self._activation,
            "OUTPUTS": self._layers[-1].outputs,
            "PARAMETERS": self.parameters,
            "UNITS": self.units,
            "WIDEST": self.widest,
        }
        return {f"{prefix}_{name}": value for name, value in values.items()}

    def pack(self, arrays: Mapping[str, Any]) -> Floats:
        flat = np.zeros(self.parameters, np.float32)
        for name, view in self._views(flat):
            view[...] = arrays[name]
        return flat

    def unpack(self, flat: Floats) -> State:
        return {name: view.copy() for name, view in self._views(flat)}

    def _views(self, flat: Floats) -> Iterator[tuple[str, Floats]]:
        for index, layer in enumerate(self._layers):
            yield (f"{index}.weight", flat[layer.weight : layer.bias].reshape(layer.outputs, -1)[:, : layer.inputs])
            yield f"{index}.bias", flat[layer.bias : layer.bias + layer.outputs]


class Memory:
    """A kernel's `Memory` struct: one zeroed buffer, given its fields' sizes in floats, in order."""

    def __init__(self, runtime: Runtime, sizes: Mapping[str, int]) -> None:
        self._runtime = runtime
        self._sizes = sizes
        self._offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self.floats = sum(sizes.values())
        self.buffer = runtime.buffer(self.floats)
        runtime.write(self.buffer, np.zeros(self.floats, np.float32))

    def __getitem__(self, field: str) -> Floats:
        return self._runtime.read(self.buffer, self._sizes[field], self._offsets[field])

    def __setitem__(self, field: str, values: Floats) -> None:
        self._runtime.write(self.buffer, values, self._offsets[field])
