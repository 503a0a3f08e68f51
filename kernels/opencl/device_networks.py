"""The base of the agents that keep dense networks, optimisers and statistics in a kernel's memory."""

from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.normaliser import Normaliser, inverse_std
from triga.kernels.opencl.layout import DeviceStruct, MemoryLayout
from triga.kernels.opencl.programs import KernelProgram
from triga.kernels.opencl.runtime import Region, Runtime

# The layout of memory.cl's Counters, with which each agent's mailbox begins.
COUNTER_FIELDS: list[Any] = [
    ("seed", "u8"),
    ("steps", "u8", 2),
    ("capacity", "u8"),
    ("position", "u8"),
    ("filled", "u8"),
    ("rounds", "u8"),
    ("minibatches_taken", "u8"),
]


class DeviceNetworks:
    """Reads and writes the state in memory.cl's Memory. A subclass builds the kernel, and calls `_initialise`."""

    def __init__(self, config: AgentConfig, runtime: Runtime, program: KernelProgram, layout: MemoryLayout) -> None:
        self._config, self._runtime, self._layout = config, runtime, layout
        self._statistic_names = program.statistics
        self._settings = dict(program.settings)
        self._acting_parts = config.acting_parts
        self._defines: dict[str, object] = {
            **layout.defines,
            **{name: int(value) for name, value in program.constants.items()},
            "SETTING_NAMES": ",".join(program.settings),
            "STATISTIC_NAMES": ",".join(program.statistics).upper(),
        }
        shape = (len(program.statistics),)
        self._statistics_fields = [("sums", "f4", shape), ("counts", "u4", shape)]

    def _initialise(self, memory: Region, mailbox: Any) -> None:
        self._memory = DeviceStruct(self._runtime, self._layout.memory, memory)
        self._mailbox = mailbox
        mailbox["seed"], mailbox["capacity"] = self._config.seed, self._config.capacity
        self._memory["settings"] = list(self._settings.values())
        self.load_state(self._config.initial_state() | Normaliser(self._config).state())

    def finish(self) -> None:
        """Runs deferred work, if the subclass defers any."""

    @property
    def updates(self) -> int:
        self.finish()
        return int(self._mailbox["steps"][0])

    def policy(self) -> StateDict:
        self.finish()
        return self._layout.parameters.unpack(self._memory["online"], self._acting_parts)

    def load_policy(self, state: StateDict) -> None:
        self.finish()
        self._memory["online"] = self._layout.parameters.pack(state)

    def td_errors(self, count: int) -> Floats:
        return self._memory["td_errors"][:count]

    def take_statistics(self) -> dict[str, float]:
        self.finish()
        sums, counts = self._mailbox["sums"], self._mailbox["counts"]
        totals = zip(self._statistic_names, sums.tolist(), counts.tolist(), strict=True)
        sums[:] = counts[:] = 0
        return {name: total / count for name, total, count in totals if count}

    def state(self) -> StateDict:
        self.finish()
        config = self._config
        steps = self._mailbox["steps"][: len(config.phases)].astype(np.int64)
        state = {networks.STEPS: steps, **self.normaliser_state()}
        for copy in networks.COPIES:
            parts = config.targets if copy == networks.TARGET else list(config.parts)
            state |= networks.with_prefix(copy, self._layout.parameters.unpack(self._memory[copy], parts))
        return state

    def load_state(self, state: StateDict) -> None:
        self.finish()
        self._mailbox["steps"][: len(self._config.phases)] = state[networks.STEPS]
        for copy in networks.COPIES:
            self._memory[copy] = self._layout.parameters.pack(networks.under_prefix(copy, state))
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
