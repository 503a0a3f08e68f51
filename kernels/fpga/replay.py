"""The host side of replay.cl: a sum tree and a replay's transitions on a board."""

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, padded
from triga.kernels.interfaces import Floats
from triga.kernels.opencl.sum_tree import CheckedTree
from triga.kernels.replay.shard import MAX_SAMPLES
from triga.kernels.transitions import TransitionDtype, Transitions, as_words, from_words, word_count

_INSERT, _UPDATE, _UPDATE_FROM_LEARNER, _SAMPLE, _GATHER = range(5)


class FpgaSumTree(CheckedTree):
    def __init__(self, board: FpgaBoard, capacity: int, alpha: float, epsilon: float) -> None:
        board.require(REPLAY_REQUIREMENT)
        self._unit = board.units["manage_replay"]
        super().__init__(self._unit, capacity, alpha, epsilon, MAX_SAMPLES)
        self._slots, self._values = board.buffer(4 * MAX_SAMPLES), board.buffer(4 * MAX_SAMPLES)
        self._buffers = self.buffer, self._slots, self._values

    def update_from_learner(self, count: int, trained: cl.Event) -> None:
        """Updates the latest sample's slots with the TD errors in the training unit's channel.

        The channel holds a whole batch, so the training unit never waits for this.
        """
        request = _UPDATE_FROM_LEARNER, 0, count, 0, 0, self._alpha, self._epsilon
        self._unit.launch(*self._buffers, *request, wait_for=[trained])

    def _insert(self, first: int, count: int) -> None:
        self._launch(_INSERT, count, first=first)

    def _update(self, slots: NDArray[Any], errors: Floats) -> None:
        self._unit.write(self._slots, slots.astype(np.uint32))
        self._unit.write(self._values, errors.astype(np.float32))
        self._launch(_UPDATE, len(slots), self._alpha)

    def _sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[np.uint32], Floats]:
        self._launch(_SAMPLE, count, beta, seed=seed, counter=update)
        return self._unit.read(self._slots, (count,), dtype=np.uint32), self._unit.read(self._values, (count,))

    def _launch(
        self, operation: int, count: int, exponent: float = 0, first: int = 0, seed: int = 0, counter: int = 0
    ) -> None:
        self._unit.launch(*self._buffers, operation, first, count, seed, counter, exponent, self._epsilon)


class FpgaTransitionStorage:
    """A replay shard's transitions in the board's memory, each padded to whole vectors."""

    def __init__(self, board: FpgaBoard, capacity: int, dtype: TransitionDtype) -> None:
        board.require(REPLAY_REQUIREMENT)
        self._board, self._unit = board, board.units["manage_replay"]
        self._dtype = dtype
        self._width, self._pitch = word_count(dtype), padded(word_count(dtype))
        self._buffer = board.buffer(4 * capacity * self._pitch)

    def __setitem__(self, slots: slice, transitions: Transitions) -> None:
        with_padding = np.pad(as_words(transitions), [(0, 0), (0, self._pitch - self._width)])
        self._unit.write(self._buffer, with_padding, 4 * slots.start * self._pitch)

    def __getitem__(self, slots: NDArray[Any]) -> Transitions:
        if not len(slots):  # a buffer cannot be empty
            return np.zeros(0, self._dtype)
        slot_buffer, gathered = self._board.buffer(4 * len(slots)), self._board.buffer(4 * len(slots) * self._pitch)
        self._unit.write(slot_buffer, slots.astype(np.uint32))
        self._unit.launch(self._buffer, slot_buffer, gathered, _GATHER, self._pitch // 16, len(slots), 0, 0, 0, 0)
        with_padding = self._unit.read(gathered, (len(slots), self._pitch))
        return from_words(with_padding[:, : self._width], self._dtype)
