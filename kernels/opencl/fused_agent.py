"""The host's side of loop.cl, for every algorithm."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels.config import AgentConfig, CompiledEnv, OffPolicyConfig
from triga.kernels.interfaces import STEP_PLAN_DTYPE, Floats, SegmentStore, StateDict, StepPlan
from triga.kernels.opencl.binding import KernelSignature, KernelSlot, SoloSlot
from triga.kernels.opencl.device_networks import COUNTERS, DeviceNetworks
from triga.kernels.opencl.layout import MemoryLayout
from triga.kernels.opencl.programs import program_for
from triga.kernels.opencl.runtime import Region, Runtime
from triga.kernels.opencl.sum_tree import TreeBuffer
from triga.kernels.replay import rollout, serialisation
from triga.kernels.replay.layout import Ring, ring_spans

RESET, ACT, STEP, INSERT, UPDATE_TARGET, SAMPLE, GRADIENTS, APPLY, SKIP_PHASE = (1 << bit for bit in range(9))
LEARN = SAMPLE | GRADIENTS | APPLY
_COUNTERS_BYTES = np.dtype(COUNTERS).itemsize
_TWO_COMMANDS = struct.Struct("=Q2I2I2f2I2f")  # with the step and the counts before them
_OF_EPISODES = ("worlds", "action_noise", "running_returns")
_FLOPS_PER_LAUNCH = 5e9


class FusedAgent(DeviceNetworks):
    """Gathers the stages of one environment step into a command, and launches it when an action is due."""

    def __init__(
        self,
        config: AgentConfig,
        runtime: Runtime,
        compiled_env: CompiledEnv | None = None,
        threads: int = 1,
        slot: KernelSlot | None = None,
    ) -> None:
        """`threads` are a CPU's cores, or a GPU's work-groups."""
        program, slot = program_for(config, compiled_env), slot or SoloSlot()
        layout = MemoryLayout(config, runtime.tiling, threads, len(program.settings), len(program.statistics))
        super().__init__(config, runtime, program, layout)
        self.updates_at_once = max(1, min(10_000, int(threads * _FLOPS_PER_LAUNCH / config.update_flops)))
        is_prioritized = isinstance(config, OffPolicyConfig) and config.priorities
        if not isinstance(config, OffPolicyConfig):
            index = 4 * (5 * config.capacity + 2)  # rollout.cl's Estimates
        else:
            index = TreeBuffer.size_for(config.capacity) if is_prioritized else 4

        tape, log = (slot.max_commands, 256 + config.envs) if compiled_env else (2, 1)
        defines = tuple({**self._defines, "TAPE": tape, "EPISODE_LOG": log}.items())
        order = _order(config, tape, self._statistics_fields, log)
        blueprint = KernelSignature(program.sources, defines, order, (layout.memory.size, config.replay_bytes, index))
        order_bytes, (memory, self._rows, self._index), self._run_kernel = slot.bind(runtime, blueprint)
        self._tree = TreeBuffer(runtime, config.capacity, self._index) if is_prioritized else None
        if self._tree:
            self._tree.plant()
        self._stored_rows = _DeviceRows(runtime, self._rows, config)
        self._written = 0  # rows, ever
        self._bytes: Any = order_bytes.data
        self._stages = self._updates = 0
        self._progress = 0.0
        self._move_in(memory, order_bytes.view(order).reshape(()))
        self._observations, self._actions, self._transitions = (
            self._order[name] for name in ("observations", "actions", "transitions")
        )
        self._launch()  # drivers finish compiling at the first launch

    def insert(self, rows: Floats) -> None:
        if self._stages:
            self._launch()
        self._stages = INSERT
        self._transitions[...] = rows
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
        return {"observations": self._observations.copy(), **{name: self._memory[name] for name in _OF_EPISODES}}

    def load_episodes_state(self, state: StateDict) -> None:
        self._observations[...] = state["observations"]
        for name in _OF_EPISODES:
            self._memory[name] = state[name]

    def play(self, plan: StepPlan, step: int, episodes: int) -> tuple[int, list[list[float]]]:
        self.finish()
        order, plan = self._order, plan[: len(self._order["tape"])]
        tape = order["tape"][: len(plan)]
        tape[:] = plan
        tape["updates_target"] = ACT | STEP | INSERT | LEARN | UPDATE_TARGET * plan["updates_target"]
        order["step"], order["commands"], order["episodes"] = step, len(plan), 0
        order["most_episodes"] = min(episodes, len(order["ended"]) - self._config.envs)
        self._run_kernel()
        self._written += int(order["commands"]) * self._config.envs
        return int(order["commands"]), order["ended"][: order["episodes"]].tolist()

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        self.finish()
        layout, count = self._layout, len(batch.observations)
        if (first, count) != (self._settings["part_first"], self._settings["part_count"]):
            assert self._config.partial_batches
            self._settings |= {"part_first": first, "part_count": count}
            self._memory["settings"] = list(self._settings.values())
        samples = np.zeros((layout.chunks * layout.chunk, layout.chunk_rows), np.float32)
        samples[:count] = np.column_stack(batch)
        self._memory["batch"] = samples.reshape(layout.chunks, layout.chunk, -1).transpose(0, 2, 1)
        self._run_phase(GRADIENTS, phase, progress)
        return layout.parameters.unpack(self._memory["gradient"], list(self._config.phases[phase]))

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self.finish()
        self._memory["gradient"] = self._layout.parameters.pack(gradients)
        self._run_phase(APPLY, phase, progress)

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        config, order, ring = self._config, self._order, self._ring()
        if isinstance(config, OffPolicyConfig):
            return serialisation.ring_state(ring, self._stored_rows, self._tree, segments)
        with self._runtime.view(self._rows, (config.capacity, config.transition_size)) as rows:
            state = rollout.rollout_state(rows, ring)
        state[rollout.ESTIMATES] = self._runtime.read(self._index, (4, config.capacity))
        state[rollout.PLACE] = np.array([order["rounds"], order["taken"]], np.int64)
        return state

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        config, order, ring = self._config, self._order, self._ring()
        if isinstance(config, OffPolicyConfig):
            contents = serialisation.read_saved_replay(state, config, segments)
            serialisation.load_ring(ring, self._stored_rows, self._tree, contents)
        else:
            self._runtime.write(self._rows, rollout.restore_rollout(state, ring))
            self._runtime.write(self._index, state[rollout.ESTIMATES])
            order["rounds"], order["taken"] = state[rollout.PLACE]
        self._take_counters(ring)

    def _ring(self) -> Ring:
        """A copy of the kernel's counters, once all deferred work is done."""
        self.finish()
        return Ring(self._config, int(self._order["position"]), int(self._order["filled"]), self._written)

    def _take_counters(self, ring: Ring) -> None:
        self._order["position"], self._order["filled"], self._written = ring.position, ring.filled, ring.written

    def _run_phase(self, stage: int, phase: int, progress: float) -> None:
        self._stages, self._updates, self._progress = stage | SKIP_PHASE << (1 - phase), 1, progress
        self._launch()

    def _launch(self, then: int = 0, step: int = 0, exploration: float = 0.0) -> None:
        """The deferred stages, and `then` these."""
        _TWO_COMMANDS.pack_into(
            self._bytes, _COUNTERS_BYTES, step, 2, 0,
            self._stages, self._updates, 0.0, self._progress,
            then, 0, exploration, 0.0,
        )  # fmt: skip
        self._run_kernel()
        self._stages = self._updates = 0


