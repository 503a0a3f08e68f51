"""A replay, or one shard of it, that is apart from its learner. It holds n-step transitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.random_numbers import Stream
from triga.kernels.replay.layout import ring_spans
from triga.kernels.replay.storage import StorageBlocks, TransitionStorage
from triga.kernels.replay.sum_tree import PRIORITIES, PriorityTree, TreeSummary
from triga.kernels.transitions import Transitions

MAX_SAMPLES = 65_536  # One request samples at most this many transitions.


class ShardSample(NamedTuple):
    transitions: Transitions
    weights: Floats  # importance weights
    numbers: NDArray[np.int64]  # Unlike a slot, a number in the order of insertion is never reused.


class ReplayShard:
    def __init__(self, capacity: int, storage: TransitionStorage, tree: PriorityTree | None) -> None:
        self._capacity = capacity
        self._storage = storage
        self._tree = tree
        self.inserted = 0

    @property
    def filled(self) -> int:
        return min(self.inserted, self._capacity)

    def insert(self, transitions: Transitions) -> None:
        for first, span in ring_spans(self.inserted % self._capacity, self._capacity, transitions):
            self._storage[first : first + len(span)] = span
            if self._tree:
                self._tree.insert(first, len(span))
        self.inserted += len(transitions)

    def sample(self, seed: int, counter: int, count: int, beta: float) -> ShardSample:
        if self._tree:
            slots, weights = self._tree.sample(seed, counter, count, beta)
        else:
            slots = random_numbers.below(random_numbers.bits_array(seed, Stream.REPLAY, counter, count), self.filled)
            weights = np.ones(count, np.float32)
        slots = slots.astype(np.int64)
        times_overwritten = (self.inserted - 1 - slots) // self._capacity
        return ShardSample(self._storage[slots], weights, slots + times_overwritten * self._capacity)

    def prioritize(self, numbers: NDArray[np.int64], td_errors: Floats) -> None:
        """The error of a transition that was overwritten since it was sampled is dropped."""
        is_stored = numbers >= self.inserted - self._capacity
        if self._tree and is_stored.any():
            self._tree.update(numbers[is_stored] % self._capacity, td_errors[is_stored])

    def summary(self) -> TreeSummary:
        return self._tree.summary() if self._tree else TreeSummary(self.filled, 1, 1)

    def read(self, first_number: int, count: int) -> StateDict:
        """Returns a block of transitions, which it must still hold."""
        return StorageBlocks(self._storage, self._capacity).read(first_number % self._capacity, count)

    def priorities(self) -> StateDict:
        """Returns the priorities, oldest first, or nothing if it samples uniformly."""
        if not self._tree:
            return {}
        state = self._tree.state(self.filled)
        return state | {PRIORITIES: np.roll(state[PRIORITIES], -(self.inserted % self._capacity))}

    def load(self, block: StateDict) -> None:
        """Adds saved transitions to a new shard. Call `load_priorities` after the last block."""
        StorageBlocks(self._storage, self._capacity).write(self.inserted, block)
        self.inserted += len(block["transitions"])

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
