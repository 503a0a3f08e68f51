"""Copies of padded matrices without their padding, which external_loop.cl reads at each launch and keeps up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.compiler.errors import CompileError
from triga.kernels.interfaces import Floats
from triga.kernels.opencl.runtime import Runtime

_MAX_MIRRORS = 1024
_FLOAT_BYTES = 4
_MIRROR = np.dtype(
    [(name, "u4") for name in ("padded_start", "unpadded_start", "rows", "width", "padded_width", "is_target")]
)


class Mirrors:
    def __init__(self, runtime: Runtime, memory: NDArray[np.uint8], capacity: int) -> None:
        """`memory` holds the padded matrices, and `capacity` is the most floats that they have in all."""
        self.table = runtime.shared_zeros(_MAX_MIRRORS * _MIRROR.itemsize)
        self.values = runtime.shared_zeros(capacity * _FLOAT_BYTES)
        self._memory_address = memory.ctypes.data
        self._by_start: dict[int, Floats] = {}

    def __len__(self) -> int:
        return len(self._by_start)

    def find(self, padded: NDArray[Any], is_target: bool) -> Floats:
        """Returns the mirror of this view of the memory, and adds one if it has none."""
        start = (padded.ctypes.data - self._memory_address) // _FLOAT_BYTES
        if start not in self._by_start:
            if len(self) == _MAX_MIRRORS:
                raise CompileError(f"It has more than {_MAX_MIRRORS:,} matrices whose rows need padding.")
            used = sum(mirror.size for mirror in self._by_start.values())
            padded_width = padded.strides[0] // _FLOAT_BYTES
            self.table.view(_MIRROR)[len(self)] = (start, used, *padded.shape, padded_width, is_target)
            self._by_start[start] = np.ndarray(padded.shape, np.float32, self.values.data, used * _FLOAT_BYTES)
        return self._by_start[start]
