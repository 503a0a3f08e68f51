"""The instructions that a compute unit runs, as board.cl and losses.cl read them, and the memory that they address."""

from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.fpga.layout import FeatureGrid, vectors

IDENTITY, RELU, TANH = range(3)  # the activations of maths.cl


class Opcode(IntEnum):
    FORWARD = 0
    BACKWARD = auto()
    GRADIENT = auto()
    COPIED_GRADIENT = auto()  # sends a gradient that a loss has computed itself
    UNPACK = auto()  # converts images from bytes to floats
    BROADCAST = auto()  # copies a row of the weights to every sample
    ACTOR_CRITIC_LOSS = auto()
    GREEDY_ACTIONS = auto()
    Q_TARGETS = auto()
    Q_LOSS = auto()
    SQUASH = auto()
    CRITIC_TARGETS = auto()
    CRITIC_LOSS = auto()
    ACTOR_LOSS = auto()
    SQUASH_BACKWARD = auto()


class Matrix(NamedTuple):
    """A matrix in a unit's memory. Its row r starts at vector `start + r * pitch`."""

    start: int = 0
    pitch: int = 0

    def from_column(self, column: int) -> "Matrix":
        return Matrix(self.start + column, self.pitch)


class Instruction(NamedTuple):
    """The fields of board.cl's Instruction."""

    opcode: Opcode
    inputs: Matrix = Matrix()
    outputs: Matrix = Matrix()
    input_grads: Matrix = Matrix()
    input_grid: FeatureGrid = FeatureGrid(1, 1, 0)
    output_grid: FeatureGrid = FeatureGrid(1, 1, 0)
    window: int = 1
    log2_stride: int = 0
    weights: int = 0
    activation: int = IDENTITY
    accumulates: bool = False


class LossArguments(NamedTuple):
    """The fields of losses.cl's LossArguments. Those from `ent_coef` on are floats."""

    outputs: Matrix = Matrix()
    output_grads: Matrix = Matrix()
    values: Matrix = Matrix()
    value_grads: Matrix = Matrix()
    actions: Matrix = Matrix()
    masks: Matrix = Matrix()
    batch_scalars: Matrix = Matrix()
    action_grads: Matrix = Matrix()
    options: Matrix = Matrix()
    parameter_grads: Matrix = Matrix()
    parameter_row: int = -1
    errors: int = 0
    statistics: int = 0
    choices: int = 0
    dimensions: int = 0
    is_masked: bool = False
    critics: int = 0
    actor_critics: int = 0
    is_gaussian: bool = False
    ent_coef: float = 0.0
    vf_coef: float = 0.0
    target_entropy: float = 0.0
    noise: float = 0.0
    noise_clip: float = 0.0

    def encode(self) -> NDArray[np.int32]:
        first_float = self._fields.index("ent_coef")
        floats = np.array(self[first_float:], np.float32)
        return np.concatenate([encode_records([self[:first_float]]), floats.view(np.int32)])


def encode_records(records: Iterable[Any]) -> NDArray[np.int32]:
    """Flattens tuples of integers into the words of their C structs."""
    return np.concatenate([np.ravel(field) for record in records for field in record]).astype(np.int32)


class UnitMemory:
    """Allocates a compute unit's memory. The samples come first, a row each, so that any batch is one transfer."""

    def __init__(self, max_samples: int, **widths: int) -> None:
        """`widths` names the columns of a sample, with their sizes in floats."""
        self.max_samples = max_samples
        self.pitch = sum(map(vectors, widths.values()))
        self.size = max_samples * self.pitch
        self.columns: dict[str, Matrix] = {}
        start = 0
        for name, width in widths.items():
            self.columns[name] = Matrix(start, self.pitch)
            start += vectors(width)

    def allocate_matrix(self, pitch: int, rows_per_sample: int = 1) -> Matrix:
        return self.allocate_row(self.max_samples * rows_per_sample * pitch)._replace(pitch=pitch)

    def allocate_row(self, length: int) -> Matrix:
        self.size += length
        return Matrix(self.size - length, length)
