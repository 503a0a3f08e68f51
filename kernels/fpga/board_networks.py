"""One agent's networks on a board: the host side of learner.cl."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from triga.kernels import networks
from triga.kernels.config import AgentConfig
from triga.kernels.fpga import programs
from triga.kernels.fpga.board import ComputeUnit, FpgaBoard
from triga.kernels.fpga.design import GRADIENT_DEPTH, BitstreamRequirement
from triga.kernels.fpga.instructions import LossArguments, UnitMemory, encode_records
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.schedules import as_schedule

_ROW_BYTES = 64
_ENT_COEF_OFFSET = encode_records([LossArguments()[: LossArguments._fields.index("ent_coef")]]).nbytes
_RECEIVE_GRADIENT, _RMS_PROP, _ADAM = 1, 2, 4  # the optimiser's flags
_ONLINE, _TARGET = range(2)  # the sections of the weights
_GRADIENT, _FIRST_MOMENT, _SECOND_MOMENT, _NORMS = range(4)  # the sections of the optimiser's state


class BoardWeights(NamedTuple):
    """The online weights, or a snapshot of them."""

    buffer: cl.Buffer
    wait_for: Sequence[cl.Event]  # the latest command that changes the buffer


class _OptimiserArguments(NamedTuple):
    """The arguments of learner.cl's `optimise`, from `start` on. The defaults do nothing."""

    start: int = 0
    rows: int = 0
    flags: int = 0
    phase: int = 0
    rate: float = 0.0
    correction: float = 1.0
    epsilon: float = 0.0
    max_norm: float = 0.0
    target_rows: int = 0
    tau: float = 0.0


