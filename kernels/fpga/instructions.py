"""The steps that a unit follows, as board.cl and losses.cl read them, and the passes of a network as such steps."""

from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.fpga.layout import FeatureGrid, WeightLayout, vectors

_IDENTITY, _RELU, _TANH = range(3)


class Opcode(IntEnum):
    FORWARD = 0
    BACKWARD = auto()
    GRADIENT = auto()
    COPIED_GRADIENT = auto()
    UNPACK = auto()
    SPREAD = auto()
    ACTOR_CRITIC_LOSS = auto()
    PICK_ACTIONS = auto()
    AIM_AT_Q = auto()
    Q_LOSS = auto()
    SQUASH = auto()
    AIM_AT_CRITICS = auto()
    CRITICS_LOSS = auto()
    JUDGE = auto()
    UNSQUASH = auto()


class Matrix(NamedTuple):
    start: int = 0
    pitch: int = 0

    def right(self, columns: int) -> "Matrix":
        return Matrix(self.start + columns, self.pitch)


class Instruction(NamedTuple):
    opcode: Opcode
    before: Matrix = Matrix()
    after: Matrix = Matrix()
    slopes: Matrix = Matrix()
    input_grid: FeatureGrid = FeatureGrid(1, 1, 0)
    output_grid: FeatureGrid = FeatureGrid(1, 1, 0)
    window: int = 1
    shift: int = 0
    weights: int = 0
    activation: int = _IDENTITY
    adds: bool = False


class LossArguments(NamedTuple):
    outputs: Matrix = Matrix()
    output_slopes: Matrix = Matrix()
    values: Matrix = Matrix()
    value_slopes: Matrix = Matrix()
    actions: Matrix = Matrix()
    masks: Matrix = Matrix()
    given: Matrix = Matrix()
    action_slopes: Matrix = Matrix()
    options: Matrix = Matrix()
    learnt_slopes: Matrix = Matrix()
    learnt: int = -1
    errors: int = 0
    tallies: int = 0
    choices: int = 0
    dimensions: int = 0
    is_masked: bool = False
    critics: int = 0
    judges: int = 0
    is_gaussian: bool = False
    ent_coef: float = 0.0
    vf_coef: float = 0.0
    target_entropy: float = 0.0
    noise: float = 0.0
    noise_clip: float = 0.0

    def words(self) -> NDArray[np.int32]:
        settings = self._fields.index("ent_coef")
        return np.concatenate([words_of([self[:settings]]), np.array(self[settings:], np.float32).view(np.int32)])


def words_of(records: Iterable[Any]) -> NDArray[np.int32]:
    return np.concatenate([np.ravel(field) for record in records for field in record]).astype(np.int32)


class UnitMemory:
    """A unit's. The samples come first, a row each, so that a batch of any size is one transfer."""

    def __init__(self, most: int, **columns: int) -> None:
        """`columns` are the widths of a sample's parts, in floats."""
        self.most, self.pitch = most, sum(map(vectors, columns.values()))
        self.size = most * self.pitch
        starts = np.cumsum([0, *map(vectors, columns.values())]).tolist()
        self.columns = {name: Matrix(start, self.pitch) for name, start in zip(columns, starts, strict=False)}

    def matrix(self, pitch: int, places: int = 1) -> Matrix:
        """With `places` rows for each sample."""
        return self.row(self.most * places * pitch)._replace(pitch=pitch)

    def row(self, length: int) -> Matrix:
        self.size += length
        return Matrix(self.size - length, length)


class NetworkPasses:
    """One part, with room for its activations and, if it `learns`, their slopes."""

    def __init__(
        self,
        config: AgentConfig,
        layout: WeightLayout,
        name: str,
        memory: UnitMemory,
        learns: bool,
        ends: Iterable[Matrix] = (),
    ) -> None:
        """`ends` are where its outputs and their slopes go, if not in room of its own."""
        self._layers, self._target, self._cnn = (
            layout.layers[name],
            layout.size,
            config.cnn if name == FEATURES else None,
        )
        self.activation = _TANH if name in config.networks and config.networks[name].activation == "tanh" else _RELU
        given = list(ends)
        grids = [layer.after for layer in self._layers[: -1 if given else None]]

        def room(grid: FeatureGrid) -> Matrix:
            return memory.matrix(grid.vectors, grid.height * grid.width)

        self._unpacked = room(self._layers[0].before) if self._cnn else Matrix()
        self._outputs = [*map(room, grids), *given[:1]]
        self._slopes = [*map(room, grids), *given[1:]] if learns else [Matrix()]
        self.outputs, self.output_slopes = self._outputs[-1], self._slopes[-1]

    def forward(self, inputs: Matrix, by_target: bool = False) -> list[Instruction]:
        steps = []
        if self._cnn:
            planes, height, width, _ = self._cnn.image
            grids = {"inner": FeatureGrid(height, width, planes), "outer": self._layers[0].before}
            steps.append(Instruction(Opcode.UNPACK, inputs, self._unpacked, **grids))  # type: ignore[arg-type]
        for number, outputs in enumerate(self._outputs):
            step, is_linear = self._step(Opcode.FORWARD, number, inputs), outputs is self.outputs and not self._cnn
            weights, activation = step.weights + by_target * self._target, _IDENTITY if is_linear else self.activation
            steps.append(step._replace(after=outputs, weights=weights, activation=activation))
        return steps

    def backward(
        self, inputs: Matrix, slopes: Matrix | None = None, activation: int = _IDENTITY, adds: bool = False
    ) -> list[Instruction]:
        """With `slopes`, on to its inputs, which came out of that `activation`."""
        steps = []
        for number in range(len(self._layers) - 1, 0, -1):
            step = self._step(Opcode.BACKWARD, number, inputs)
            inner = step.before._replace(start=self._slopes[number - 1].start)
            steps.append(step._replace(slopes=inner, activation=self.activation))
        if slopes:
            steps.append(
                self._step(Opcode.BACKWARD, 0, inputs)._replace(slopes=slopes, activation=activation, adds=adds)
            )
        return steps

    def gradients(self, inputs: Matrix) -> list[Instruction]:
        return [self._step(Opcode.GRADIENT, number, inputs) for number in range(len(self._layers))]

    def _step(self, action: Opcode, number: int, inputs: Matrix) -> Instruction:
        layer = self._layers[number]
        before = self._unpacked if self._cnn else inputs
        if number:  # a dense layer reads a whole grid as one row
            before = Matrix(self._outputs[number - 1].start, layer.before.vectors)
        after = Matrix() if action == Opcode.FORWARD else self._slopes[number]
        shift = layer.stride.bit_length() - 1
        return Instruction(
            action, before, after, Matrix(), layer.before, layer.after, layer.window, shift, layer.weights
        )
