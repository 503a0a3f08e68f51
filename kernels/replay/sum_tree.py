"""The sum tree of prioritized replay (Schaul et al., 2016), with a fan-out of 16."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.interfaces import Floats, StateDict

FAN_OUT = 16
PRIORITIES, HIGHEST = "replay.priorities", "replay.highest_priority"
LOWEST_PRIORITY, HIGHEST_PRIORITY = 1e-15, 1e15  # With these bounds every slot can be sampled, and no sum overflows.
Slots = NDArray[np.int64]


class TreeSummary(NamedTuple):
    """The sum and the extremes of a tree's leaves."""

    total: float
    lowest: float
    highest: float  # This is the highest so far, which a new slot gets.


class PriorityTree(Protocol):
    """A sum tree on any back end."""

    def insert(self, first: int, count: int) -> None: ...

    def update(self, slots: NDArray[Any], errors: Floats) -> None: ...

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[Any], Floats]:
        """Returns slots, and their importance weights."""

    def summary(self) -> TreeSummary: ...

    def raise_highest(self, highest: float) -> None: ...

    def state(self, filled: int) -> StateDict: ...

    def load(self, leaves: Floats, highest: float) -> None: ...


def level_sizes(capacity: int) -> list[int]:
    """Returns the size of each level from the root to the leaves, padded to whole groups of siblings."""
    groups = math.ceil(capacity / FAN_OUT)
    upper_levels = level_sizes(groups) if groups > 1 else [FAN_OUT]
    return [*upper_levels, FAN_OUT * groups]


class NumpySumTree:
    """A leaf holds its priority to the power alpha, or zero while its slot is empty."""

    def __init__(self, capacity: int, alpha: float, epsilon: float) -> None:
        self._alpha, self._epsilon = alpha, epsilon
        self.sums = [np.zeros(size, np.float32) for size in level_sizes(capacity)]
        self.lowest = [*(np.zeros_like(level) for level in self.sums[:-1]), self.sums[-1]]
        self.highest = 1.0

    def insert(self, first: int, count: int) -> None:
        self._set_leaves(np.arange(first, first + count), np.full(count, self.highest, np.float32))

    def update(self, slots: Slots, errors: Floats) -> None:
        bounded = np.fmin(np.fmax(np.abs(errors) + np.float32(self._epsilon), LOWEST_PRIORITY), HIGHEST_PRIORITY)
        leaves = bounded ** np.float32(self._alpha)
        self.highest = max(self.highest, float(leaves.max()))
        self._set_leaves(slots, leaves)

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[Slots, Floats]:
        """Each level uses its own random number, so that float32 rounding never hides a small leaf."""
        slots = np.zeros(count, np.int64)
        uniforms = random_numbers.uniforms(seed, random_numbers.Stream.REPLAY, update, len(self.sums) - 1, count)
        for level, uniform in zip(self.sums[1:], uniforms, strict=True):
            cumulative = level.reshape(-1, FAN_OUT)[slots].cumsum(1)
            slots = FAN_OUT * slots + (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(1)
        return slots, (self.lowest[0][0] / self.sums[-1][slots]) ** np.float32(beta)

    def summary(self) -> TreeSummary:
        return TreeSummary(float(self.sums[0][0]), float(self.lowest[0][0]), self.highest)

    def raise_highest(self, highest: float) -> None:
        self.highest = max(self.highest, highest)

    def state(self, filled: int) -> StateDict:
        return {PRIORITIES: self.sums[-1][:filled].copy(), HIGHEST: np.array(self.highest, np.float32)}

    def load(self, leaves: Floats, highest: float) -> None:
        self.highest = highest
        self._set_leaves(np.arange(len(leaves)), leaves)

    def _set_leaves(self, nodes: Slots, leaves: Floats) -> None:
        """Each parent is summed again from its children, since adding differences would drift."""
        self.sums[-1][nodes] = leaves
        for level in range(len(self.sums) - 1, 0, -1):
            nodes = np.unique(nodes // FAN_OUT)
            self.sums[level - 1][nodes] = self.sums[level].reshape(-1, FAN_OUT)[nodes].sum(1)
            lowest = self.lowest[level].reshape(-1, FAN_OUT)[nodes]
            self.lowest[level - 1][nodes] = np.where(lowest > 0, lowest, np.inf).min(1)
