"""One agent's networks on a board: the host's side of learner.cl."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from triga.kernels import networks
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import AgentConfig
from triga.kernels.fpga import programs
from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.design import GRADIENT_DEPTH, BitstreamRequirement
from triga.kernels.fpga.errors import BadBitstream
from triga.kernels.fpga.instructions import UnitMemory, words_of
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.interfaces import Floats, StateDict

ROW_BYTES = 64
_RECEIVES, _RMS_PROP, _ADAM = 1, 2, 4
_GRADIENT, _FIRST_MOMENT, _SECOND_MOMENT, _NORMS = range(4)  # in what the optimiser keeps


class BoardNetworks:
    """Training is only enqueued. Whatever reads its results waits for it."""

    def __init__(self, config: AgentConfig, board: FpgaBoard, most_inferred: int) -> None:
        if shortfall := board.design.describe_mismatch(BitstreamRequirement.for_config(config)):
            raise BadBitstream(f"The bitstream on the board {shortfall}.")
        self.config, self.layout = config, WeightLayout(config)
        self.steps = [0] * len(config.phases)
        self._spans = [self.layout.span_of(phase) for phase in config.phases]
        self._inference = programs.inference_program(config, self.layout, most_inferred)
        self._training = training = programs.training_program(config, self.layout)
        self._bytes = ROW_BYTES * self.layout.size
        if 16 * max(training.memory.size, self._inference.memory.size, 3 * self.layout.size) >= 2**31:
            raise MemoryError("The networks and their batch need more than the 8 GB that the kernels can address.")
        self._infers, self._trains, self._optimises = (board.units[name] for name in ("infer", "train", "optimise"))
        self.weights = self._optimises.zeros(2 * self._bytes)  # the targets follow the online ones
        self._kept = self._optimises.zeros(_NORMS * self._bytes + ROW_BYTES)
        self._inference_steps = self._infers.holding(words_of(self._inference.instructions))
        self._inference_memory = self._infers.zeros(ROW_BYTES * self._inference.memory.size)
        self._phases = [self._trains.holding(words_of(steps)) for steps in training.phases]
        self._heads = self._trains.holding(training.heads.words())
        self._memory = self._trains.zeros(ROW_BYTES * training.memory.size)
        self._trains.write(self._memory, np.array(config.choices, np.float32), ROW_BYTES * training.heads.options.start)
        self._samples = 0
        self._tallied: Counter[int] = Counter()  # by phase
        self._stepped: Counter[int] = Counter()
        self.written: list[cl.Event] = []  # the last command that changes `weights`
        self.load_state(config.initial_state())

    def new_snapshot(self) -> cl.Buffer:
        return self._optimises.zeros(self._bytes)

    def copy_to(self, snapshot: cl.Buffer) -> cl.Event:
        """After every step so far, and so after whatever training read that snapshot."""
        return self._optimises.copy(self.weights, snapshot)

    def infer(self, observations: Floats, groups: Sequence[tuple[int, cl.Buffer, Sequence[cl.Event]]]) -> Floats:
        """Each group is so many of the observations, their weights, and what those must wait for."""
        plan, unit, first = self._inference, self._infers, 0
        unit.write(self._inference_memory, _rows(plan.memory, observations=observations[:, : self.config.features]))
        for count, weights, after in groups:
            unit.launch(
                self._inference_steps,
                weights,
                self._inference_memory,
                len(plan.instructions),
                first,
                count,
                after=after,
            )
            first += count
        results = unit.read(self._inference_memory, (first, 16 * plan.results.pitch), ROW_BYTES * plan.results.start)
        return results[:, plan.cells]

    def infer_online(self, observations: Floats) -> Floats:
        return self.infer(observations, [(len(observations), self.weights, self.written)])

    def give(self, **columns: Floats) -> None:
        """A batch, for the phases that follow."""
        self._trains.write(self._memory, rows := _rows(self._training.memory, **columns))
        self._samples = len(rows)

    def train(
        self,
        phase: int,
        weights: cl.Buffer,
        after: Sequence[cl.Event],
        progress: float | None,
        skipped: int = 0,
        feeds_tree: bool = False,
    ) -> cl.Event:
        """The phase's gradient at those weights, and with `progress`, a step of the shared ones."""
        count, counter = len(self._training.phases[phase]), 2 * self.steps[0] + phase
        buffers = self._phases[phase], self._heads, weights, self._memory
        found = self._trains.launch(
            *buffers, count, self._samples, self.config.seed, counter, skipped, feeds_tree, after=after
        )
        self._tallied[phase] += 1
        # A gradient that fits the channel cannot stall its sender. The emulator would spin while it waited for one.
        self._optimise(phase, _RECEIVES, progress, [found] * (len(self._spans[phase]) <= GRADIENT_DEPTH))
        return found

    def gradients(self, phase: int) -> StateDict:
        return self.layout.unpack(self._read(self._kept, _GRADIENT), self.config.phases[phase])

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self._optimises.write(self._kept, self.layout.pack(gradients))
        self._optimise(phase, 0, progress)

    def follow(self, tau: float) -> None:
        rows = self.layout.span_of(name for name in self.config.parts if name in self.config.targets).stop
        self.written = [self._optimises.launch(self.weights, self._kept, self.layout.size, *[0] * 8, rows, tau)]

    def errors(self, count: int) -> Floats:
        return self._trains.read(self._memory, (count,), ROW_BYTES * self._training.heads.errors)

    def finish(self) -> None:
        self._trains.finish()
        self._optimises.finish()

    def take_statistics(self) -> dict[str, float]:
        sums = []
        places = (self._trains, self._memory, ROW_BYTES * self._training.heads.tallies)
        for unit, buffer, offset in (places, (self._optimises, self._kept, _NORMS * self._bytes)):
            sums.append(unit.read(buffer, (16,), offset).tolist())
            unit.write(buffer, np.zeros(16, np.float32), offset)
        named, norms = self._training.statistics, ["critic_grad_norm", "actor_grad_norm"]
        means = {it: sums[0][slot] / count for at, count in self._tallied.items() for it, slot in named[at].items()}
        means |= {norms[at] if len(named) > 1 else "grad_norm": sums[1][at] / it for at, it in self._stepped.items()}
        self._tallied.clear()
        self._stepped.clear()
        return means

    def policy(self) -> StateDict:
        return self.layout.unpack(self._read(self.weights, 0), self.config.acting_parts)

    def load_policy(self, arrays: StateDict) -> None:
        held = self.layout.unpack(self._read(self.weights, 0), self.config.parts)
        self._optimises.write(self.weights, self.layout.pack(held | arrays))
        self._optimises.finish()

    def state(self) -> StateDict:
        state: StateDict = {networks.STEPS: np.array(self.steps, np.int64)}
        for copy, (buffer, place) in self._homes().items():
            parts = self.config.targets if copy == networks.TARGET else self.config.parts
            state |= networks.with_prefix(copy, self.layout.unpack(self._read(buffer, place), parts))
        return state

    def load_state(self, state: StateDict) -> None:
        self.steps = state[networks.STEPS].tolist()
        for copy, (buffer, place) in self._homes().items():
            self._optimises.write(buffer, self.layout.pack(networks.under_prefix(copy, state)), place * self._bytes)
        self._optimises.finish()

    def _homes(self) -> dict[str, tuple[cl.Buffer, int]]:
        homes = (self.weights, 0), (self.weights, 1), (self._kept, _FIRST_MOMENT), (self._kept, _SECOND_MOMENT)
        return dict(zip(networks.COPIES, homes, strict=True))

    def _read(self, buffer: cl.Buffer, place: int) -> Floats:
        return self._optimises.read(buffer, (self._bytes // 4,), place * self._bytes)

    def _optimise(self, phase: int, duties: int, progress: float | None, after: Sequence[cl.Event] = ()) -> None:
        config, span, rate, correction, epsilon = self.config, self._spans[phase], 0.0, 1.0, 0.0
        if progress is not None:
            self.steps[phase] += 1
            self._stepped[phase] += 1
            rate, is_on_policy = config.learning_rate.at(progress), isinstance(config, ActorCriticConfig)
            if isinstance(config, ActorCriticConfig) and config.rms_prop_epsilon is not None:
                duties, epsilon = duties | _RMS_PROP, config.rms_prop_epsilon
            else:
                duties, epsilon = duties | _ADAM, 1e-5 if is_on_policy else 1e-8
                rate, correction = rate / (1 - 0.9 ** self.steps[phase]), math.sqrt(1 - 0.999 ** self.steps[phase])
        where = self.weights, self._kept, self.layout.size, span.start, len(span)
        settings = duties, phase, rate, correction, epsilon, min(config.max_grad_norm, 3e38)
        self.written = [self._optimises.launch(*where, *settings, 0, 0, after=after)]


def _rows(memory: UnitMemory, **columns: Floats) -> Floats:
    """Columns that this memory has no use for are left out."""
    if not 0 < (count := len(columns["observations"])) <= memory.most:
        raise ValueError(f"The unit has room for 1 to {memory.most} samples, and was given {count}.")
    rows = np.zeros((count, 16 * memory.pitch), np.float32)
    for name in columns.keys() & memory.columns.keys():
        first = 16 * memory.columns[name].start
        rows[:, first : first + columns[name].shape[1]] = columns[name]
    return rows
