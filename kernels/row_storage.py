"""Rows that are addressed by slot, in host memory or on a device, and blocks of them for saving and loading."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels.frames import FrameStore, Packed
from triga.kernels.interfaces import Floats, State
from triga.kernels.replay import spans


class Storage(Protocol):
    def __setitem__(self, slots: slice, rows: Floats, /) -> None: ...

    def __getitem__(self, slots: NDArray[Any], /) -> Floats: ...


class StoredRows:
    """A Storage as a saved_replay.RowStore."""

    def __init__(self, storage: Storage, capacity: int) -> None:
        self._storage = storage
        self._capacity = capacity

    def read(self, slot: int, count: int) -> State:
        slots = self._slots(slot, count)
        if isinstance(self._storage, FrameStore):
            return self._storage.packed(slots)._asdict()
        return {"rows": self._storage[slots]}

    def write(self, slot: int, block: State) -> None:
        rows = block["rows"]
        if isinstance(self._storage, FrameStore):
            self._storage.load(self._slots(slot, len(rows)), Packed(rows, block["frames"]))
            return
        for first, part in spans(slot, self._capacity, rows):
            self._storage[first : first + len(part)] = part

    def _slots(self, first: int, count: int) -> NDArray[np.int64]:
        return np.arange(first, first + count) % self._capacity
