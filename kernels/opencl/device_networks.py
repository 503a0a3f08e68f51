"""Dense networks that live in a kernel's memory, with their optimisers and statistics."""

from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.normaliser import Normaliser, inverse_std
from triga.kernels.opencl.layout import DeviceStruct, MemoryLayout
from triga.kernels.opencl.programs import KernelProgram
from triga.kernels.opencl.runtime import Region, Runtime

# memory.cl's Counters, with which every order to such a kernel begins.
COUNTERS: list[Any] = [
    ("seed", "u8"),
    ("steps", "u8", 2),
    *((name, "u8") for name in ("capacity", "position", "filled", "rounds", "taken")),
]


class DeviceNetworks:
    def __init__(self, config: AgentConfig, runtime: Runtime, program: KernelProgram, layout: MemoryLayout) -> None:
        self._config, self._runtime, self._layout = config, runtime, layout
        self._statistic_names = program.statistics
        self._settings = dict(program.settings)
        self._acting_parts = config.acting_parts
        names = {"SETTING_NAMES": ",".join(program.settings), "STATISTIC_NAMES": ",".join(program.statistics).upper()}
        self._defines = {**layout.defines, **program.constants, **names}
        self._statistics_fields = [
            ("sums", "f4", (len(program.statistics),)),
            ("counts", "u4", (len(program.statistics),)),
        ]

    def _move_in(self, memory: Region, order: Any) -> None:
        self._memory, self._order = DeviceStruct(self._runtime, self._layout.memory, memory), order
        order["seed"], order["capacity"] = self._config.seed, self._config.capacity
        self._memory["settings"] = list(self._settings.values())
        self.load_state(self._config.initial_state() | Normaliser(self._config).state())

    def finish(self) -> None:
        """For one that defers work."""

    @property
    def updates(self) -> int:
        self.finish()
        return int(self._order["steps"][0])

    def policy(self) -> StateDict:
        self.finish()
        return self._layout.parameters.unpack(self._memory["online"], self._acting_parts)

    def load_policy(self, state: StateDict) -> None:
        self.finish()
        self._memory["online"] = self._layout.parameters.pack(state)

    def take_statistics(self) -> dict[str, float]:
        self.finish()
        sums, counts = self._order["sums"], self._order["counts"]
        totals = zip(self._statistic_names, sums.tolist(), counts.tolist(), strict=True)
        sums[:] = counts[:] = 0
        return {name: total / count for name, total, count in totals if count}

    def state(self) -> StateDict:
        self.finish()
        config = self._config
        state = {networks.STEPS: self._order["steps"][: len(config.phases)].astype(np.int64), **self.normaliser_state()}
        for copy in networks.COPIES:
            parts = config.targets if copy == networks.TARGET else list(config.parts)
            state |= networks.with_prefix(copy, self._layout.parameters.unpack(self._memory[copy], parts))
        return state

    def load_state(self, state: StateDict) -> None:
        self.finish()
        self._order["steps"][: len(self._config.phases)] = state[networks.STEPS]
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
        memory, normaliser = self._memory, Normaliser(self._config)
        normaliser.load_state(state)
        memory["observation_moments"] = observations = normaliser.observation_moments
        memory["return_moments"] = returns = normaliser.return_moments
        memory["shift"], memory["scale"], memory["reward_scale"] = (
            observations[1],
            inverse_std(observations),
            inverse_std(returns),
        )
