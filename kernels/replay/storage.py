"""Storage for transitions that are addressed by slot, in host memory or on a device."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels.interfaces import StateDict
from triga.kernels.replay.frames import FrameStore, PackedTransitions, frame_layout_of
from triga.kernels.replay.layout import ring_spans
from triga.kernels.transitions import TransitionDtype, Transitions, as_words


class TransitionStorage(Protocol):
    def __setitem__(self, slots: slice, transitions: Transitions, /) -> None: ...

    def __getitem__(self, slots: NDArray[Any], /) -> Transitions: ...


class ArrayStorage:
    """Keeps whole transitions in one array."""

    def __init__(self, capacity: int, dtype: TransitionDtype) -> None:
        self.transitions = np.zeros(capacity, dtype)
        self._words = as_words(self.transitions)

    def __setitem__(self, slots: slice, transitions: Transitions, /) -> None:
        self._words[slots] = as_words(transitions)

    def __getitem__(self, slots: NDArray[Any], /) -> Transitions:
        return self.transitions.take(slots)


def create_host_storage(capacity: int, dtype: TransitionDtype) -> ArrayStorage | FrameStore:
    layout = frame_layout_of(dtype)
    return FrameStore(layout, capacity) if layout else ArrayStorage(capacity, dtype)


class StorageBlocks:
    """Adapts a TransitionStorage to the BlockStore that saving and loading need."""

    def __init__(self, storage: TransitionStorage, capacity: int) -> None:
        self._storage = storage
        self._capacity = capacity

    def read(self, slot: int, count: int) -> StateDict:
        slots = self._slots(slot, count)
        if isinstance(self._storage, FrameStore):
            return self._storage.read_packed(slots)._asdict()
        return {"transitions": self._storage[slots]}

    def write(self, slot: int, block: StateDict) -> None:
        transitions = block["transitions"]
        if isinstance(self._storage, FrameStore):
            self._storage.load(self._slots(slot, len(transitions)), PackedTransitions(**block))
            return
        for first, span in ring_spans(slot, self._capacity, transitions):
            self._storage[first : first + len(span)] = span

    def _slots(self, first: int, count: int) -> NDArray[np.int64]:
        return np.arange(first, first + count) % self._capacity
