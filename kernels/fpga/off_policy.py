"""DQN, DDPG, TD3 and SAC on a board, after PEARL's learner (Meng et al., 2025)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels import acting
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import OffPolicyConfig
from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.board_networks import BoardNetworks
from triga.kernels.fpga.replay import FpgaSumTree
from triga.kernels.interfaces import Batch, Floats, StateDict
from triga.kernels.replay.agents import ReplayBufferAgent


class FpgaOffPolicyAgent(ReplayBufferAgent[OffPolicyConfig]):
    def __init__(self, config: OffPolicyConfig, board: FpgaBoard) -> None:
        self._machine = BoardNetworks(config, board, most_inferred=config.envs)
        priorities = config.priorities
        self._tree = priorities and FpgaSumTree(board, config.capacity, priorities.alpha, priorities.epsilon)
        super().__init__(config, self._tree)
        self.updates_at_once = max(1, min(32, int(2e8 / config.update_flops)))
        tree = " Its sum tree is on the board." * bool(priorities)
        self.remarks = [f"The replay's rows stay in host memory, and each batch is sent.{tree}"] * (
            not config.external_batches
        )

    @property
    def updates(self) -> int:
        return self._machine.steps[0]

    def choose(self, observations: Floats, step: int) -> Floats:
        outputs = self._machine.infer_online(observations)
        if isinstance(self.config, SacConfig):
            return acting.sample_squashed(self.config, outputs, step)
        return acting.greedy(self.config, outputs, observations)

    def learn(self, updates: int, progress: float) -> None:
        """The TD errors go to the sum tree by a channel, and the host never sees them."""
        for _ in range(updates):
            self.update(self.replay.sample(self.updates, progress), progress, self._tree)

    def update(self, batch: Batch, progress: float, tree: FpgaSumTree | None = None) -> bool:
        machine = self._machine
        self._give(batch)
        for phase in range(len(machine.steps)):
            if self.config.is_due(phase, self.updates):
                fed = None if phase else tree
                found = machine.train(phase, machine.weights, machine.written, progress, feeds_tree=bool(fed))
                if fed:
                    fed.update_from_learner(len(batch.observations), found)
                self._stepped(phase)
        return True

    def gradients(self, phase: int, batch: Batch, progress: float, first: int = 0) -> StateDict:
        if not self.config.is_due(phase, self.updates):
            return {}
        self._give(batch)
        self._machine.train(phase, self._machine.weights, self._machine.written, None, first)
        return self._machine.gradients(phase)

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self._machine.apply(phase, gradients, progress)
        self._stepped(phase)

    def update_target(self) -> None:
        self._machine.follow(self.config.tau)

    def td_errors(self, count: int) -> Floats:
        return self._machine.errors(count)

    def finish(self) -> None:
        self._machine.finish()

    def take_statistics(self) -> dict[str, float]:
        return self._machine.take_statistics()

    def state(self) -> StateDict:
        return self._machine.state() | self.normaliser.state()

    def load_state(self, state: StateDict) -> None:
        self._machine.load_state(state)
        self.normaliser.load_state(state)

    def policy(self) -> StateDict:
        return self._machine.policy()

    def load_policy(self, state: StateDict) -> None:
        self._machine.load_policy(state)

    def _give(self, batch: Batch) -> None:
        seen, (following, masks) = batch.observations, np.hsplit(batch.next_observations, [self.config.features])
        seen, given = seen[:, : self.config.features], np.column_stack((batch.rewards, batch.discounts, batch.weights))
        self._machine.give(
            observations=seen, again=seen, following=following, masks=masks, actions=batch.actions, given=given
        )

    def _stepped(self, phase: int) -> None:
        config = self.config
        is_sacs_turn = isinstance(config, SacConfig) and not (phase or self.updates % config.target_update_interval)
        if is_sacs_turn or (isinstance(config, Td3Config) and phase):
            self.update_target()
