"""Priorities in a tree of fan-out 16 (Schaul et al., 2016): the reference for opencl/sum_tree.cl."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.interfaces import Floats, StateDict

FAN_OUT = 16
PRIORITIES, HIGHEST = "replay.priorities", "replay.highest_priority"
LOWEST_PRIORITY, HIGHEST_PRIORITY = 1e-15, 1e15  # so that no slot is lost to sampling, and no sum overflows
Slots = NDArray[np.int64]


class TreeSummary(NamedTuple):
    """Of a tree's leaves."""

    total: float
    lowest: float
    highest: float  # so far, which is what a new slot gets


class PriorityTree(Protocol):
    def insert(self, first: int, count: int) -> None: ...

    def update(self, slots: NDArray[Any], errors: Floats) -> None: ...

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[Any], Floats]: ...

    def summary(self) -> TreeSummary: ...

    def raise_highest(self, highest: float) -> None: ...

    def state(self, filled: int) -> StateDict: ...

    def load(self, leaves: Floats, highest: float) -> None: ...


def level_sizes(capacity: int) -> list[int]:
    """From the root to the leaves, each padded to whole groups of siblings."""
    groups = math.ceil(capacity / FAN_OUT)
    return [*(level_sizes(groups) if groups > 1 else [FAN_OUT]), FAN_OUT * groups]


class NumpySumTree:
    """A leaf holds its priority to the power alpha, or zero while it is empty."""

    def __init__(self, capacity: int, alpha: float, epsilon: float) -> None:
        self._alpha, self._epsilon = alpha, epsilon
        self.sums = [np.zeros(size, np.float32) for size in level_sizes(capacity)]
        self.lowest = [*(np.zeros_like(level) for level in self.sums[:-1]), self.sums[-1]]
        self.highest = 1.0

    def insert(self, first: int, count: int) -> None:
        self._set(np.arange(first, first + count), np.full(count, self.highest, np.float32))

    def update(self, slots: Slots, errors: Floats) -> None:
        bounded = np.fmin(np.fmax(np.abs(errors) + np.float32(self._epsilon), LOWEST_PRIORITY), HIGHEST_PRIORITY)
        leaves = bounded ** np.float32(self._alpha)
        self.highest = max(self.highest, float(leaves.max()))
        self._set(slots, leaves)

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[Slots, Floats]:
        """Slots, and their importance weights. Each level has its own draw, so float32 loses no small leaf."""
        slots = np.zeros(count, np.int64)
        uniforms = random_numbers.uniforms(seed, random_numbers.Stream.REPLAY, update, len(self.sums) - 1, count)
        for level, uniform in zip(self.sums[1:], uniforms, strict=True):
            children = level.reshape(-1, FAN_OUT)[slots]
            running = children.cumsum(1)
            slots = FAN_OUT * slots + (running > uniform[:, None] * running[:, -1:]).argmax(1)
        return slots, (self.lowest[0][0] / self.sums[-1][slots]) ** np.float32(beta)

    def summary(self) -> TreeSummary:
        return TreeSummary(float(self.sums[0][0]), float(self.lowest[0][0]), self.highest)

    def raise_highest(self, highest: float) -> None:
        self.highest = max(self.highest, highest)

    def state(self, filled: int) -> StateDict:
        return {PRIORITIES: self.sums[-1][:filled].copy(), HIGHEST: np.array(self.highest, np.float32)}

    def load(self, leaves: Floats, highest: float) -> None:
        self.highest = highest
        self._set(np.arange(len(leaves)), leaves)

    def _set(self, nodes: Slots, leaves: Floats) -> None:
        """Parents are summed afresh: adding differences would drift."""
        self.sums[-1][nodes] = leaves
        for level in range(len(self.sums) - 1, 0, -1):
            nodes = np.unique(nodes // FAN_OUT)
            self.sums[level - 1][nodes] = self.sums[level].reshape(-1, FAN_OUT)[nodes].sum(1)
            lowest = self.lowest[level].reshape(-1, FAN_OUT)[nodes]
            self.lowest[level - 1][nodes] = np.where(lowest > 0, lowest, np.inf).min(1)
