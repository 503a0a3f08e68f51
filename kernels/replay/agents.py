"""Base classes of the agents that keep their experience in NumPy buffers. Their networks may be on any back end."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from triga.kernels import acting, random_numbers
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, SegmentStore, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import serialisation
from triga.kernels.replay.buffer import ReplayBuffer
from triga.kernels.replay.layout import batch_of
from triga.kernels.replay.rollout import ROUND_IS_OVER, RolloutBuffer
from triga.kernels.replay.storage import StorageBlocks
from triga.kernels.replay.sum_tree import PriorityTree
from triga.kernels.transitions import NEXT, Transitions, copy, flat_view

OffPolicyConfigT = TypeVar("OffPolicyConfigT", bound=OffPolicyConfig)
OnPolicyConfigT = TypeVar("OnPolicyConfigT", bound=ActorCriticConfig)


class BufferAgent(ABC):
    normaliser: Normaliser

    @property
    @abstractmethod
    def updates(self) -> int: ...

    @abstractmethod
    def update(self, batch: Any, progress: float) -> bool:
        """Runs every phase that is due. Returns False if the first was skipped."""

    def normaliser_state(self) -> StateDict:
        return self.normaliser.state()

    def load_normaliser(self, state: StateDict) -> None:
        self.normaliser.load_state(state)


class ReplayBufferAgent(BufferAgent, Generic[OffPolicyConfigT]):
    def __init__(self, config: OffPolicyConfigT, tree: PriorityTree | None = None) -> None:
        self.config = config
        self.normaliser = Normaliser(config)
        self.replay = ReplayBuffer(config, self.normaliser, tree)
        self._block_store = StorageBlocks(self.replay.storage, config.capacity)
        self._noise = np.zeros((config.envs, config.action_size), np.float32)

    @abstractmethod
    def choose(self, observations: Floats, step: int) -> Floats:
        """Returns the policy's own actions, before any exploration is added."""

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

    def insert(self, transitions: Transitions) -> None:
        self.normaliser.track_rewards(transitions)
        self._noise *= transitions["continues"][:, None]  # The noise starts from zero in each episode.
        self.replay.insert(transitions)

    def learn(self, updates: int, progress: float) -> None:
        for _ in range(updates):
            self._sample_and_update(progress)
            if self.config.priorities:
                self.replay.prioritize(self.td_errors(self.config.batch_size))

    def learn_from(self, transitions: Transitions, weights: Floats, progress: float) -> Floats:
        size, td_errors = self.config.batch_size, []
        for batch, batch_weights in zip(transitions.reshape(-1, size), weights.reshape(-1, size), strict=True):
            self.update(batch_of(batch, batch_weights, self.normaliser), progress)
            td_errors.append(self.td_errors(size))
        return np.concatenate(td_errors)

    def learn_from_uniform(self, transitions: Transitions, progress: float) -> None:
        weights = np.ones(self.config.batch_size, np.float32)
        for batch in transitions.reshape(-1, len(weights)):
            self.update(batch_of(batch, weights, self.normaliser), progress)

    def take_transitions(self) -> Transitions:
        return self.replay.storage[np.arange(self.replay.ring.clear())]

    def store_transitions(self, transitions: Transitions) -> None:
        self.replay.insert(transitions)

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        return serialisation.ring_state(self.replay.ring, self._block_store, self.replay.tree, segments)

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        saved = serialisation.read_saved_replay(state, self.config, segments)
        serialisation.load_ring(self.replay.ring, self._block_store, self.replay.tree, saved)

    def _sample_and_update(self, progress: float) -> None:
        self.update(self.replay.sample(self.updates, progress), progress)


