"""The host side of network_service.cl."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.compiler.cache import compile_agent
from triga.kernels.config import AgentConfig, Normalisation
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.opencl.device_networks import DeviceNetworks
from triga.kernels.opencl.layout import DeviceStruct, MemoryLayout
from triga.kernels.opencl.programs import network_service_program
from triga.kernels.opencl.runtime import Launcher, Runtime

_SAVE_SNAPSHOT, _FORWARD, _GRADIENTS, _APPLY, _UPDATE_TARGET = (1 << bit for bit in range(5))
_REQUEST_FIELDS = [
    ("requests", "u4"),
    ("count", "u4"),
    ("snapshot", "i4"),
    ("phase", "i4"),
    ("progress", "f4"),
    ("squared_norm", "f4"),
]
_SNAPSHOT_COLUMNS = 2  # A3C's batches are mostly far smaller than the largest, so its chunks are small


class NetworkService(DeviceNetworks):
    """Dense networks that run one pass for each call. The caller normalises the observations.

    This is the A3cServer for vector observations, and the heads of an ImageAgent.
    """

    def __init__(self, config: AgentConfig, runtime: Runtime) -> None:
        """With a CNN, the observations are its features, and the service also computes the gradient at those."""
        compiled, has_cnn = compile_agent(config), bool(config.cnn)
        config = replace(config.heads, partial_batches=True, normalisation=Normalisation())
        tiling = runtime.tiling
        if config.snapshots and tiling.lanes == 1:
            tiling = replace(tiling, max_columns=_SNAPSHOT_COLUMNS)
        program = network_service_program(config, compiled)
        layout = MemoryLayout(config, compiled, tiling, 1, len(program.settings), has_input_gradient=has_cnn)
        super().__init__(config, compiled, runtime, program, layout)
        self._max_samples = max(config.batch_size, 2 * config.envs)
        memory = runtime.zeros(layout.memory.size)
        self._inputs = runtime.buffer(4 * self._max_samples * layout.sample_size)
        self._result_size = compiled.results + config.state_size
        self._results = runtime.buffer(4 * self._max_samples * self._result_size)
        snapshots = runtime.zeros(4 * max(1, config.snapshots * layout.parameters.size))
        mailbox = np.dtype([*self._counter_fields, *_REQUEST_FIELDS, *self._statistics_fields], align=True)
        kernel = runtime.build(program.sources, self._defines, "network_service")
        self._launcher = Launcher(runtime, kernel, mailbox, memory, snapshots, self._inputs, self._results)
        self._initialise(DeviceStruct(runtime, layout.memory, memory), self._launcher.mailbox)
        self._launch(0)  # drivers finish compiling at the first launch

    def save_snapshot(self, snapshot: int) -> None:
        self._launch(_SAVE_SNAPSHOT, snapshot=snapshot)

    def forward_with_snapshots(self, snapshots: NDArray[np.int32] | int, observations: Floats) -> Floats:
        return self._forward(snapshots, observations[:, : self._config.features])

    def forward_with_states(self, observations: Floats, states: Floats) -> tuple[Floats, Floats]:
        """Returns a recurrent agent's outputs, and its next states."""
        results = self._forward(0, np.hstack((observations[:, : self._config.features], states)))
        return results[:, : self._compiled.results], results[:, self._compiled.results :]

    def _forward(self, snapshots: NDArray[np.int32] | int, arguments: Floats) -> Floats:
        count = len(arguments)
        assert count <= self._max_samples
        inputs = np.empty((count, 1 + arguments.shape[1]), np.float32)
        inputs.view(np.int32)[:, 0] = snapshots
        inputs[:, 1:] = arguments
        self._runtime.write(self._inputs, inputs)
        self._launch(_FORWARD, count=count)
        return self._runtime.read(self._results, (count, self._result_size))

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        self._runtime.write(self._inputs, np.column_stack(batch))
        self._launch(_GRADIENTS | _APPLY, len(batch.observations), snapshot, progress)

    def compute_gradients(
        self, batch: Sequence[Floats], progress: float, snapshot: int = 0, phase: int = 0, first: int = 0
    ) -> None:
        """Leaves the gradients on the device. `first` is the place of a part of a batch in the whole."""
        if first != self._settings["slice_start"]:
            self._settings["slice_start"] = first
            self._memory["settings"] = list(self._settings.values())
        self._runtime.write(self._inputs, np.column_stack(batch))
        self._launch(_GRADIENTS, len(batch[0]), snapshot, progress, phase=phase)

    @property
    def has_loss(self) -> bool:
        """Whether the latest loss was not None."""
        return bool(self._memory["applies"].item())

    def input_gradients(self, count: int) -> Floats:
        """Returns the latest loss's gradient at each sample's features."""
        return self._memory["input_gradients"].transpose(0, 2, 1).reshape(-1, self._config.features)[:count]

    def gradients(self, phase: int, batch: Sequence[Floats], progress: float) -> StateDict:
        if self._config.snapshots:
            self.save_snapshot(0)
        self.compute_gradients(batch, progress, phase=phase)
        return self.gradient_state(phase)

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self.load_gradients(gradients)
        self.optimiser_step(phase, 0, progress)

    def optimiser_step(self, phase: int, cnn_squared_norm: float, progress: float) -> float:
        """Clips by the joint norm of this gradient and the convolutional network's. Returns the clipping factor."""
        self._launch(_APPLY, progress=progress, squared_norm=cnn_squared_norm, phase=phase)
        return float(self._mailbox["squared_norm"])

    def steps(self, phase: int) -> int:
        """Counts the steps of this phase's optimiser."""
        return int(self._mailbox["steps"][phase])

    def update_target(self) -> None:
        self._launch(_UPDATE_TARGET)

    def gradient_state(self, phase: int) -> StateDict:
        return self._read_gradients(phase)

    def load_gradients(self, gradients: Mapping[str, Any]) -> None:
        self._write_gradients(gradients)

    def _launch(
        self,
        requests: int,
        count: int = 0,
        snapshot: int = 0,
        progress: float = 0,
        squared_norm: float = 0,
        phase: int = 0,
    ) -> None:
        mailbox = self._mailbox
        mailbox["requests"], mailbox["count"], mailbox["snapshot"] = requests, count, snapshot
        mailbox["progress"], mailbox["squared_norm"], mailbox["phase"] = progress, squared_norm, phase
        self._launcher.launch()
