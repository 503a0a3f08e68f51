"""A replay, or one shard of it, apart from its learner. Its rows are folded already, so each stands alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels import draws, sum_tree
from triga.kernels.frames import Frames, FrameStore, Packed
from triga.kernels.interfaces import Floats, State
from triga.kernels.replay import spans
from triga.kernels.sum_tree import Summary, Tree

MOST_SAMPLES = 65_536  # at a time
Tickets = NDArray[np.int64]


class Storage(Protocol):
    def __setitem__(self, slots: slice, rows: Floats, /) -> None: ...

    def __getitem__(self, slots: NDArray[Any], /) -> Floats: ...


class Sample(NamedTuple):
    rows: Floats  # with their importance weights in the last column
    tickets: Tickets  # how many rows came before each. A slot's next row has another, so this is its generation


class Shard:
    def __init__(self, capacity: int, storage: Storage, tree: Tree | None) -> None:
        self._capacity = capacity
        self._storage = storage
        self._tree = tree
        self._inserted = 0

    @property
    def filled(self) -> int:
        return min(self._inserted, self._capacity)

    def insert(self, rows: Floats) -> None:
        for first, part in spans(self._inserted % self._capacity, self._capacity, rows):
            self._storage[first : first + len(part)] = part
            if self._tree:
                self._tree.insert(first, len(part))
        self._inserted += len(rows)

    def sample(self, seed: int, counter: int, count: int, beta: float) -> Sample:
        weights: Any = 1
        if self._tree:
            slots, weights = self._tree.sample(seed, counter, count, beta)
        else:
            slots = draws.below(draws.block(seed, draws.Stream.REPLAY, counter, count), self.filled)
        rows = self._storage[slots := slots.astype(np.int64)]
        rows[:, -1] = weights
        return Sample(rows, slots + (self._inserted - 1 - slots) // self._capacity * self._capacity)

    def prioritize(self, tickets: Tickets, errors: Floats) -> None:
        """An error whose row has been overwritten since it was sampled is dropped."""
        current = tickets >= self._inserted - self._capacity
        if self._tree and current.any():
            self._tree.update(tickets[current] % self._capacity, errors[current])

    def summary(self) -> Summary:
        return self._tree.summary() if self._tree else Summary(self.filled, 1, 1)

    def state(self) -> State:
        """Oldest first."""
        slots = np.arange(self._inserted - self.filled, self._inserted) % self._capacity
        storage = self._storage
        state = storage.packed(slots)._asdict() if isinstance(storage, FrameStore) else {"rows": storage[slots]}
        if self._tree:
            state |= (priorities := self._tree.state(self.filled))
            state[sum_tree.PRIORITIES] = priorities[sum_tree.PRIORITIES][slots]
        return state

    def load(self, rows: Floats, leaves: Floats, highest: float, frames: Frames | None = None) -> None:
        rows, leaves = rows[-self._capacity :], leaves[-self._capacity :]
        if isinstance(self._storage, FrameStore) and frames is not None:
            self._storage.load(Packed(rows, frames))
        else:
            self._storage[0 : len(rows)] = rows
        self._inserted = len(rows)
        if self._tree:
            self._tree.load(leaves, highest)


def choose_shards(summaries: Sequence[Summary], seed: int, counter: int, count: int) -> NDArray[np.intp]:
    """The shard that each sample comes from. This is the top level of one tree, with the shards as its children."""
    running = np.cumsum([summary.total for summary in summaries])
    marks = draws.block(seed, draws.Stream.SHARD, counter, count) / 2**32 * running[-1]
    return np.asarray(running.searchsorted(marks, "right"))


def weight_factors(summaries: Sequence[Summary], beta: float) -> list[float]:
    """A shard weighs its samples against its own lowest priority. These make it the lowest of all."""
    lowest = min(summary.lowest for summary in summaries if summary.total)
    return [(lowest / summary.lowest) ** beta if summary.total else 0.0 for summary in summaries]
