"""A torch learner beside a replay in host memory."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from triga.kernels import acting, draws
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Batch, Floats, State
from triga.kernels.pytorch.agent import TorchAgent
from triga.kernels.replay import HostReplay, columns, given_batch

C = TypeVar("C", bound=OffPolicyConfig)


class OffPolicyAgent(TorchAgent[C]):
    """For prioritized replay, `loss` weighs its samples by `batch.weights` and leaves their TD errors in `errors`."""

    errors: Tensor

    def __init__(self, config: C, device: str) -> None:
        super().__init__(config, device)
        self.replay = HostReplay(config, self.normaliser)
        self._noise = np.zeros((config.envs, config.action_size), np.float32)

    def choose(self, observations: Floats, step: int) -> Floats:
        """The policy's own actions, before any exploration is added."""
        return self.greedy(observations)

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        config = self.config
        self.normaliser.watch_observations(observations)
        actions = self.choose(self.normaliser.observations(observations), step)
        if exploration:
            actions = acting.explore(config, actions, observations, step, exploration)
        if config.noise:
            normals = draws.normals(config.seed, draws.Stream.ACTION_NOISE, step, *actions.shape)
            self._noise = np.float32(config.noise.kept) * self._noise + np.float32(config.noise.scale) * normals
            actions = np.clip(actions + self._noise, -1, 1)
        return actions

    def insert(self, rows: Floats) -> None:
        step = columns(rows, self.config.observation_size)
        self.normaliser.watch_rewards(step)
        self._noise *= step.continues[:, None]
        self.replay.insert(rows)

    def learn(self, updates: int, progress: float) -> None:
        for _ in range(updates):
            self._update(self.replay.sample(self.updates, progress), progress)
            if self.config.priorities:
                self.replay.prioritize(self.td_errors(self.config.batch_size))

    def learn_from(self, rows: Floats, progress: float) -> Floats:
        config, errors = self.config, []
        for batch in rows.reshape(-1, config.batch_size, config.row_size):
            self._update(given_batch(batch, config.observation_size, self.normaliser), progress)
            errors.append(self.errors.detach() if hasattr(self, "errors") else torch.zeros(len(batch)))
        return torch.cat(errors).cpu().numpy()

    def td_errors(self, count: int) -> Floats:
        return self.errors.detach().cpu().numpy()

    def take_rows(self) -> Floats:
        return self.replay.take_rows()

    def store(self, rows: Floats) -> None:
        self.replay.insert(rows)

    @torch.no_grad()
    def update_target(self) -> None:
        tau = self.config.tau
        for name, target in self.target.named_parameters():
            target.mul_(1 - tau).add_(self.online.get_parameter(name), alpha=tau)
        for name, target in self.target.named_buffers():
            target.copy_(self.online.get_buffer(name))

    def replay_state(self) -> State:
        return self.replay.replay_state()

    def load_replay_state(self, state: State) -> None:
        self.replay.load_replay_state(state)

    def _update(self, batch: Batch, progress: float) -> None:
        for phase in range(len(self.optimisers)):
            if gradients := self.gradients(phase, batch, progress):
                self.apply(phase, gradients, progress)
