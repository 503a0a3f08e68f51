"""The host's side of served.cl. By itself it is A3C's device for vector observations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import AgentConfig, Normalisation
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.opencl.device_networks import COUNTERS, DeviceNetworks
from triga.kernels.opencl.layout import MemoryLayout
from triga.kernels.opencl.programs import program_for
from triga.kernels.opencl.runtime import Launcher, Runtime

_KEEP, _APPRAISE, _GRADIENTS, _APPLY, _UPDATE_TARGET = (1 << bit for bit in range(5))
_A3C_COLUMNS = 2  # its batches are mostly far smaller than the largest


class NetworkService(DeviceNetworks):
    """Its caller normalises."""

    def __init__(self, config: AgentConfig, runtime: Runtime, is_fed: bool = False) -> None:
        """`is_fed` says that another network comes before these, and needs the gradient at their inputs."""
        config, tiling = replace(config, partial_batches=True, normalisation=Normalisation()), runtime.tiling
        snapshots = config.snapshots if isinstance(config, A3cConfig) else 0
        if snapshots and tiling.lanes == 1:
            tiling = replace(tiling, max_columns=_A3C_COLUMNS)
        program = program_for(config, None, entry="served.cl")
        layout = MemoryLayout(config, tiling, 1, len(program.settings), len(program.statistics), is_fed)
        super().__init__(config, runtime, program, layout)
        self._outputs = config.forward_output_size if isinstance(config, ActorCriticConfig) else config.choices[0]
        self._most = max(config.batch_size, 2 * config.envs)
        memory = runtime.zeros(layout.memory.size)
        self._rows = runtime.buffer(4 * self._most * layout.chunk_rows)
        self._appraisals = runtime.buffer(4 * self._most * self._outputs)
        self._snapshots = runtime.zeros(4 * max(1, snapshots * layout.parameters.size))
        fields = [("requests", "u4"), ("count", "u4"), ("snapshot", "i4"), ("progress", "f4"), ("squares", "f4")]
        order = np.dtype([*COUNTERS, *fields, *self._statistics_fields], align=True)
        kernel = runtime.build(program.sources, {**self._defines, "SNAPSHOTS": int(bool(snapshots))}, "serve")
        self._launcher = Launcher(runtime, kernel, order, memory, self._snapshots, self._rows, self._appraisals)
        self._move_in(memory, self._launcher.mailbox)
        self._ask(0)  # drivers finish compiling at the first launch

    def save_snapshot(self, snapshot: int) -> None:
        self._ask(_KEEP, snapshot=snapshot)

    def forward_with_snapshots(self, snapshots: NDArray[np.int32] | int, observations: Floats) -> Floats:
        count, features = len(observations), self._config.features
        assert count <= self._most
        rows = np.empty((count, 1 + features), np.float32)
        rows.view(np.int32)[:, 0], rows[:, 1:] = snapshots, observations[:, :features]
        self._runtime.write(self._rows, rows)
        self._ask(_APPRAISE, count=count)
        return self._runtime.read(self._appraisals, (count, self._outputs))

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        self._runtime.write(self._rows, np.column_stack(batch))
        self._ask(_GRADIENTS | _APPLY, len(batch.observations), snapshot, progress)

    def find_gradients(self, batch: Sequence[Floats], progress: float, snapshot: int = 0) -> Floats:
        """They stay on the device. Returns the gradient at each sample's inputs."""
        self._runtime.write(self._rows, np.column_stack(batch))
        self._ask(_GRADIENTS, count := len(batch[0]), snapshot, progress)
        return self._memory.first_rows("input_gradients", count)

    def tallied(self, statistic: str) -> float:
        """Of the last gradients."""
        return float(self._memory["tallies"][self._statistic_names.index(statistic)])

    def errors(self, count: int) -> Floats:
        return self._memory["errors"][:count]

    def take_step(self, other_squares: float, progress: float) -> float:
        """Returns the factor that clipped these gradients, together with others that have those squares."""
        self._ask(_APPLY, progress=progress, squares=other_squares)
        return float(self._order["squares"])

    def update_target(self) -> None:
        self._ask(_UPDATE_TARGET)

    def gradient_state(self) -> StateDict:
        return self._layout.parameters.unpack(self._memory["gradient"], list(self._config.parts))

    def load_gradients(self, gradients: Mapping[str, Any]) -> None:
        self._memory["gradient"] = self._layout.parameters.pack(gradients)

    def _ask(self, requests: int, count: int = 0, snapshot: int = 0, progress: float = 0, squares: float = 0) -> None:
        order = self._order
        order["requests"], order["count"], order["snapshot"] = requests, count, snapshot
        order["progress"], order["squares"] = progress, squares
        self._launcher.launch()
