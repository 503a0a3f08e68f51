"""The replay buffer of the off-policy algorithms, with n-step returns and optional priorities."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay.frames import FrameStore
from triga.kernels.replay.layout import Ring, ring_spans
from triga.kernels.replay.storage import create_host_storage
from triga.kernels.replay.sum_tree import NumpySumTree, PriorityTree
from triga.kernels.transitions import Transitions, flat_view


class SampledSlots(NamedTuple):
    """A batch whose observations and actions are not gathered yet."""

    first: NDArray[np.int32]  # the slots of its observations and actions
    last: NDArray[np.int32]  # the slots of its next observations
    rewards: Floats
    discounts: Floats
    weights: Floats


class ReplayBuffer:
    """Stores raw values, and normalises them when they are sampled."""

    def __init__(self, config: OffPolicyConfig, normaliser: Normaliser, tree: PriorityTree | None = None) -> None:
        """Pass `tree` to keep the priorities somewhere other than NumPy."""
        self._config = config
        self._normaliser = normaliser
        self.ring = Ring(config)
        self.storage = storage = create_host_storage(config.capacity, config.transition_dtype)
        fields = storage.other_fields if isinstance(storage, FrameStore) else storage.transitions
        self._outcomes = fields["rewards"], fields["discounts"], fields["continues"]
        self._last_slots: NDArray[Any]
        self.tree = tree
        if config.priorities and not tree:
            self.tree = NumpySumTree(config.capacity, config.priorities.alpha, config.priorities.epsilon)

    def insert(self, transitions: Transitions) -> None:
        for first, span in ring_spans(self.ring.position, self._config.capacity, transitions):
            self.storage[first : first + len(span)] = span
            if self.tree:
                self.tree.insert(first, len(span))
        self.ring.advance(len(transitions))

    def sample_slots(self, update: int, progress: float) -> SampledSlots:
        """Samples, with replacement, for update number `update`."""
        config, normaliser = self._config, self._normaliser
        if self.tree and config.priorities:
            beta = config.priorities.beta.at(progress)
            self._last_slots, weights = self.tree.sample(config.seed, update, config.batch_size, beta)
        else:
            bits = random_numbers.bits_array(config.seed, random_numbers.Stream.REPLAY, update, config.batch_size)
            self._last_slots = random_numbers.below(bits, self.ring.filled).astype(np.int64)
            weights = np.ones(config.batch_size, np.float32)

        slots: Any = self._last_slots
        rewards, discounts, continues = (field[slots] for field in self._outcomes)
        rewards = normaliser.normalise_rewards(rewards)
        for _ in range(1, config.n_steps):
            successors = (slots + config.envs) % config.capacity
            has_successor = (continues > 0) & (successors // config.envs != self.ring.position // config.envs)
            slots = np.where(has_successor, successors, slots)
            reward, discount, continues = (field[slots] for field in self._outcomes)
            rewards = np.where(has_successor, rewards + discounts * normaliser.normalise_rewards(reward), rewards)
            discounts = np.where(has_successor, discounts * discount, discounts)
        return SampledSlots(self._last_slots.astype(np.int32), slots.astype(np.int32), rewards, discounts, weights)

    def sample(self, update: int, progress: float) -> Batch:
        sampled = self.sample_slots(update, progress)
        first = flat_view(self.storage[sampled.first])
        last = first if self._config.n_steps == 1 else flat_view(self.storage[sampled.last])
        before = self._normaliser.normalise_observations(first["observations"])
        after = self._normaliser.normalise_observations(last["next_observations"])
        return Batch(before, first["actions"], after, sampled.rewards, sampled.discounts, sampled.weights)

    def prioritize(self, td_errors: Floats) -> None:
        """Sets the priorities of the last sample."""
        assert self.tree
        self.tree.update(self._last_slots, td_errors)
