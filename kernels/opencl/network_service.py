"""The host side of network_service.cl."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import AgentConfig, Normalisation
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.opencl.device_networks import COUNTER_FIELDS, DeviceNetworks
from triga.kernels.opencl.layout import MemoryLayout
from triga.kernels.opencl.programs import program_for
from triga.kernels.opencl.runtime import Launcher, Runtime

_SAVE_SNAPSHOT, _FORWARD, _GRADIENTS, _APPLY, _UPDATE_TARGET = (1 << bit for bit in range(5))
_REQUEST_FIELDS = [("requests", "u4"), ("count", "u4"), ("snapshot", "i4"), ("progress", "f4"), ("squared_norm", "f4")]
_SNAPSHOT_COLUMNS = 2  # A3C's batches are mostly far smaller than the largest, so its chunks are small


class NetworkService(DeviceNetworks):
    """Dense networks that run one pass for each call. The caller normalises the observations.

    This is the A3cServer for vector observations, and the heads of an ImageAgent.
    """

    def __init__(self, config: AgentConfig, runtime: Runtime, has_input_gradient: bool = False) -> None:
        config = replace(config, partial_batches=True, normalisation=Normalisation())
        tiling = runtime.tiling
        if config.snapshots and tiling.lanes == 1:
            tiling = replace(tiling, max_columns=_SNAPSHOT_COLUMNS)
        program = program_for(config, None, "opencl/entry_points/network_service.cl")
        layout = MemoryLayout(config, tiling, 1, program, has_input_gradient)
        super().__init__(config, runtime, program, layout)
        self._result_size = config.forward_output_size if isinstance(config, ActorCriticConfig) else config.choices[0]
        self._max_samples = max(config.batch_size, 2 * config.envs)
        memory = runtime.zeros(layout.memory.size)
        self._inputs = runtime.buffer(4 * self._max_samples * layout.sample_size)
        self._results = runtime.buffer(4 * self._max_samples * self._result_size)
        snapshots = runtime.zeros(4 * max(1, config.snapshots * layout.parameters.size))
        mailbox = np.dtype([*COUNTER_FIELDS, *_REQUEST_FIELDS, *self._statistics_fields], align=True)
        defines = self._defines | {"SNAPSHOTS": int(config.snapshots > 0)}
        kernel = runtime.build(program.sources, defines, "network_service")
        self._launcher = Launcher(runtime, kernel, mailbox, memory, snapshots, self._inputs, self._results)
        self._initialise(memory, self._launcher.mailbox)
        self._launch(0)  # drivers finish compiling at the first launch

    def save_snapshot(self, snapshot: int) -> None:
        self._launch(_SAVE_SNAPSHOT, snapshot=snapshot)

    def forward_with_snapshots(self, snapshots: NDArray[np.int32] | int, observations: Floats) -> Floats:
        count, features = len(observations), self._config.features
        assert count <= self._max_samples
        inputs = np.empty((count, 1 + features), np.float32)
        inputs.view(np.int32)[:, 0] = snapshots
        inputs[:, 1:] = observations[:, :features]
        self._runtime.write(self._inputs, inputs)
        self._launch(_FORWARD, count=count)
        return self._runtime.read(self._results, (count, self._result_size))

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        self._runtime.write(self._inputs, np.column_stack(batch))
        self._launch(_GRADIENTS | _APPLY, len(batch.observations), snapshot, progress)

    def compute_gradients(self, batch: Sequence[Floats], progress: float, snapshot: int = 0) -> Floats:
        """Leaves the parameters' gradient on the device, and returns the gradient at each sample's inputs."""
        self._runtime.write(self._inputs, np.column_stack(batch))
        self._launch(_GRADIENTS, len(batch[0]), snapshot, progress)
        return self._memory.first_rows("input_gradients", len(batch[0]))

    def last_statistic(self, name: str) -> float:
        """Returns a statistic of the latest call of `compute_gradients`."""
        return float(self._memory["phase_statistics"][self._statistic_names.index(name)])

    def optimiser_step(self, cnn_squared_norm: float, progress: float) -> float:
        """Clips by the joint norm of this gradient and the convolutional network's. Returns the clipping factor."""
        self._launch(_APPLY, progress=progress, squared_norm=cnn_squared_norm)
        return float(self._mailbox["squared_norm"])

    def update_target(self) -> None:
        self._launch(_UPDATE_TARGET)

    def gradient_state(self) -> StateDict:
        return self._layout.parameters.unpack(self._memory["gradient"], list(self._config.parts))

    def load_gradients(self, gradients: Mapping[str, Any]) -> None:
        self._memory["gradient"] = self._layout.parameters.pack(gradients)

    def _launch(
        self, requests: int, count: int = 0, snapshot: int = 0, progress: float = 0, squared_norm: float = 0
    ) -> None:
        mailbox = self._mailbox
        mailbox["requests"], mailbox["count"], mailbox["snapshot"] = requests, count, snapshot
        mailbox["progress"], mailbox["squared_norm"] = progress, squared_norm
        self._launcher.launch()
