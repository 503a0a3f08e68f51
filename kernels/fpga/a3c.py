"""A3C's device on a board, after FA3C (Cho et al., 2019)."""

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.board_networks import BoardNetworks
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.replay.agents import RolloutBufferAgent


class FpgaA3cAgent(RolloutBufferAgent[A3cConfig]):
    """A Server. The composer times it as it does any on-policy agent, by the shared weights."""

    updates_at_once = 1

    def __init__(self, config: A3cConfig, board: FpgaBoard) -> None:
        super().__init__(config)
        self._machine = BoardNetworks(config, board, most_inferred=max(2 * config.envs, config.batch_size))
        self._snapshots = [self._machine.new_snapshot() for _ in range(config.snapshots)]
        self._copied: dict[int, cl.Event] = {}  # oldest first

    @property
    def updates(self) -> int:
        return self._machine.steps[0]

    def save_snapshot(self, snapshot: int) -> None:
        self._copied.pop(snapshot, None)
        self._copied[snapshot] = self._machine.copy_to(self._snapshots[snapshot])

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        """Only the newest snapshot can still wait for training. The others go first, while that runs."""
        groups = {number: own for number in self._copied if len(own := np.flatnonzero(snapshots == number))}
        order = np.concatenate(list(groups.values()))
        launches = [(len(own), self._snapshots[number], [self._copied[number]]) for number, own in groups.items()]
        return self._machine.infer(observations[order], launches)[order.argsort()]

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        self._give(batch)
        self._machine.train(0, self._snapshots[snapshot], [self._copied[snapshot]], progress)

    def forward_pass(self, observations: Floats) -> Floats:
        return self._machine.infer_online(observations)

    def update(self, batch: Minibatch, progress: float) -> bool:
        self._give(batch)
        self._machine.train(0, self._machine.weights, self._machine.written, progress)
        return True

    def record(self, **statistics: float) -> None:
        pass  # only a rollout has any, and a run of A3C has none

    def finish(self) -> None:
        self._machine.finish()

    def policy(self) -> StateDict:
        return self._machine.policy()

    def load_policy(self, state: StateDict) -> None:
        self._machine.load_policy(state)

    def take_statistics(self) -> dict[str, float]:
        return self._machine.take_statistics()

    def state(self) -> StateDict:
        return self._machine.state()

    def load_state(self, state: StateDict) -> None:
        self._machine.load_state(state)

    def _give(self, batch: Minibatch) -> None:
        seen, masks = np.hsplit(batch.observations, [self.config.features])
        given = np.column_stack((batch.advantages, batch.returns))
        self._machine.give(observations=seen, masks=masks, actions=batch.actions, given=given)
