"""The host's side of replay.cl: a sum tree on a board, and rows there."""

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.fpga.board import ComputeUnit, FpgaBoard
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, padded
from triga.kernels.fpga.errors import BadBitstream
from triga.kernels.interfaces import Floats
from triga.kernels.opencl.sum_tree import CheckedTree
from triga.kernels.replay.shard import MAX_SAMPLES

_INSERT, _UPDATE, _UPDATE_FROM_LEARNER, _SAMPLE, _GATHER = range(5)


class FpgaSumTree(CheckedTree):
    def __init__(self, board: FpgaBoard, capacity: int, alpha: float, epsilon: float) -> None:
        super().__init__(unit := _manager(board), capacity, alpha, epsilon, MAX_SAMPLES)
        self._unit = unit
        self._slots, self._values = board.buffer(4 * MAX_SAMPLES), board.buffer(4 * MAX_SAMPLES)

    def update_from_learner(self, count: int, trained: cl.Event) -> None:
        """For the slots of the last sample. The channel holds a whole batch, so the learner has not waited."""
        self._launch(_UPDATE_FROM_LEARNER, 0, count, 0, 0, self._alpha, after=[trained])

    def _insert(self, first: int, count: int) -> None:
        self._launch(_INSERT, first, count, 0, 0, 0)

    def _update(self, slots: NDArray[Any], errors: Floats) -> None:
        self._unit.write(self._slots, slots.astype(np.uint32))
        self._unit.write(self._values, errors.astype(np.float32))
        self._launch(_UPDATE, 0, len(slots), 0, 0, self._alpha)

    def _sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[np.uint32], Floats]:
        self._launch(_SAMPLE, 0, count, seed, update, beta)
        return self._unit.read(self._slots, (count,), dtype=np.uint32), self._unit.read(self._values, (count,))

    def _launch(self, *request: float, after: list[cl.Event] | None = None) -> None:
        self._unit.launch(self.buffer, self._slots, self._values, *request, self._epsilon, after=after or ())


class FpgaTransitionStorage:
    """A shard's storage."""

    def __init__(self, board: FpgaBoard, capacity: int, row_size: int) -> None:
        self._board, self._unit = board, _manager(board)
        self._width, self._pitch = row_size, padded(row_size)
        self._rows = board.buffer(4 * capacity * self._pitch)

    def __setitem__(self, slots: slice, rows: Floats) -> None:
        wide = np.pad(rows, [(0, 0), (0, self._pitch - self._width)])
        self._unit.write(self._rows, wide, 4 * slots.start * self._pitch)

    def __getitem__(self, slots: NDArray[Any]) -> Floats:
        if not len(slots):  # a buffer cannot be empty
            return np.zeros((0, self._width), np.float32)
        places, gathered = self._board.buffer(4 * len(slots)), self._board.buffer(4 * len(slots) * self._pitch)
        self._unit.write(places, slots.astype(np.uint32))
        self._unit.launch(self._rows, places, gathered, _GATHER, self._pitch // 16, len(slots), 0, 0, 0, 0)
        return self._unit.read(gathered, (len(slots), self._pitch))[:, : self._width].copy()


def _manager(board: FpgaBoard) -> ComputeUnit:
    if shortfall := board.design.describe_mismatch(REPLAY_REQUIREMENT):
        raise BadBitstream(f"The bitstream on the board {shortfall}.")
    return board.units["manage_replay"]
