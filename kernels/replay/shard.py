"""A replay, or one shard of it, that is apart from its learner. Its rows already have their n-step returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.random_numbers import Stream
from triga.kernels.replay.layout import ring_spans
from triga.kernels.replay.storage import RowStorage, StorageBlocks
from triga.kernels.replay.sum_tree import PRIORITIES, PriorityTree, TreeSummary

MAX_SAMPLES = 65_536  # One request samples at most this many rows.


class ShardSample(NamedTuple):
    rows: Floats  # The last column is the importance weight.
    row_numbers: NDArray[np.int64]  # Unlike a slot, a row's number in the order of insertion is never reused.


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
        for first, span in ring_spans(self.inserted % self._capacity, self._capacity, rows):
            self._storage[first : first + len(span)] = span
            if self._tree:
                self._tree.insert(first, len(span))
        self.inserted += len(rows)

    def sample(self, seed: int, counter: int, count: int, beta: float) -> ShardSample:
        weights: Any = 1
        if self._tree:
            slots, weights = self._tree.sample(seed, counter, count, beta)
        else:
            slots = random_numbers.below(random_numbers.bits_array(seed, Stream.REPLAY, counter, count), self.filled)
        slots = slots.astype(np.int64)
        rows = self._storage[slots]
        rows[:, -1] = weights
        times_overwritten = (self.inserted - 1 - slots) // self._capacity
        return ShardSample(rows, slots + times_overwritten * self._capacity)

    def prioritize(self, row_numbers: NDArray[np.int64], td_errors: Floats) -> None:
        """The error of a row that was overwritten since it was sampled is dropped."""
        is_stored = row_numbers >= self.inserted - self._capacity
        if self._tree and is_stored.any():
            self._tree.update(row_numbers[is_stored] % self._capacity, td_errors[is_stored])

    def summary(self) -> TreeSummary:
        return self._tree.summary() if self._tree else TreeSummary(self.filled, 1, 1)

    def read(self, first_row_number: int, count: int) -> StateDict:
        """Returns a block of rows, which it must still hold."""
        return StorageBlocks(self._storage, self._capacity).read(first_row_number % self._capacity, count)

    def priorities(self) -> StateDict:
        """Returns the priorities, oldest first, or nothing if it samples uniformly."""
        if not self._tree:
            return {}
        state = self._tree.state(self.filled)
        return state | {PRIORITIES: np.roll(state[PRIORITIES], -(self.inserted % self._capacity))}

    def load(self, block: StateDict) -> None:
        """Adds saved rows to a new shard. Call `load_priorities` after the last block."""
        StorageBlocks(self._storage, self._capacity).write(self.inserted, block)
        self.inserted += len(block["rows"])

    def load_priorities(self, leaves: Floats, highest: float) -> None:
        assert self._tree
        self._tree.load(leaves, highest)


def choose_shards(summaries: Sequence[TreeSummary], seed: int, counter: int, count: int) -> NDArray[np.intp]:
    """Returns the shard of each sample. This is the top level of one sum tree, whose children are the shards."""
    cumulative = np.cumsum([summary.total for summary in summaries])
    targets = random_numbers.bits_array(seed, Stream.SHARD, counter, count) / 2**32 * cumulative[-1]
    return np.asarray(cumulative.searchsorted(targets, "right"))


def weight_factors(summaries: Sequence[TreeSummary], beta: float) -> list[float]:
    """A shard's weights are relative to its own lowest priority. These factors relate them to the lowest of all."""
    lowest = min(summary.lowest for summary in summaries if summary.total)
    return [(lowest / summary.lowest) ** beta if summary.total else 0.0 for summary in summaries]
