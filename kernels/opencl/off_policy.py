"""The host's side of off_policy.cl, shared by the off-policy algorithms."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from triga.kernels.interfaces import Batch, Floats, State
from triga.kernels.opencl.layout import Memory
from triga.kernels.opencl.runtime import Launcher, Runtime
from triga.kernels.replay import Ring

INSERT, UPDATE_TARGET, SAMPLE, GRADIENTS, APPLY, ACT = 1, 2, 4, 8, 16, 32
_HEADER = struct.Struct("=3Q4I2f16x")


class FusedAgent:
    """Gathers the stages of one environment step into an order, and launches it when an action is due."""

    def __init__(
        self,
        runtime: Runtime,
        source: str,
        defines: Mapping[str, object],
        fields: Mapping[str, int],
        statistics: Sequence[str],
        ring: Ring,
        batch_size: int,
        seed: int,
    ) -> None:
        """`fields` are those of the algorithm's Memory struct that follow its batch."""
        self._runtime = runtime
        self._ring = ring
        self._seed = seed
        self._statistic_names = statistics
        self._columns = runtime.tiling.pad(batch_size)
        self._memory = Memory(runtime, {"batch": ring.row_size * self._columns, **fields})
        self._replay = runtime.buffer(ring.capacity * ring.row_size)
        shapes = {
            "BATCH": batch_size,
            "OBSERVATION_SIZE": ring.observation_size,
            "ACTION_SIZE": ring.action_size,
            "STATISTICS": len(statistics),
            "MEMORY_FLOATS": self._memory.floats,
        }
        kernel = runtime.build([source, "off_policy.cl"], {**defines, **shapes}, "advance")

        parts = [_HEADER.size // 4, runtime.tiling.pad(ring.observation_size), ring.row_size, ring.action_size]
        launcher = Launcher(runtime, kernel, sum(parts) + len(statistics), self._memory.buffer, self._replay)
        header, observation, row, action, self._statistics = np.split(launcher.mailbox, np.cumsum(parts))
        transition = ring.fields(row[None])
        self._run_kernel = launcher.launch
        self._observation = observation[: ring.observation_size]
        self._inserted_observation = transition.observations[0]
        self._inserted_next_observation = transition.next_observations[0]
        # Memory views take and give Python numbers several times faster than arrays do.
        self._header, self._row, self._action = header.data, row.data, action.data

        self._stages = self._slot = self._updates = self._updates_done = self._batches = 0
        self._learning_rate = 0.0
        self._launch()  # drivers finish compiling at the first launch

    def insert(
        self, observation: Floats, action: int, next_observation: Floats, reward: float, discount: float
    ) -> None:
        if self._stages:
            self._launch()
        self._stages = INSERT
        self._slot = self._ring.claim_slot()
        self._inserted_observation[:] = observation
        self._inserted_next_observation[:] = next_observation
        row: Any = self._row
        row[self._ring.observation_size] = action
        row[-2] = reward
        row[-1] = discount

    def update_target(self) -> None:
        if self._stages >= UPDATE_TARGET:
            self._launch()
        self._stages |= UPDATE_TARGET

    def learn(self, updates: int, learning_rate: float) -> None:
        if self._stages >= SAMPLE:
            self._launch()
        self._stages |= SAMPLE | GRADIENTS | APPLY
        self._updates = updates
        self._learning_rate = learning_rate

    def act(self, observation: Floats, step: int, exploration: float) -> int:
        self._observation[:] = observation
        self._stages |= ACT
        self._launch(step, exploration)
        return int(self._action[0])

    def finish(self) -> None:
        if self._stages:
            self._launch()

    def take_statistics(self) -> dict[str, float]:
        self.finish()
        if not self._batches:
            return {}
        means = [total / self._batches for total in self._statistics.tolist()]
        self._statistics[:] = 0
        self._batches = 0
        return dict(zip(self._statistic_names, means, strict=True))

    def replay_state(self) -> State:
        self.finish()
        ring = self._ring
        rows = self._runtime.read(self._replay, ring.filled * ring.row_size)
        return ring.state(rows.reshape(ring.filled, ring.row_size))

    def load_replay_state(self, state: State) -> None:
        self.finish()
        self._runtime.write(self._replay, self._ring.restore(state))

    def _compute_gradients(self, batch: Batch) -> None:
        self.finish()
        columns = np.zeros((self._ring.row_size, self._columns), np.float32)
        columns[:, : len(batch.rewards)] = np.column_stack(batch).T
        self._memory["batch"] = columns
        self._stages, self._updates = GRADIENTS, 1
        self._launch()

    def _apply_gradients(self, learning_rate: float) -> None:
        self._stages, self._updates, self._learning_rate = APPLY, 1, learning_rate
        self._launch()

    def _launch(self, step: int = 0, exploration: float = 0.0) -> None:
        stages, updates = self._stages, self._updates
        _HEADER.pack_into(
            self._header, 0, self._seed, step, self._updates_done,
            stages, updates, self._slot, self._ring.filled, self._learning_rate, exploration,
        )  # fmt: skip
        self._run_kernel()
        if stages & GRADIENTS:
            self._batches += updates
        if stages & APPLY:
            self._updates_done += updates
        self._stages = self._updates = 0
