"""The host side of external_loop.cl."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.compiler.cache import compile_agent
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Batch, Floats, Minibatch, SequenceMinibatch
from triga.kernels.networks import ONLINE, TARGET
from triga.kernels.opencl.device_networks import DeviceNetworks
from triga.kernels.opencl.layout import MemoryLayout, SharedStruct
from triga.kernels.opencl.mirrors import Mirrors
from triga.kernels.opencl.programs import external_loop_program
from triga.kernels.opencl.runtime import Launcher, Runtime
from triga.kernels.optimisers import OptimiserConfig

_ACT, _PREDICT_VALUES, _GRADIENTS, _APPLY, _UPDATE_TARGET, _SAMPLE_REPLAY, _SKIP_PHASE = (1 << i for i in range(7))
_MAX_TENSORS = 1024
_REQUEST = struct.Struct("=Q3If")  # the mailbox's step, requests, count, replay_size and gamma


class ReplayArrays(NamedTuple):
    """A replay buffer in the caller's own memory. A transition is terminal if it is done, and not by a timeout."""

    observations: NDArray[Any]
    next_observations: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[Any]
    dones: NDArray[Any]
    timeouts: NDArray[Any]


class ExternalLoopAgent(DeviceNetworks):
    """An agent on a CPU whose caller owns the loop, the buffers and the exploration.

    All its memory is shared with the host. So the caller writes `observations`, `states`, `batch` and the settings in
    place, and may read or write the weights between any two calls.
    """

    def __init__(self, config: AgentConfig, runtime: Runtime, threads: int = 1) -> None:
        assert config.external_loop
        assert runtime.shares_memory
        compiled = compile_agent(config)
        program = external_loop_program(config, compiled)
        layout = MemoryLayout(config, compiled, runtime.tiling, threads, len(program.settings))
        super().__init__(config, compiled, runtime, program, layout)
        memory = runtime.shared_zeros(layout.memory.size)
        kernel = runtime.build(program.sources, self._defines, "external_loop")
        fields = SharedStruct(layout.memory, memory)
        self._mirrors = Mirrors(runtime, memory, fields[ONLINE].size + fields[TARGET].size)
        buffers = map(cl.SVM, (memory, self._mirrors.table, self._mirrors.values))
        launcher = Launcher(runtime, kernel, self._mailbox_dtype(), *buffers, groups=threads)
        self._initialise(fields, launcher.mailbox)
        self._run_kernel = launcher.launch
        self._mailbox_bytes: Any = launcher.bytes.data
        self._request_offset = np.dtype(self._counter_fields).itemsize

        self.threads = threads
        self.observations: Floats = self._mailbox["observations"]  # [envs, observation_size]
        self.next_states: Floats = self._memory["next_states"]  # [envs, state_size]; what the last actions led to
        self.batch: Any = self._batch_views()
        self.steps: NDArray[np.uint64] = self._mailbox["steps"]  # of each phase's optimiser
        self._results: Floats = self._mailbox["results"]
        self.replay: ReplayArrays | None = None
        self.can_sample_replay = False
        self._replay_capacity = self._replay_size = 0
        self._gamma = 0.0
        self._reads_host_memory = bool(runtime.device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_SYSTEM)
        # Python reads and writes single numbers more quickly through a memoryview than through NumPy.
        self._setting_values: Any = self._memory["settings"].data
        self._setting_indices = {name: index for index, name in enumerate(program.settings)}
        self._optimiser_values = self._memory["optimisers"].reshape(self.phase_count, -1)
        self.rate_multipliers: Any = self._optimiser_values[:, -1].data  # of each phase's learning rate
        self._sum_values, self._count_values = self._sums.data, self._counts.data
        self._launch(0)  # drivers finish compiling at the first launch

    @property
    def states(self) -> Floats:
        """The recurrent state before each of `observations`. Only the caller changes it."""
        return self._memory["states"]

    @states.setter
    def states(self, states: Floats) -> None:
        self.states[...] = states

    def view(self, key: str) -> NDArray[Any]:
        """Returns the memory of a state dict's array, as a matrix whose rows may be padded."""
        return self._layout.parameters.view(key, self._memory[key.partition(".")[0]])

    def contiguous_view(self, key: str) -> NDArray[Any]:
        """Returns memory for an online or target parameter, whose rows are not padded. The caller must fill it."""
        place = self.view(key)
        if not place.flags.c_contiguous:
            place = self._mirrors.find(place, is_target=key.startswith(TARGET))
            self._mailbox["mirror_count"] = len(self._mirrors)
        return place

    def share_steps(self, phase: int, steps: int, tensors: int) -> Floats:
        """Sets the count of an optimiser's steps. Returns a copy of it for each tensor, which updates keep current."""
        if tensors > _MAX_TENSORS:
            raise CompileError(f"An optimiser trains more than {_MAX_TENSORS:,} tensors.")
        self.steps[phase], self._mailbox["tensor_counts"][phase] = steps, tensors
        copies: Floats = self._mailbox["tensor_steps"][phase, :tensors]
        copies.fill(steps)
        return copies

    def set_seed(self, seed: int) -> None:
        self._mailbox["seed"] = seed

    def set_setting(self, name: str, value: float) -> None:
        self._setting_values[self._setting_indices[name]] = value

    def set_optimiser(self, phase: int, optimiser: OptimiserConfig) -> None:
        self._optimiser_values[phase] = optimiser.kernel_values()

    def set_replay(self, replay: ReplayArrays) -> None:
        """Sets `can_sample_replay`, which tells whether the kernel can read these arrays where they are."""
        config, capacity = self._config, replay.rewards.size
        row_sizes = (config.features, config.features, config.action_size, 1, 1, 1)
        dtypes = ("f4", "f4", "i8" if config.choices else "f4", "f4", "f4", "f4")
        self.can_sample_replay = self._reads_host_memory and all(
            array.flags.c_contiguous and array.dtype == dtype and array.size == capacity * row_size
            for array, dtype, row_size in zip(replay, dtypes, row_sizes, strict=True)
        )
        self.replay, self._replay_capacity = replay, capacity
        self._mailbox["replay"] = [array.ctypes.data for array in replay]

    def sample_next_batch(self, size: int, gamma: float) -> None:
        """Makes the next update fill `batch` itself, uniformly from the replay's first `size` transitions."""
        if not (self.can_sample_replay and 0 < size <= self._replay_capacity):
            raise IndexError(f"The replay buffer does not have {size:,} transitions that the kernel can read.")
        self._replay_size, self._gamma = size, gamma

    def take_statistics(self) -> dict[str, float]:
        sums: Any = self._sum_values
        counts, means = self._count_values, {}
        for index, name in enumerate(self._compiled.statistics):
            if counts[index]:
                means[name] = sums[index] / counts[index]
                sums[index] = counts[index] = 0
        return means

    def select_actions(self, step: int) -> Floats:
        """Returns what the agent's acting gives for `observations`, in an array that is valid until the next call."""
        self._launch(_ACT, len(self.observations), step)
        return self._results

    def predict_values(self, count: int) -> Floats:
        """Returns an on-policy agent's values of the first `count` of `observations`."""
        self._launch(_PREDICT_VALUES, count)
        return self._results[:count, 0].copy()

    def update(self, count: int, skipped_phases: tuple[int, ...] = (), updates_target: bool = False) -> None:
        """Makes one update on the first `count` samples of `batch`, and then updates the target networks if asked."""
        requests = _GRADIENTS | _APPLY
        for phase in skipped_phases:
            requests |= _SKIP_PHASE << phase
        if updates_target:
            requests |= _UPDATE_TARGET
        if self._replay_size:
            requests |= _SAMPLE_REPLAY
        self._launch(requests, count)
        self._replay_size = 0

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        assert not exploration
        self.observations[...] = observations
        return self.select_actions(step)

    def gradients(self, phase: int, batch: Sequence[Floats], progress: float) -> Mapping[str, Any]:
        count = len(batch[0])
        for field, values in zip(self.batch, batch, strict=True):
            field[:count] = values
        self._memory["applies"] = [False]
        self._launch(_GRADIENTS | self._skipping_all_but(phase), count)
        return self._read_gradients(phase)

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self._write_gradients(gradients)
        self._launch(_APPLY | self._skipping_all_but(phase), self._config.batch_size)

    def update_target(self) -> None:
        self._launch(_UPDATE_TARGET, self._config.batch_size)

    def _skipping_all_but(self, phase: int) -> int:
        return sum(_SKIP_PHASE << other for other in range(self.phase_count) if other != phase)

    def _launch(self, requests: int, count: int = 0, step: int = 0) -> None:
        _REQUEST.pack_into(
            self._mailbox_bytes, self._request_offset, step, requests, count, self._replay_size, self._gamma
        )
        self._run_kernel()

    def _batch_views(self) -> Batch | Minibatch | SequenceMinibatch:
        config, samples = self._config, self._mailbox["samples"]
        observations, actions, rest = np.hsplit(samples, np.cumsum([config.observation_size, config.action_size]))
        if config.state_size:
            return SequenceMinibatch._make((observations, actions, *rest[:, :4].T, rest[:, 4:-1], rest[:, -1]))
        if isinstance(config, OnPolicyConfig):
            return Minibatch(observations, actions, *rest.T)
        return Batch(observations, actions, rest[:, :-3], *rest[:, -3:].T)

    def _mailbox_dtype(self) -> np.dtype[Any]:
        config = self._config
        fields = [
            *self._counter_fields,
            ("step", "u8"),
            ("requests", "u4"),
            ("count", "u4"),
            ("replay_size", "u4"),
            ("gamma", "f4"),
            ("replay", "u8", (len(ReplayArrays._fields),)),
            ("mirror_count", "u4"),
            ("tensor_counts", "u4", (self.phase_count,)),
            *self._statistics_fields,
            ("observations", "f4", (config.envs, config.observation_size)),
            ("results", "f4", (config.envs, self._compiled.results)),
            ("samples", "f4", (config.batch_size, self._layout.sample_size)),
            ("tensor_steps", "f4", (self.phase_count, _MAX_TENSORS)),
        ]
        return np.dtype(fields, align=True)
