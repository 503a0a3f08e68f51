"""The host side of fused_loop.cl, for every algorithm."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels.compiler.cache import compile_agent
from triga.kernels.config import AgentConfig, CompiledEnv, OffPolicyConfig
from triga.kernels.interfaces import Floats, SegmentStore, StateDict, StepPlan
from triga.kernels.opencl.binding import BufferSizes, KernelSignature, KernelSlot, SoloSlot
from triga.kernels.opencl.device_networks import DeviceNetworks
from triga.kernels.opencl.layout import DeviceStruct, MemoryLayout
from triga.kernels.opencl.programs import fused_loop_program
from triga.kernels.opencl.runtime import Region, Runtime
from triga.kernels.opencl.sum_tree import TreeBuffer
from triga.kernels.replay import rollout, serialisation
from triga.kernels.replay.layout import Ring, ring_spans
from triga.kernels.transitions import Transitions, concatenate, from_words, word_count

# The stages of a command are bits, in the order in which the kernel runs them. So `stages >= X` asks whether X or a
# later stage is pending. The bit SKIP_PHASE << n skips phase n.
RESET, ACT, STEP, INSERT, UPDATE_TARGET, SAMPLE, GRADIENTS, APPLY, SKIP_PHASE = (1 << bit for bit in range(9))
LEARN = SAMPLE | GRADIENTS | APPLY
_WHOLE_STEP = ACT | STEP | INSERT | LEARN
# A command has the layout of an entry of a StepPlan, with the stages in the place of `should_update_target`.
_COMMAND = np.dtype([("stages", "u4"), ("updates", "u4"), ("exploration", "f4"), ("progress", "f4")])
_TWO_COMMANDS = struct.Struct("=Q2I2I2f2I2f")  # the mailbox's step, command_count, max_episodes and two commands
# The fields of memory.cl that hold the episodes under way, by their names in a checkpoint.
_EPISODE_FIELDS = {"worlds": "env_states", "action_noise": "action_noise", "running_returns": "running_returns"}
_FLOPS_PER_LAUNCH = 5e9


class FusedAgent(DeviceNetworks):
    """An agent whose networks and buffer are on an OpenCL device.

    It defers `insert`, `update_target` and `learn`, and launches them with the next `act`, so that an environment
    step takes one launch. With a compiled environment, `play` runs many steps in one launch.
    """

    def __init__(
        self,
        config: AgentConfig,
        runtime: Runtime,
        compiled_env: CompiledEnv | None = None,
        threads: int = 1,
        slot: KernelSlot | None = None,
    ) -> None:
        """`threads` is the number of a CPU's cores, or of a GPU's work-groups, that share each update."""
        slot = slot or SoloSlot()
        compiled = compile_agent(config)
        program = fused_loop_program(config, compiled, compiled_env)
        layout = MemoryLayout(config, compiled, runtime.tiling, threads, len(program.settings))
        super().__init__(config, compiled, runtime, program, layout)
        self._counters_bytes = np.dtype(self._counter_fields).itemsize
        flops = max(1, compiled.update_flops(config.batch_size))
        self.updates_at_once = max(1, min(10_000, int(threads * _FLOPS_PER_LAUNCH / flops)))

        max_commands = slot.max_commands if compiled_env else 2
        episode_log_size = 256 + config.envs if compiled_env else 1
        defines = self._defines | {"MAX_COMMANDS": max_commands, "EPISODE_LOG": episode_log_size}
        mailbox = self._mailbox_dtype(max_commands, episode_log_size)
        sizes = BufferSizes(layout.memory.size, config.replay_bytes, _index_bytes(config))
        binding = slot.bind(runtime, KernelSignature(program.sources, tuple(defines.items()), mailbox, sizes))
        memory, self._transition_buffer, self._index = binding.buffers
        self._run_kernel = binding.launch
        self._mailbox_bytes: Any = binding.mailbox.data

        self._tree: TreeBuffer | None = None
        if isinstance(config, OffPolicyConfig) and config.priorities:
            self._tree = TreeBuffer(runtime, config.capacity, self._index)
            self._tree.write_header()
        self._stored_transitions = _DeviceTransitions(runtime, self._transition_buffer, config)
        self._written = 0  # the number of transitions ever inserted
        # The deferred command.
        self._stages = self._updates = 0
        self._progress = 0.0

        self._initialise(DeviceStruct(runtime, layout.memory, memory), binding.mailbox.view(mailbox).reshape(()))
        self._observations = self._mailbox["observations"]
        self._actions = self._mailbox["actions"]
        self._new_transitions = self._mailbox["transitions"].view(np.uint8).data
        self._launch()  # drivers finish compiling at the first launch

    def insert(self, transitions: Transitions) -> None:
        if self._stages:
            self._launch()
        self._stages = INSERT
        self._new_transitions[:] = transitions.tobytes()  # NumPy's own copy of named fields is ten times slower
        self._written += self._config.envs

    def update_target(self) -> None:
        if self._stages >= UPDATE_TARGET:
            self._launch()
        self._stages |= UPDATE_TARGET

    def learn(self, updates: int, progress: float) -> None:
        if self._stages >= SAMPLE:
            self._launch()
        self._stages |= LEARN
        self._updates = updates
        self._progress = progress

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        self._observations[...] = observations
        self._launch(ACT, step, exploration)
        return self._actions  # type: ignore[no-any-return]

    def finish(self) -> None:
        if self._stages:
            self._launch()

    def reset(self, step: int) -> None:
        self._launch(RESET, step)

    def episodes_state(self) -> StateDict:
        self.finish()
        arrays = {name: self._memory[field] for name, field in _EPISODE_FIELDS.items()}
        if self._config.state_size:
            arrays["states"] = self.states
        return {"observations": self._observations.copy(), **arrays}

    def load_episodes_state(self, state: StateDict) -> None:
        self._observations[...] = state["observations"]
        for name, field in _EPISODE_FIELDS.items():
            self._memory[field] = state[name]
        if self._config.state_size:
            self.states = state["states"]

    @property
    def states(self) -> Floats:
        """The recurrent state that each environment's next action starts from."""
        self.finish()
        return self._memory["states"]

    @states.setter
    def states(self, states: Floats) -> None:
        self.finish()
        self._memory["states"] = states

    @property
    def next_states(self) -> Floats:
        """The recurrent state that each environment's last action led to."""
        return self._memory["next_states"]

    def play(self, plan: StepPlan, step: int, episodes: int) -> tuple[int, list[list[float]]]:
        self.finish()
        mailbox = self._mailbox
        plan = plan[: len(mailbox["commands"])]
        commands = mailbox["commands"][: len(plan)]
        commands[:] = plan.view(_COMMAND)
        commands["stages"] = np.where(plan["should_update_target"], _WHOLE_STEP | UPDATE_TARGET, _WHOLE_STEP)
        mailbox["step"], mailbox["command_count"], mailbox["episodes"] = step, len(plan), 0
        mailbox["max_episodes"] = min(episodes, len(mailbox["episode_log"]) - self._config.envs)
        self._run_kernel()
        done = int(mailbox["command_count"])
        self._written += done * self._config.envs
        return done, mailbox["episode_log"][: mailbox["episodes"]].tolist()

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        self.finish()
        layout, count = self._layout, len(batch.observations)
        if (first, count) != (self._settings["slice_start"], self._settings["slice_size"]):
            assert self._config.partial_batches
            self._settings |= {"slice_start": first, "slice_size": count}
            self._memory["settings"] = list(self._settings.values())
        samples = np.zeros((layout.chunks * layout.chunk, layout.sample_size), np.float32)
        samples[:count] = np.column_stack(batch)
        self._memory["batch"] = samples.reshape(layout.chunks, layout.chunk, -1).transpose(0, 2, 1)
        self._memory["applies"] = [False]
        self._run_phase(GRADIENTS, phase, progress)
        return self._read_gradients(phase)

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self.finish()
        self._write_gradients(gradients)
        self._run_phase(APPLY, phase, progress)

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        config, ring = self._config, self._read_ring()
        if isinstance(config, OffPolicyConfig):
            return serialisation.ring_state(ring, self._stored_transitions, self._tree, segments)
        with self._runtime.view(
            self._transition_buffer, (config.capacity, word_count(config.transition_dtype))
        ) as words:
            state = rollout.rollout_state(from_words(words, config.transition_dtype), ring)
        state[rollout.ESTIMATES] = self._runtime.read(self._index, (4, config.capacity))
        state[rollout.COUNTERS] = np.array([self._mailbox["rounds"], self._mailbox["minibatches_taken"]], np.int64)
        return state

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        config, ring = self._config, self._read_ring()
        if isinstance(config, OffPolicyConfig):
            saved = serialisation.read_saved_replay(state, config, segments)
            serialisation.load_ring(ring, self._stored_transitions, self._tree, saved)
        else:
            self._runtime.write(self._transition_buffer, rollout.restore_rollout(state, ring))
            self._runtime.write(self._index, state[rollout.ESTIMATES])
            self._mailbox["rounds"], self._mailbox["minibatches_taken"] = state[rollout.COUNTERS]
        self._write_ring(ring)

    def _read_ring(self) -> Ring:
        """Finishes deferred work, and returns a copy of the ring buffer's counters."""
        self.finish()
        return Ring(self._config, int(self._mailbox["position"]), int(self._mailbox["filled"]), self._written)

    def _write_ring(self, ring: Ring) -> None:
        self._mailbox["position"], self._mailbox["filled"] = ring.position, ring.filled
        self._written = ring.written

    def _run_phase(self, stage: int, phase: int, progress: float) -> None:
        other_phases = sum(SKIP_PHASE << other for other in range(self.phase_count) if other != phase)
        self._stages, self._updates, self._progress = stage | other_phases, 1, progress
        self._launch()

    def _launch(self, next_stages: int = 0, step: int = 0, exploration: float = 0.0) -> None:
        """Runs the deferred command, and then a command of `next_stages`."""
        _TWO_COMMANDS.pack_into(
            self._mailbox_bytes, self._counters_bytes, step, 2, 0,
            self._stages, self._updates, 0.0, self._progress,
            next_stages, 0, exploration, 0.0,
        )  # fmt: skip
        self._run_kernel()
        self._stages = self._updates = 0

    def _mailbox_dtype(self, max_commands: int, episode_log_size: int) -> np.dtype[Any]:
        """Returns the layout of fused_loop.cl's Mailbox."""
        config = self._config
        fields = [
            *self._counter_fields,
            ("step", "u8"),
            ("command_count", "u4"),
            ("max_episodes", "u4"),
            ("commands", _COMMAND, (max_commands,)),
            ("episodes", "u4"),
            *self._statistics_fields,
            ("observations", "f4", (config.envs, config.observation_size)),
            ("actions", "f4", (config.envs, config.action_size)),
            ("transitions", config.transition_dtype, (config.envs,)),
            ("episode_log", "f4", (episode_log_size, 2)),
        ]
        return np.dtype(fields, align=True)


