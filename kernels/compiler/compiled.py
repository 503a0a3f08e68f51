"""The compiler's result. It is the same for every device, batch size and number of threads, and needs no torch."""

import math
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

MAX_PHASES = 8


class StoredTensor(NamedTuple):
    """A parameter or buffer. It has the same place in the online weights, the target weights and the moments."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    phase: int | None  # the one that trains it
    keys: tuple[str, ...]  # of its copies in a checkpoint

    @property
    def is_exact(self) -> bool:
        """Whether it is a single integer, which is stored as a `long`."""
        return math.prod(self.shape) == 1 and not self.dtype.startswith("float")


class CompiledAgent(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """An array that is given as (rows, width) has each row padded to whole vectors."""

    source: str
    tensors: list[StoredTensor]  # in the order of their phases, with those that no optimiser trains last
    constants: list[tuple[int, int, list[float]]]  # the rows, width and values of each member of `Constants`
    scratch: list[tuple[int, int]]  # the members of `Scratch`, which each thread has
    rows: int  # of a thread's chunk of activations
    kept_rows: int  # of each chunk's values that outlast a stage
    widest: int  # the most inputs or outputs of any matmul
    results: int  # the most numbers that a function of one observation returns
    stages: list[int]  # of each phase
    statistics: list[str]  # Each phase's gradient norm comes first.
    activation: str  # the one that the matmul block applies
    multiply_adds: int  # of one sample in an update that runs every phase
    cell: dict[str, int] = {}  # the constants of scan.cl, if the agent is recurrent
    # An agent with a plug-in's code makes these itself. For any other they come from the config.
    optimisers: Any = Field(None, exclude=True)
    initial_state: Any = Field(None, exclude=True)

    def update_flops(self, batch_size: int) -> int:
        return 2 * batch_size * self.multiply_adds


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Returns the rows and the width with which a parameter is stored."""
    return (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, math.prod(shape))