class RolloutBufferAgent(BufferAgent, Generic[OnPolicyConfigT]):
    """It keeps the networks' outputs from acting, so that computing the advantages repeats few forward passes."""

    def __init__(self, config: OnPolicyConfigT) -> None:
        self.config = config
        self.normaliser = Normaliser(config)
        self.rollout = RolloutBuffer(config)
        self._last_outputs: Floats | None = None
        self._step_outputs: list[Floats] = []  # one array for each of the rollout's first steps

    @abstractmethod
    def forward_pass(self, observations: Floats) -> Floats:
        """Returns, for each observation, the actor's outputs, a Box's log standard deviations, and the value."""

    @abstractmethod
    def record(self, **statistics: float) -> None: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        self.normaliser.track_observations(observations)
        return self._sample_actions(self.normaliser.normalise_observations(observations), step)

    def insert(self, transitions: Transitions) -> None:
        normaliser = self.normaliser
        if any(self.config.normalisation):
            transitions = copy(transitions)
            step = flat_view(transitions)
            normaliser.track_rewards(step)
            step["observations"] = normaliser.normalise_observations(step["observations"])
            step["next_observations"] = normaliser.normalise_observations(step["next_observations"])
            step["rewards"] = normaliser.normalise_rewards(step["rewards"])
        position = self.rollout.ring.position
        del self._step_outputs[position // self.config.envs :]
        if self._last_outputs is not None and len(self._step_outputs) * self.config.envs == position:
            self._step_outputs.append(self._last_outputs)
        self._last_outputs = None
        self.rollout.insert(transitions)

    def learn(self, updates: int, progress: float) -> None:
        self._compute_gae_if_new()
        updates_left = self.config.epochs * self.config.minibatches - self.rollout.minibatches_taken
        for _ in range(min(updates, updates_left)):
            if not self._sample_and_update(progress):
                self.rollout.minibatches_taken = ROUND_IS_OVER
                break

    def next_minibatch(self) -> Any:
        self._compute_gae_if_new()
        return self.rollout.next_minibatch()

    def take_transitions(self) -> Transitions:
        return copy(self.rollout.transitions[: self.rollout.ring.clear()])

    def store_transitions(self, transitions: Transitions) -> None:
        self._step_outputs.clear()
        self.rollout.insert(transitions)

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        return self.rollout.replay_state()

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        self._step_outputs.clear()
        self.rollout.load_replay_state(state)

    def _sample_actions(self, observations: Floats, step: int) -> Floats:
        self._last_outputs = self.forward_pass(observations)
        return acting.sample(self.config, self._last_outputs, observations, step)

    def _sample_and_update(self, progress: float) -> bool:
        return self.update(self.rollout.next_minibatch(), progress)

    def _compute_gae_if_new(self) -> None:
        if self.rollout.minibatches_taken:
            return
        explained_variance = self.rollout.compute_gae(*self._evaluate_rollout())
        if explained_variance is not None:
            self.record(explained_variance=explained_variance)

    def _evaluate_rollout(self) -> Any:
        """Returns the values, the next values and the log probabilities that `RolloutBuffer.compute_gae` takes."""
        config, step = self.config, self.rollout.flat
        known, self._step_outputs = self._step_outputs, []
        outputs = np.concatenate([*known, *self._forward_in_batches(step[len(known) * config.envs :])])
        lacks_successor = step["continues"] == 0
        lacks_successor[-config.envs :] = True
        bootstrapped = np.flatnonzero(lacks_successor & (step["discounts"] > 0))
        next_values = np.zeros(config.capacity, np.float32)
        if len(bootstrapped):
            next_outputs = np.concatenate(self._forward_in_batches(step.take(bootstrapped), NEXT))
            next_values[bootstrapped] = next_outputs[:, -1]
        log_probabilities = acting.log_probabilities(config, outputs, step["observations"], step["actions"])
        return outputs[:, -1], next_values, log_probabilities

    def _forward_in_batches(self, steps: Transitions, prefix: str = "") -> list[Floats]:
        size = self.config.batch_size
        return [self._forward_stored(steps[first : first + size], prefix) for first in range(0, len(steps), size)]

    def _forward_stored(self, steps: Transitions, prefix: str) -> Floats:
        """Runs the forward pass on the observations of flat transitions, or with the prefix NEXT on their next ones."""
        return self.forward_pass(steps[f"{prefix}observations"])
