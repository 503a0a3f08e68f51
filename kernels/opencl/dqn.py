"""The host's side of dqn.cl."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.dqn import DqnConfig
from triga.kernels.interfaces import Batch, State
from triga.kernels.opencl.layout import PaddedMlp
from triga.kernels.opencl.off_policy import FusedAgent
from triga.kernels.opencl.runtime import Runtime


class DqnAgent(FusedAgent):
    def __init__(self, config: DqnConfig, runtime: Runtime) -> None:
        self._network = network = PaddedMlp(config.network, runtime.tiling)
        columns = runtime.tiling.pad(config.batch_size)
        fields = {
            "settings": runtime.tiling.pad(2),
            **dict.fromkeys((*networks.COPIES, "gradient"), network.parameters),
            "activations": network.units * columns,
            "deltas": network.units * columns,
            "turned": network.widest * columns,
            "targets": columns,
            "acting": network.units,
        }
        defines = {**network.defines("Q"), "DOUBLE_Q": int(config.double_q)}
        statistics = ("loss", "q_mean", "grad_norm")
        super().__init__(runtime, "dqn.cl", defines, fields, statistics, config.ring(), config.batch_size, config.seed)
        self._memory["settings"] = np.array([config.tau, config.max_grad_norm], np.float32)
        self.load_state(config.initial_state())

    def gradients(self, batch: Batch) -> Mapping[str, Any]:
        self._compute_gradients(batch)
        return self._network.unpack(self._memory["gradient"])

    def apply(self, gradients: Mapping[str, Any], learning_rate: float) -> None:
        self.finish()
        self._memory["gradient"] = self._network.pack(gradients)
        self._apply_gradients(learning_rate)

    def state(self) -> State:
        self.finish()
        state: State = {networks.UPDATES: np.array(self._updates_done, np.int64)}
        for copy in networks.COPIES:
            state |= networks.with_prefix(copy, self._network.unpack(self._memory[copy]))
        return state

    def load_state(self, state: State) -> None:
        self.finish()
        self._updates_done = int(state[networks.UPDATES])
        for copy in networks.COPIES:
            self._memory[copy] = self._network.pack(networks.under_prefix(copy, state))
