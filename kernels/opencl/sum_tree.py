"""The host side of sum_tree.cl, and the sum tree as a kernel of its own."""

import struct
from abc import ABC, abstractmethod
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.opencl.runtime import Launcher, Runtime
from triga.kernels.replay import sum_tree

_HEADER = np.dtype([("depth", "u4"), ("highest", "f4"), ("sums", "u4", 15), ("lowest", "u4", 15)])
_HIGHEST_OFFSET = 1  # in floats, within the header
_REQUEST = struct.Struct("=2Q3I2f")  # the scalars of sum_tree_service.cl's Request
_INSERT, _UPDATE, _SAMPLE = range(3)


class DeviceMemory(Protocol):
    """A device's memory. Sizes and offsets are in bytes."""

    def zeros(self, size: int, /) -> Any: ...

    def write(self, buffer: Any, values: NDArray[Any], offset: int = 0, /) -> None: ...

    def read(self, buffer: Any, shape: tuple[int, ...], offset: int = 0, /) -> NDArray[Any]: ...


class TreeBuffer:
    """A sum tree in a device's memory: a header, every level's sums, and the minima of all levels but the leaves."""

    def __init__(self, memory: DeviceMemory, capacity: int, buffer: Any = None) -> None:
        """A given `buffer` holds a tree already, or holds zeros that `write_header` turns into an empty tree."""
        self._memory = memory
        self._capacity = capacity
        sizes = sum_tree.level_sizes(capacity)
        starts = list(accumulate([*sizes, *sizes[:-1]], initial=_HEADER.itemsize // 4))
        self._header = np.zeros(1, _HEADER)
        self._header["depth"], self._header["highest"] = len(sizes) - 1, 1
        self._header["sums"][0, : len(sizes) + 1] = starts[: len(sizes) + 1]  # the last marks the leaves' end
        self._header["lowest"][0, : len(sizes)] = [*starts[len(sizes) : -1], starts[len(sizes) - 1]]
        self._sizes, self._starts = sizes, starts
        self.buffer = buffer or memory.zeros(self.size_for(capacity))
        if not buffer:
            self.write_header()

    @staticmethod
    def size_for(capacity: int) -> int:
        sizes = sum_tree.level_sizes(capacity)
        return _HEADER.itemsize + 4 * (2 * sum(sizes) - sizes[-1])

    def write_header(self) -> None:
        self._memory.write(self.buffer, self._header)

    def level(self, number: int) -> Floats:
        """Returns a level's sums. Level 0 is the root, and -1 the leaves."""
        number %= len(self._sizes)
        return self._memory.read(self.buffer, (self._sizes[number],), 4 * self._starts[number])

    def summary(self) -> sum_tree.TreeSummary:
        offsets = (self._starts[0], self._starts[len(self._sizes)], _HIGHEST_OFFSET)
        return sum_tree.TreeSummary(*(float(self._memory.read(self.buffer, (), 4 * offset)) for offset in offsets))

    def raise_highest(self, highest: float) -> None:
        highest = max(highest, self.summary().highest)
        self._memory.write(self.buffer, np.array([highest], np.float32), 4 * _HIGHEST_OFFSET)

    def state(self, filled: int) -> StateDict:
        highest = np.array(self.summary().highest, np.float32)
        return {sum_tree.PRIORITIES: self.level(-1)[:filled], sum_tree.HIGHEST: highest}

    def load(self, leaves: Floats, highest: float) -> None:
        tree = sum_tree.NumpySumTree(self._capacity, 1, 0)
        tree.load(leaves, highest)
        self._header["highest"] = highest
        self._memory.write(self.buffer, np.concatenate([self._header.view(np.float32), *tree.sums, *tree.lowest[:-1]]))


class CheckedTree(TreeBuffer, ABC):
    """A PriorityTree on a device. It checks slots and counts on the host, because the kernels do not."""

    def __init__(
        self, memory: DeviceMemory, capacity: int, alpha: float, epsilon: float, max_slots: int, buffer: Any = None
    ) -> None:
        super().__init__(memory, capacity, buffer)
        self._alpha, self._epsilon, self._max_slots = alpha, epsilon, max_slots
        self._is_empty = True

    def insert(self, first: int, count: int) -> None:
        if not 0 <= first < first + count <= self._capacity:
            raise IndexError(f"Slots {first} to {first + count} are not within the tree's {self._capacity}.")
        self._insert(first, count)
        self._is_empty = False

    def update(self, slots: NDArray[Any], errors: Floats) -> None:
        self._check_count(len(slots))
        if slots.astype(np.uint32, copy=False).max() >= self._capacity:
            raise IndexError(f"A slot is not within the tree's {self._capacity}.")
        self._update(slots, errors)
        self._is_empty = False

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[np.uint32], Floats]:
        self._check_count(count)
        if self._is_empty:
            raise IndexError("The tree is empty.")
        return self._sample(seed, update, count, beta)

    def load(self, leaves: Floats, highest: float) -> None:
        super().load(leaves, highest)
        self._is_empty = not len(leaves)

    def _check_count(self, count: int) -> None:
        if not 0 < count <= self._max_slots:
            raise ValueError(f"This tree takes 1 to {self._max_slots} slots at a time, not {count}.")

    @abstractmethod
    def _insert(self, first: int, count: int) -> None: ...

    @abstractmethod
    def _update(self, slots: NDArray[Any], errors: Floats) -> None: ...

    @abstractmethod
    def _sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[np.uint32], Floats]: ...


class SumTree(CheckedTree):
    """A sum tree on an OpenCL device. `insert`, `update` and `sample` take one launch each."""

    def __init__(
        self, runtime: Runtime, capacity: int, alpha: float, epsilon: float, max_slots: int = 1024, buffer: Any = None
    ) -> None:
        super().__init__(runtime, capacity, alpha, epsilon, max_slots, buffer)
        padded = -(-max_slots // 16) * 16
        request = np.dtype([("scalars", "V64"), ("slots", "u4", padded), ("values", "f4", padded)])
        sources = ("opencl/blocks/sum_tree.cl", "opencl/entry_points/sum_tree_service.cl")
        kernel = runtime.build(sources, {"MAX_SLOTS": padded}, "sum_tree_service")
        self._launcher = Launcher(runtime, kernel, request, self.buffer)
        self._slots, self._values = self._launcher.mailbox["slots"], self._launcher.mailbox["values"]
        self._bytes: Any = self._launcher.bytes.data

    def _insert(self, first: int, count: int) -> None:
        self._launch(_INSERT, count, first=first)

    def _update(self, slots: NDArray[Any], errors: Floats) -> None:
        self._slots[: len(slots)], self._values[: len(slots)] = slots, errors
        self._launch(_UPDATE, len(slots), self._alpha)

    def _sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[np.uint32], Floats]:
        self._launch(_SAMPLE, count, beta, seed=seed, counter=update)
        return self._slots[:count].copy(), self._values[:count].copy()

    def _launch(
        self, operation: int, count: int, exponent: float = 0, first: int = 0, seed: int = 0, counter: int = 0
    ) -> None:
        _REQUEST.pack_into(self._bytes, 0, seed, counter, operation, first, count, exponent, self._epsilon)
        self._launcher.launch()