class BoardNetworks:
    """The base of the agents whose networks are on a board. Training is only enqueued, and reading a result waits."""

    def __init__(self, config: AgentConfig, board: FpgaBoard, max_inferred: int) -> None:
        board.require(BitstreamRequirement.for_config(config))
        self._config = config
        self._layout = layout = WeightLayout(config)
        self._phase_spans = [layout.span_of(phase) for phase in config.phases]
        self._section_bytes = _ROW_BYTES * layout.size
        self._inference = inference = programs.inference_program(config, layout, max_inferred)
        self._training = training = programs.training_program(config, layout)
        if 16 * max(training.memory.size, inference.memory.size, 3 * layout.size) >= 2**31:
            raise MemoryError("The networks and their batch need more than the 8 GB that the kernels can address.")

        self._optimiser = board.units["optimise"]
        self._weights = self._optimiser.zeros(2 * self._section_bytes)
        self._optimiser_state = self._optimiser.zeros(_NORMS * self._section_bytes + _ROW_BYTES)

        self._inference_unit = unit = board.units["infer"]
        self._inference_instructions = unit.upload(encode_records(inference.instructions))
        self._inference_memory = unit.zeros(_ROW_BYTES * inference.memory.size)

        self._training_unit = unit = board.units["train"]
        self._phase_instructions = [unit.upload(encode_records(phase)) for phase in training.phases]
        self._loss_arguments = unit.upload(training.loss_arguments.encode())
        self._ent_coef = as_schedule(getattr(config, "ent_coef", 0.0))
        self._sent_ent_coef = training.loss_arguments.ent_coef
        self._training_memory = unit.zeros(_ROW_BYTES * training.memory.size)
        options_offset = _ROW_BYTES * training.loss_arguments.options.start
        unit.write(self._training_memory, np.array(config.choices, np.float32), options_offset)

        self.steps = [0] * len(config.phases)
        self.online = BoardWeights(self._weights, [])
        self._batch_size = 0
        # By phase, since the statistics were last taken.
        self._loss_counts: Counter[int] = Counter()
        self._step_counts: Counter[int] = Counter()
        BoardNetworks.load_state(self, config.initial_state())  # A subclass's method may load a normaliser too.

    @property
    def updates(self) -> int:
        return self.steps[0]

    def new_snapshot(self) -> cl.Buffer:
        return self._optimiser.zeros(self._section_bytes)

    def copy_to(self, snapshot: cl.Buffer) -> BoardWeights:
        """The copy is queued after every optimiser step so far, and so after any training that reads the snapshot."""
        return BoardWeights(snapshot, [self._optimiser.copy(self._weights, snapshot)])

    def infer(self, observations: Floats, groups: Sequence[tuple[int, BoardWeights]]) -> Floats:
        """Each group is a number of consecutive observations, and the weights that they go through."""
        program, unit, memory = self._inference, self._inference_unit, self._inference_memory
        unit.write(memory, _pack_samples(program.memory, observations=observations[:, : self._config.features]))
        first = 0
        for samples, weights in groups:
            buffers = self._inference_instructions, weights.buffer, memory
            unit.launch(*buffers, len(program.instructions), first, samples, wait_for=weights.wait_for)
            first += samples
        results = unit.read(memory, (first, 16 * program.results.pitch), _ROW_BYTES * program.results.start)
        return results[:, program.result_indices]

    def infer_online(self, observations: Floats) -> Floats:
        return self.infer(observations, [(len(observations), self.online)])

    def upload_columns(self, **columns: Floats) -> None:
        """Sends the batch that the following calls of `train` use."""
        samples = _pack_samples(self._training.memory, **columns)
        self._training_unit.write(self._training_memory, samples)
        self._batch_size = len(samples)

    def train(
        self,
        phase: int,
        weights: BoardWeights,
        progress: float,
        first: int = 0,
        feeds_tree: bool = False,
        applies: bool = True,
    ) -> cl.Event:
        """Computes a phase's gradient at `weights`. With `applies`, it also steps the online weights.

        For a part of a batch, `first` is its offset in the batch.
        """
        self._send_ent_coef(progress)
        buffers = self._phase_instructions[phase], self._loss_arguments, weights.buffer, self._training_memory
        sizes = len(self._training.phases[phase]), self._batch_size
        noise_key = self._config.seed, 2 * self.updates + phase, first
        trained = self._training_unit.launch(*buffers, *sizes, *noise_key, feeds_tree, wait_for=weights.wait_for)
        self._loss_counts[phase] += 1
        # A gradient that fits the channel cannot stall its sender, so the optimiser can start after the training unit
        # has finished. The emulator would otherwise spin on the empty channel.
        fits_channel = len(self._phase_spans[phase]) <= GRADIENT_DEPTH
        self._optimise(phase, _RECEIVE_GRADIENT, progress if applies else None, [trained] if fits_channel else [])
        return trained

    def read_gradients(self, phase: int) -> StateDict:
        return self._layout.unpack(self._read_section(self._optimiser_state, _GRADIENT), self._config.phases[phase])

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self._optimiser.write(self._optimiser_state, self._layout.pack(gradients))
        self._optimise(phase, 0, progress)

    def move_target(self, tau: float) -> None:
        rows = self._layout.span_of(name for name in self._config.parts if name in self._config.targets).stop
        self._launch_optimiser(_OptimiserArguments(target_rows=rows, tau=tau))

    def td_errors(self, count: int) -> Floats:
        offset = _ROW_BYTES * self._training.loss_arguments.errors
        return self._training_unit.read(self._training_memory, (count,), offset)

    def finish(self) -> None:
        self._training_unit.finish()
        self._optimiser.finish()

    def take_statistics(self) -> dict[str, float]:
        offset = _ROW_BYTES * self._training.loss_arguments.statistics
        loss_sums = _take_sums(self._training_unit, self._training_memory, offset)
        norm_sums = _take_sums(self._optimiser, self._optimiser_state, _NORMS * self._section_bytes)
        norm_names = ["critic_grad_norm", "actor_grad_norm"] if len(self.steps) > 1 else ["grad_norm"]
        means = {}
        for phase, count in self._loss_counts.items():
            for name, index in self._training.statistics[phase].items():
                means[name] = loss_sums[index] / count
        means |= {norm_names[phase]: norm_sums[phase] / count for phase, count in self._step_counts.items()}
        self._loss_counts.clear()
        self._step_counts.clear()
        return means

    def policy(self) -> StateDict:
        return self._layout.unpack(self._read_section(self._weights, _ONLINE), self._config.acting_parts)

    def load_policy(self, state: StateDict) -> None:
        current = self._layout.unpack(self._read_section(self._weights, _ONLINE), self._config.parts)
        self._optimiser.write(self._weights, self._layout.pack(current | state))
        self._optimiser.finish()

    def state(self) -> StateDict:
        state: StateDict = {networks.STEPS: np.array(self.steps, np.int64)}
        for copy, (buffer, section) in self._sections().items():
            parts = self._config.targets if copy == networks.TARGET else self._config.parts
            state |= networks.with_prefix(copy, self._layout.unpack(self._read_section(buffer, section), parts))
        return state

    def load_state(self, state: StateDict) -> None:
        self.steps = state[networks.STEPS].tolist()
        for copy, (buffer, section) in self._sections().items():
            packed = self._layout.pack(networks.under_prefix(copy, state))
            self._optimiser.write(buffer, packed, section * self._section_bytes)
        self._optimiser.finish()

    def _sections(self) -> dict[str, tuple[cl.Buffer, int]]:
        return {
            networks.ONLINE: (self._weights, _ONLINE),
            networks.TARGET: (self._weights, _TARGET),
            networks.FIRST_MOMENT: (self._optimiser_state, _FIRST_MOMENT),
            networks.SECOND_MOMENT: (self._optimiser_state, _SECOND_MOMENT),
        }

    def _read_section(self, buffer: cl.Buffer, section: int) -> Floats:
        return self._optimiser.read(buffer, (self._section_bytes // 4,), section * self._section_bytes)

    def _send_ent_coef(self, progress: float) -> None:
        """The write is queued behind the unit's earlier launches, so those still read the earlier value."""
        ent_coef = self._ent_coef.at(progress)
        if ent_coef != self._sent_ent_coef:
            self._training_unit.write(self._loss_arguments, np.array([ent_coef], np.float32), _ENT_COEF_OFFSET)
            self._sent_ent_coef = ent_coef

    def _optimise(self, phase: int, flags: int, progress: float | None, wait_for: Sequence[cl.Event] = ()) -> None:
        config, span = self._config, self._phase_spans[phase]
        rate, correction = 0.0, 1.0
        if progress is not None:
            self.steps[phase] += 1
            self._step_counts[phase] += 1
            rate = config.learning_rate.at(progress)
            if config.optimiser.name == "rmsprop":
                flags |= _RMS_PROP
            else:
                flags |= _ADAM
                rate /= 1 - 0.9 ** self.steps[phase]
                correction = math.sqrt(1 - 0.999 ** self.steps[phase])
        epsilon, max_norm = config.optimiser.eps, min(config.max_grad_norm, 3e38)
        arguments = _OptimiserArguments(span.start, len(span), flags, phase, rate, correction, epsilon, max_norm)
        self._launch_optimiser(arguments, wait_for)

    def _launch_optimiser(self, arguments: _OptimiserArguments, wait_for: Sequence[cl.Event] = ()) -> None:
        buffers = self._weights, self._optimiser_state
        launched = self._optimiser.launch(*buffers, self._layout.size, *arguments, wait_for=wait_for)
        self.online = BoardWeights(self._weights, [launched])


def _take_sums(unit: ComputeUnit, buffer: cl.Buffer, offset: int) -> list[float]:
    """Reads a row of sums, and resets it to zero."""
    sums: list[float] = unit.read(buffer, (16,), offset).tolist()
    unit.write(buffer, np.zeros(16, np.float32), offset)
    return sums


def _pack_samples(memory: UnitMemory, **columns: Floats) -> Floats:
    """Lays the columns out as the memory's rows of samples. A column that the memory lacks is left out."""
    count = len(columns["observations"])
    if not 0 < count <= memory.max_samples:
        raise ValueError(f"The unit has room for 1 to {memory.max_samples} samples, and was given {count}.")
    samples = np.zeros((count, 16 * memory.pitch), np.float32)
    for name in columns.keys() & memory.columns.keys():
        first = 16 * memory.columns[name].start
        samples[:, first : first + columns[name].shape[1]] = columns[name]
    return samples
