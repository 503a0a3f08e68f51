"""Converts between arrays in torch's layout and the generated struct `Parameters`, whose rows are padded."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.compiler.compiled import CompiledAgent, StoredTensor, matrix_shape
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.opencl.runtime import Tiling


def padded_size(matrices: Iterable[tuple[int, int]], tiling: Tiling) -> int:
    return sum(rows * tiling.pad(width) for rows, width in matrices)


def pack_constants(compiled: CompiledAgent, tiling: Tiling) -> Floats:
    matrices = [np.reshape(values, (rows, width)) for rows, width, values in compiled.constants]
    padded = [np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % tiling.vector))).ravel() for matrix in matrices]
    with np.errstate(over="ignore"):  # A limit such as 1e300 becomes infinite.
        return np.concatenate(padded).astype(np.float32)


class ParameterLayout:
    """A `copy` is the prefix of a state dict's keys, such as "online". The arrays' names are without it."""

    def __init__(self, compiled: CompiledAgent, tiling: Tiling) -> None:
        self._tiling, self._tensors = tiling, compiled.tensors
        sizes = [padded_size([matrix_shape(tensor.shape)], tiling) for tensor in self._tensors]
        *self._starts, self.size = accumulate(sizes, initial=0)
        phase_sizes = [
            sum(size for tensor, size in zip(self._tensors, sizes, strict=True) if tensor.phase == phase)
            for phase in range(len(compiled.stages))
        ]
        self.phase_ends = list(accumulate(phase_sizes))

    def pack(self, copy: str, arrays: Mapping[str, Any]) -> Floats:
        """Returns the flat array, with zeros for the tensors that `arrays` lacks."""
        flat = np.zeros(self.size, np.float32)
        for tensor, start in zip(self._tensors, self._starts, strict=True):
            for name in _names(tensor, copy):
                if name in arrays:
                    view = self._view(flat, tensor, start)
                    view[...] = np.asarray(arrays[name]).reshape(view.shape)
        return flat

    def unpack(self, copy: str, flat: Floats, phase: int | None = None) -> StateDict:
        """With a phase, it returns only the parameters that the phase trains."""
        return {
            name: self._view(flat, tensor, start).astype(tensor.dtype).reshape(tensor.shape)
            for tensor, start in zip(self._tensors, self._starts, strict=True)
            if phase is None or tensor.phase == phase
            for name in _names(tensor, copy)
        }

    def view(self, key: str, flat: Floats) -> NDArray[Any]:
        """Returns the place in `flat` of the array that has this key in a state dict."""
        index = next(index for index, tensor in enumerate(self._tensors) if key in tensor.keys)
        return self._view(flat, self._tensors[index], self._starts[index])

    def _view(self, flat: Floats, tensor: StoredTensor, start: int) -> NDArray[Any]:
        if tensor.is_exact:
            return flat[start : start + 2].view(np.int64)
        rows, width = matrix_shape(tensor.shape)
        return flat[start : start + rows * self._tiling.pad(width)].reshape(rows, -1)[:, :width]


def _names(tensor: StoredTensor, copy: str) -> list[str]:
    return [key.removeprefix(f"{copy}.") for key in tensor.keys if key.startswith(f"{copy}.")]
