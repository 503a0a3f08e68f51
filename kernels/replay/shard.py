"""A replay, or one shard of it, apart from its learner. Its rows are folded already, so each stands alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.replay import sum_tree
from triga.kernels.replay.layout import ring_spans
from triga.kernels.replay.storage import RowStorage, StorageBlocks
from triga.kernels.replay.sum_tree import PriorityTree, TreeSummary

MAX_SAMPLES = 65_536  # at a time
Tickets = NDArray[np.int64]


class ShardSample(NamedTuple):
    rows: Floats  # with their importance weights in the last column
    row_numbers: Tickets  # how many rows came before each. A slot's next row has another, so this is its generation


class ReplayShard:
    def __init__(self, capacity: int, storage: RowStorage, tree: PriorityTree | None) -> None:
        self._capacity = capacity
        self._storage = storage
        self._tree = tree
        self.inserted = 0

    @property
    def filled(self) -> int:
        return min(self.inserted, self._capacity)

    def insert(self, rows: Floats) -> None:
        for first, part in ring_spans(self.inserted % self._capacity, self._capacity, rows):
            self._storage[first : first + len(part)] = part
            if self._tree:
                self._tree.insert(first, len(part))
        self.inserted += len(rows)

    def sample(self, seed: int, counter: int, count: int, beta: float) -> ShardSample:
        weights: Any = 1
        if self._tree:
            slots, weights = self._tree.sample(seed, counter, count, beta)
        else:
            slots = random_numbers.below(
                random_numbers.bits_array(seed, random_numbers.Stream.REPLAY, counter, count), self.filled
            )
        rows = self._storage[slots := slots.astype(np.int64)]
        rows[:, -1] = weights
        return ShardSample(rows, slots + (self.inserted - 1 - slots) // self._capacity * self._capacity)

    def prioritize(self, tickets: Tickets, errors: Floats) -> None:
        """An error whose row has been overwritten since it was sampled is dropped."""
        current = tickets >= self.inserted - self._capacity
        if self._tree and current.any():
            self._tree.update(tickets[current] % self._capacity, errors[current])

    def summary(self) -> TreeSummary:
        return self._tree.summary() if self._tree else TreeSummary(self.filled, 1, 1)

    def read(self, first: int, count: int) -> StateDict:
        """A block of rows that it still holds. `first` is a ticket."""
        return StorageBlocks(self._storage, self._capacity).read(first % self._capacity, count)

    def priorities(self) -> StateDict:
        """Oldest first, or nothing if it samples uniformly."""
        if not self._tree:
            return {}
        state = self._tree.state(self.filled)
        return state | {sum_tree.PRIORITIES: np.roll(state[sum_tree.PRIORITIES], -(self.inserted % self._capacity))}

    def load(self, block: StateDict) -> None:
        """Adds saved rows to a new shard. `load_priorities` follows the last block."""
        StorageBlocks(self._storage, self._capacity).write(self.inserted, block)
        self.inserted += len(block["rows"])

    def load_priorities(self, leaves: Floats, highest: float) -> None:
        assert self._tree
        self._tree.load(leaves, highest)


def choose_shards(summaries: Sequence[TreeSummary], seed: int, counter: int, count: int) -> NDArray[np.intp]:
    """The shard that each sample comes from. This is the top level of one tree, with the shards as its children."""
    running = np.cumsum([summary.total for summary in summaries])
    marks = random_numbers.bits_array(seed, random_numbers.Stream.SHARD, counter, count) / 2**32 * running[-1]
    return np.asarray(running.searchsorted(marks, "right"))


def weight_factors(summaries: Sequence[TreeSummary], beta: float) -> list[float]:
    """A shard weighs its samples against its own lowest priority. These make it the lowest of all."""
    lowest = min(summary.lowest for summary in summaries if summary.total)
    return [(lowest / summary.lowest) ** beta if summary.total else 0.0 for summary in summaries]