class _DeviceRows:
    """The rows in a device's buffer, as a saved_replay.RowStore."""

    def __init__(self, runtime: Runtime, region: Region, config: AgentConfig) -> None:
        self._runtime, self._region = runtime, region
        self._capacity, self._row_size = config.capacity, config.transition_size

    def read(self, slot: int, count: int) -> StateDict:
        before_wrap = min(count, self._capacity - slot)
        rows = self._runtime.read(self._region, (before_wrap, self._row_size), 4 * slot * self._row_size)
        if before_wrap < count:
            rows = np.concatenate((rows, self._runtime.read(self._region, (count - before_wrap, self._row_size))))
        return {"rows": rows}

    def write(self, slot: int, block: StateDict) -> None:
        for first, part in ring_spans(slot, self._capacity, block["rows"]):
            self._runtime.write(self._region, part, 4 * first * self._row_size)


def _order(config: AgentConfig, tape: int, statistics: list[Any], log: int) -> np.dtype[Any]:
    """loop.cl's Order. A command lies like an entry of a plan, with its stages first."""
    fields: list[Any] = [*COUNTERS, ("step", "u8"), ("commands", "u4"), ("most_episodes", "u4")]
    fields += [("tape", STEP_PLAN_DTYPE, (tape,)), ("episodes", "u4"), *statistics]
    widths = {
        "observations": config.observation_size,
        "actions": config.action_size,
        "transitions": config.transition_size,
    }
    fields += [(name, "f4", (config.envs, width)) for name, width in widths.items()]
    return np.dtype([*fields, ("ended", "f4", (log, 2))], align=True)
