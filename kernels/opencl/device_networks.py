"""The base of the agents that keep their networks, optimisers and statistics in a kernel's memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.compiler.compiled import CompiledAgent
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.normaliser import Normaliser, inverse_std
from triga.kernels.opencl.layout import DeviceStruct, MemoryLayout, SharedStruct
from triga.kernels.opencl.parameters import pack_constants
from triga.kernels.opencl.programs import KernelProgram
from triga.kernels.opencl.runtime import Runtime


class DeviceNetworks:
    """Reads and writes the state in memory.cl's Memory. A subclass builds the kernel, and calls `_initialise`."""

    def __init__(
        self,
        config: AgentConfig,
        compiled: CompiledAgent,
        runtime: Runtime,
        program: KernelProgram,
        layout: MemoryLayout,
    ) -> None:
        self._config, self._compiled, self._runtime, self._layout = config, compiled, runtime, layout
        self._settings = dict(program.settings)
        self._schedule_table = program.schedule_table()
        self._defines: dict[str, object] = {
            **layout.defines,
            **{name: int(value) for name, value in program.constants.items()},
            "SETTING_NAMES": ",".join(program.settings),
        }
        self.phase_count = len(compiled.stages)
        # These are memory.cl's Counters, with which each mailbox begins, and its Statistics.
        self._counter_fields: list[Any] = [
            ("seed", "u8"),
            ("steps", "u8", (self.phase_count,)),
            *((name, "u8") for name in ("capacity", "position", "filled", "rounds", "minibatches_taken")),
        ]
        shape = (len(compiled.statistics),)
        self._statistics_fields = [("sums", "f4", shape), ("counts", "u4", shape)]

    def _initialise(self, memory: DeviceStruct | SharedStruct, mailbox: Any) -> None:
        config, compiled = self._config, self._compiled
        self._memory, self._mailbox = memory, mailbox
        self._sums, self._counts = mailbox["sums"], mailbox["counts"]
        mailbox["seed"], mailbox["capacity"] = config.seed, config.capacity
        self._memory["settings"] = list(self._settings.values())
        self._memory["schedules"] = self._schedule_table
        optimisers = compiled.optimisers or [config.optimiser] * self.phase_count
        self._memory["optimisers"] = [optimiser.kernel_values() for optimiser in optimisers]
        self._memory["constants"] = pack_constants(compiled, self._runtime.tiling)
        self.load_state((compiled.initial_state or config.initial_state()) | Normaliser(config).state())

    def _read_gradients(self, phase: int) -> StateDict:
        """Returns none if the loss was None. A gradient has the names of a moment."""
        if not self._memory["applies"].item():
            return {}
        return self._layout.parameters.unpack(networks.FIRST_MOMENT, self._memory["gradient"], phase)

    def _write_gradients(self, gradients: Mapping[str, Any]) -> None:
        self._memory["gradient"] = self._layout.parameters.pack(networks.FIRST_MOMENT, gradients)

    def finish(self) -> None:
        """Runs deferred work, if the subclass defers any."""

    @property
    def updates(self) -> int:
        self.finish()
        return int(self._mailbox["steps"][0])

    def policy(self) -> StateDict:
        self.finish()
        return self._config.acting_weights(self._layout.parameters.unpack(networks.ONLINE, self._memory["online"]))

    def load_policy(self, state: StateDict) -> None:
        self.finish()
        self._memory["online"] = self._layout.parameters.pack(networks.ONLINE, state)

    def td_errors(self, count: int) -> Floats:
        return self._memory["td_errors"][:count]

    def take_statistics(self) -> dict[str, float]:
        self.finish()
        totals = zip(self._compiled.statistics, self._sums.tolist(), self._counts.tolist(), strict=True)
        self._sums.fill(0)
        self._counts.fill(0)
        return {name: total / count for name, total, count in totals if count}

    def state(self) -> StateDict:
        self.finish()
        state = {networks.STEPS: self._mailbox["steps"].astype(np.int64), **self.normaliser_state()}
        for copy in networks.COPIES:
            state |= networks.with_prefix(copy, self._layout.parameters.unpack(copy, self._memory[copy]))
        return state

    def load_state(self, state: StateDict) -> None:
        self.finish()
        self._mailbox["steps"][:] = state[networks.STEPS]
        for copy in networks.COPIES:
            self._memory[copy] = self._layout.parameters.pack(copy, networks.under_prefix(copy, state))
        self.load_normaliser(state)

    def normaliser_state(self) -> StateDict:
        self.finish()
        normaliser = Normaliser(self._config)
        normaliser.observation_moments = self._memory["observation_moments"]
        normaliser.return_moments = self._memory["return_moments"]
        return normaliser.state()

    def load_normaliser(self, state: StateDict) -> None:
        self.finish()
        normaliser = Normaliser(self._config)
        normaliser.load_state(state)
        self._memory["observation_moments"] = normaliser.observation_moments
        self._memory["return_moments"] = normaliser.return_moments
        self._memory["shift"] = normaliser.observation_moments[1]
        self._memory["scale"] = inverse_std(normaliser.observation_moments)
        self._memory["reward_scale"] = inverse_std(normaliser.return_moments)