class _DeviceTransitions:
    """The transitions in a device's buffer, as a serialisation.BlockStore."""

    def __init__(self, runtime: Runtime, region: Region, config: AgentConfig) -> None:
        self._runtime, self._region = runtime, region
        self._capacity, self._dtype = config.capacity, config.transition_dtype

    def read(self, slot: int, count: int) -> StateDict:
        before_wrap = min(count, self._capacity - slot)
        transitions = self._runtime.read(self._region, (before_wrap,), slot * self._dtype.itemsize, self._dtype)
        if before_wrap < count:
            after_wrap = self._runtime.read(self._region, (count - before_wrap,), dtype=self._dtype)
            transitions = concatenate([transitions, after_wrap])
        return {"transitions": transitions}

    def write(self, slot: int, block: StateDict) -> None:
        for first, span in ring_spans(slot, self._capacity, block["transitions"]):
            self._runtime.write(self._region, span, first * self._dtype.itemsize)


def _index_bytes(config: AgentConfig) -> int:
    """Returns the size of what the kernel keeps beside its transitions: rollout.cl's Estimates, or a sum tree."""
    if not isinstance(config, OffPolicyConfig):
        return 4 * (5 * config.capacity + 2)  # Estimates has five arrays and two counters, of 4-byte values.
    return TreeBuffer.size_for(config.capacity) if config.priorities else 4  # a buffer cannot be empty
