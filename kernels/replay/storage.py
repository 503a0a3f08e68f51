"""Storage for rows that are addressed by slot, in host memory or on a device."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.replay.frames import FrameStore, PackedRows
from triga.kernels.replay.layout import ring_spans


class RowStorage(Protocol):
    def __setitem__(self, slots: slice, rows: Floats, /) -> None: ...

    def __getitem__(self, slots: NDArray[Any], /) -> Floats: ...


class StorageBlocks:
    """Adapts a RowStorage to the BlockStore that saving and loading need."""

    def __init__(self, storage: RowStorage, capacity: int) -> None:
        self._storage = storage
        self._capacity = capacity

    def read(self, slot: int, count: int) -> StateDict:
        slots = self._slots(slot, count)
        if isinstance(self._storage, FrameStore):
            return self._storage.read_packed(slots)._asdict()
        return {"rows": self._storage[slots]}

    def write(self, slot: int, block: StateDict) -> None:
        rows = block["rows"]
        if isinstance(self._storage, FrameStore):
            self._storage.load(self._slots(slot, len(rows)), PackedRows(rows, block["frames"]))
            return
        for first, span in ring_spans(slot, self._capacity, rows):
            self._storage[first : first + len(span)] = span

    def _slots(self, first: int, count: int) -> NDArray[np.int64]:
        return np.arange(first, first + count) % self._capacity
