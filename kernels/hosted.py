"""Agents whose experience is in host memory, and whose networks are on any back end."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from triga.kernels import acting, draws, saved_replay
from triga.kernels.algorithms import ActorCriticConfig
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, Minibatch, Segments, State
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import HostReplay, columns, given_batch
from triga.kernels.rollout import ROUND_IS_OVER, HostRollout
from triga.kernels.row_storage import StoredRows
from triga.kernels.sum_tree import Tree

Off = TypeVar("Off", bound=OffPolicyConfig)
On = TypeVar("On", bound=ActorCriticConfig)


class Hosted(ABC):
    normaliser: Normaliser

    @property
    @abstractmethod
    def updates(self) -> int: ...

    @abstractmethod
    def update(self, batch: Any, progress: float) -> bool:
        """Every phase that is due. False if the first was skipped."""

    def normaliser_state(self) -> State:
        return self.normaliser.state()

    def load_normaliser(self, state: State) -> None:
        self.normaliser.load_state(state)


class HostedOffPolicy(Hosted, Generic[Off]):
    def __init__(self, config: Off, tree: Tree | None = None) -> None:
        self.config = config
        self.normaliser = Normaliser(config)
        self.replay = HostReplay(config, self.normaliser, tree)
        self._noise = np.zeros((config.envs, config.action_size), np.float32)

    @abstractmethod
    def choose(self, observations: Floats, step: int) -> Floats:
        """The policy's own actions, before any exploration is added."""

    @abstractmethod
    def td_errors(self, count: int) -> Floats: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        config = self.config
        self.normaliser.watch_observations(observations)
        if exploration < 1:
            actions = self.choose(self.normaliser.observations(observations), step)
        else:
            actions = np.zeros((len(observations), config.action_size), np.float32)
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
            self._sample_and_update(progress)
            if self.config.priorities:
                self.replay.prioritize(self.td_errors(self.config.batch_size))

    def learn_from(self, rows: Floats, progress: float) -> Floats:
        config, errors = self.config, []
        for batch in rows.reshape(-1, config.batch_size, config.row_size):
            self.update(given_batch(batch, config.observation_size, self.normaliser), progress)
            errors.append(self.td_errors(len(batch)))
        return np.concatenate(errors)

    def take_rows(self) -> Floats:
        return self.replay.take_rows()

    def store(self, rows: Floats) -> None:
        self.replay.insert(rows)

    def replay_state(self, segments: Segments | None = None) -> State:
        rows = StoredRows(self.replay.rows, self.config.capacity)
        return saved_replay.ring_state(self.replay.ring, rows, self.replay.tree, segments)

    def load_replay_state(self, state: State, segments: Segments | None = None) -> None:
        rows = StoredRows(self.replay.rows, self.config.capacity)
        contents = saved_replay.contents_of(state, self.config, segments)
        saved_replay.load_ring(self.replay.ring, rows, self.replay.tree, contents)

    def _sample_and_update(self, progress: float) -> None:
        self.update(self.replay.sample(self.updates, progress), progress)


class HostedOnPolicy(Hosted, Generic[On]):
    """It keeps what the networks said while acting, so that estimating a rollout passes few pictures again."""

    def __init__(self, config: On) -> None:
        self.config = config
        self.normaliser = Normaliser(config)
        self.rollout = HostRollout(config)
        self._latest: Floats | None = None
        self._appraisals: list[Floats] = []  # of the rollout's first steps

    @abstractmethod
    def appraise(self, observations: Floats) -> Floats:
        """For each: the actor's outputs, a box's log deviations, and the value."""

    @abstractmethod
    def record(self, **statistics: float) -> None: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        self.normaliser.watch_observations(observations)
        return self._choose(self.normaliser.observations(observations), step)

    def insert(self, rows: Floats) -> None:
        scale = self.normaliser
        if any(self.config.normalisation):
            scale.watch_rewards(step := columns(rows := rows.copy(), self.config.observation_size))
            step.observations[:] = scale.observations(step.observations)
            step.next_observations[:] = scale.observations(step.next_observations)
            step.rewards[:] = scale.rewards(step.rewards)
        position = self.rollout.ring.position
        del self._appraisals[position // self.config.envs :]
        if self._latest is not None and len(self._appraisals) * self.config.envs == position:
            self._appraisals.append(self._latest)
        self._latest = None
        self.rollout.insert(rows)

    def learn(self, updates: int, progress: float) -> None:
        rollout, round_size = self.rollout, self.config.epochs * self.config.minibatches
        if not rollout.taken:
            self._estimate()
        for _ in range(min(updates, round_size - rollout.taken)):
            if not self._sample_and_update(progress):
                rollout.taken = ROUND_IS_OVER
                break

    def next_minibatch(self) -> Minibatch:
        if not self.rollout.taken:
            self._estimate()
        return self.rollout.next_minibatch()

    def take_rows(self) -> Floats:
        return self.rollout.take_rows()

    def store(self, rows: Floats) -> None:
        self._appraisals.clear()
        self.rollout.insert(rows)

    def replay_state(self, segments: Segments | None = None) -> State:
        return self.rollout.replay_state()

    def load_replay_state(self, state: State, segments: Segments | None = None) -> None:
        self._appraisals.clear()
        self.rollout.load_replay_state(state)

    def _choose(self, observations: Floats, step: int) -> Floats:
        self._latest = self.appraise(observations)
        return acting.sample(self.config, self._latest, observations, step)

    def _sample_and_update(self, progress: float) -> bool:
        return self.update(self.rollout.next_minibatch(), progress)

    def _estimate(self) -> None:
        if (explained := self.rollout.estimate(*self._judge_rollout())) is not None:
            self.record(explained_variance=explained)

    def _judge_rollout(self) -> Any:
        """Each row's value, its next observation's value, and its action's log probability."""
        config, step = self.config, self.rollout.transitions
        known, self._appraisals = self._appraisals, []
        appraisals = np.concatenate([*known, *self._appraise_many(step.observations[len(known) * config.envs :])])
        is_loose = step.continues == 0
        is_loose[-config.envs :] = True
        next_values = np.zeros(config.capacity, np.float32)
        if len(loose := np.flatnonzero(is_loose & (step.discounts > 0))):
            next_values[loose] = np.concatenate(self._appraise_many(step.next_observations[loose]))[:, -1]
        chances = acting.log_probabilities(config, appraisals, step.observations, step.actions)
        return appraisals[:, -1], next_values, chances

    def _appraise_many(self, observations: Floats) -> list[Floats]:
        size = self.config.batch_size
        return [self.appraise(observations[first : first + size]) for first in range(0, len(observations), size)]
