"""Agents whose experience is in host memory, and whose networks are on any back end."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from triga.kernels import acting, random_numbers
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, Minibatch, SegmentStore, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import serialisation
from triga.kernels.replay.layout import ReplayBuffer, batch_from_rows, columns
from triga.kernels.replay.rollout import ROUND_IS_OVER, RolloutBuffer
from triga.kernels.replay.storage import StorageBlocks
from triga.kernels.replay.sum_tree import PriorityTree

Off = TypeVar("Off", bound=OffPolicyConfig)
On = TypeVar("On", bound=ActorCriticConfig)


class BufferAgent(ABC):
    normaliser: Normaliser

    @property
    @abstractmethod
    def updates(self) -> int: ...

    @abstractmethod
    def update(self, batch: Any, progress: float) -> bool:
        """Every phase that is due. False if the first was skipped."""

    def normaliser_state(self) -> StateDict:
        return self.normaliser.state()

    def load_normaliser(self, state: StateDict) -> None:
        self.normaliser.load_state(state)


class ReplayBufferAgent(BufferAgent, Generic[Off]):
    def __init__(self, config: Off, tree: PriorityTree | None = None) -> None:
        self.config = config
        self.normaliser = Normaliser(config)
        self.replay = ReplayBuffer(config, self.normaliser, tree)
        self._noise = np.zeros((config.envs, config.action_size), np.float32)

    @abstractmethod
    def choose(self, observations: Floats, step: int) -> Floats:
        """The policy's own actions, before any exploration is added."""

    @abstractmethod
    def td_errors(self, count: int) -> Floats: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        config = self.config
        self.normaliser.track_observations(observations)
        if exploration < 1:
            actions = self.choose(self.normaliser.normalise_observations(observations), step)
        else:
            actions = np.zeros((len(observations), config.action_size), np.float32)
        if exploration:
            actions = acting.explore(config, actions, observations, step, exploration)
        if config.noise:
            normals = random_numbers.normals(config.seed, random_numbers.Stream.ACTION_NOISE, step, *actions.shape)
            self._noise = np.float32(config.noise.decay) * self._noise + np.float32(config.noise.scale) * normals
            actions = np.clip(actions + self._noise, -1, 1)
        return actions

    def insert(self, rows: Floats) -> None:
        step = columns(rows, self.config.observation_size)
        self.normaliser.track_rewards(step)
        self._noise *= step.continues[:, None]
        self.replay.insert(rows)

    def learn(self, updates: int, progress: float) -> None:
        for _ in range(updates):
            self._sample_and_update(progress)
            if self.config.priorities:
                self.replay.prioritize(self.td_errors(self.config.batch_size))

    def learn_from(self, rows: Floats, progress: float) -> Floats:
        config, errors = self.config, []
        for batch in rows.reshape(-1, config.batch_size, config.transition_size):
            self.update(batch_from_rows(batch, config.observation_size, self.normaliser), progress)
            errors.append(self.td_errors(len(batch)))
        return np.concatenate(errors)

    def take_transitions(self) -> Floats:
        return self.replay.take_rows()

    def store_transitions(self, rows: Floats) -> None:
        self.replay.insert(rows)

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        rows = StorageBlocks(self.replay.rows, self.config.capacity)
        return serialisation.ring_state(self.replay.ring, rows, self.replay.tree, segments)

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        rows = StorageBlocks(self.replay.rows, self.config.capacity)
        contents = serialisation.read_saved_replay(state, self.config, segments)
        serialisation.load_ring(self.replay.ring, rows, self.replay.tree, contents)

    def _sample_and_update(self, progress: float) -> None:
        self.update(self.replay.sample(self.updates, progress), progress)


class RolloutBufferAgent(BufferAgent, Generic[On]):
    """It keeps what the networks said while acting, so that estimating a rollout passes few pictures again."""

    def __init__(self, config: On) -> None:
        self.config = config
        self.normaliser = Normaliser(config)
        self.rollout = RolloutBuffer(config)
        self._latest: Floats | None = None
        self._appraisals: list[Floats] = []  # of the rollout's first steps

    @abstractmethod
    def forward_pass(self, observations: Floats) -> Floats:
        """For each: the actor's outputs, a box's log deviations, and the value."""

    @abstractmethod
    def record(self, **statistics: float) -> None: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        self.normaliser.track_observations(observations)
        return self._sample_actions(self.normaliser.normalise_observations(observations), step)

    def insert(self, rows: Floats) -> None:
        scale = self.normaliser
        if any(self.config.normalisation):
            scale.track_rewards(step := columns(rows := rows.copy(), self.config.observation_size))
            step.observations[:] = scale.normalise_observations(step.observations)
            step.next_observations[:] = scale.normalise_observations(step.next_observations)
            step.rewards[:] = scale.normalise_rewards(step.rewards)
        position = self.rollout.ring.position
        del self._appraisals[position // self.config.envs :]
        if self._latest is not None and len(self._appraisals) * self.config.envs == position:
            self._appraisals.append(self._latest)
        self._latest = None
        self.rollout.insert(rows)

    def learn(self, updates: int, progress: float) -> None:
        rollout, round_size = self.rollout, self.config.epochs * self.config.minibatches
        if not rollout.minibatches_taken:
            self._estimate()
        for _ in range(min(updates, round_size - rollout.minibatches_taken)):
            if not self._sample_and_update(progress):
                rollout.minibatches_taken = ROUND_IS_OVER
                break

    def next_minibatch(self) -> Minibatch:
        if not self.rollout.minibatches_taken:
            self._estimate()
        return self.rollout.next_minibatch()

    def take_transitions(self) -> Floats:
        return self.rollout.take_rows()

    def store_transitions(self, rows: Floats) -> None:
        self._appraisals.clear()
        self.rollout.insert(rows)

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        return self.rollout.replay_state()

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        self._appraisals.clear()
        self.rollout.load_replay_state(state)

    def _sample_actions(self, observations: Floats, step: int) -> Floats:
        self._latest = self.forward_pass(observations)
        return acting.sample(self.config, self._latest, observations, step)

    def _sample_and_update(self, progress: float) -> bool:
        return self.update(self.rollout.next_minibatch(), progress)

    def _estimate(self) -> None:
        if (explained := self.rollout.compute_gae(*self._evaluate_rollout())) is not None:
            self.record(explained_variance=explained)

    def _evaluate_rollout(self) -> Any:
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
        return [self.forward_pass(observations[first : first + size]) for first in range(0, len(observations), size)]
