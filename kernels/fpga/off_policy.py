"""An off-policy agent on a board, after PEARL's learner (Meng et al., 2025)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels import acting
from triga.kernels.config import OffPolicyConfig
from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.board_networks import BoardNetworks
from triga.kernels.fpga.replay import FpgaSumTree
from triga.kernels.interfaces import Batch, Floats, StateDict
from triga.kernels.replay.agents import ReplayBufferAgent


class FpgaOffPolicyAgent(BoardNetworks, ReplayBufferAgent[OffPolicyConfig]):
    """Its networks and any sum tree are on the board, and its transitions are in host memory."""

    def __init__(self, config: OffPolicyConfig, board: FpgaBoard) -> None:
        BoardNetworks.__init__(self, config, board, max_inferred=config.envs)
        self._tree: FpgaSumTree | None = None
        remark = "The replay's transitions stay in host memory, and each batch is sent."
        if config.priorities:
            self._tree = FpgaSumTree(board, config.capacity, config.priorities.alpha, config.priorities.epsilon)
            remark += " Its sum tree is on the board."
        ReplayBufferAgent.__init__(self, config, self._tree)
        self.updates_at_once = max(1, min(32, int(2e8 / config.update_flops)))
        self.remarks = [] if config.external_batches else [remark]

    def choose(self, observations: Floats, step: int) -> Floats:
        return acting.greedy(self.config, self.infer_online(observations), observations)

    def learn(self, updates: int, progress: float) -> None:
        """The TD errors reach the sum tree through a channel, so the host never reads them."""
        for _ in range(updates):
            self.update(self.replay.sample(self.updates, progress), progress, self._tree)

    def update(self, batch: Batch, progress: float, tree: FpgaSumTree | None = None) -> bool:
        self._upload_batch(batch)
        for phase in range(len(self.steps)):
            if self.config.is_due(phase, self.updates):
                feeds_tree = tree is not None and phase == 0
                trained = self.train(phase, self.online, progress, feeds_tree=feeds_tree)
                if tree and feeds_tree:
                    tree.update_from_learner(len(batch.observations), trained)
                self._after_optimiser_step(phase)
        return True

    def gradients(self, phase: int, batch: Batch, progress: float, first: int = 0) -> StateDict:
        if not self.config.is_due(phase, self.updates):
            return {}
        self._upload_batch(batch)
        self.train(phase, self.online, progress, first, applies=False)
        return self.read_gradients(phase)

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        super().apply(phase, gradients, progress)
        self._after_optimiser_step(phase)

    def update_target(self) -> None:
        self.move_target(self.config.tau)

    def state(self) -> StateDict:
        return super().state() | self.normaliser.state()

    def load_state(self, state: StateDict) -> None:
        super().load_state(state)
        self.normaliser.load_state(state)

    def _upload_batch(self, batch: Batch) -> None:
        observations = batch.observations[:, : self.config.features]
        next_observations, masks = np.hsplit(batch.next_observations, [self.config.features])
        self.upload_columns(
            observations=observations,
            actor_observations=observations,
            next_observations=next_observations,
            masks=masks,
            actions=batch.actions,
            batch_scalars=np.column_stack((batch.rewards, batch.discounts, batch.weights)),
        )

    def _after_optimiser_step(self, phase: int) -> None:
        if self.config.moves_target_after(phase, self.updates):
            self.update_target()
