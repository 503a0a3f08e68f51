"""The rollout buffer of the on-policy algorithms, with generalised advantage estimation (Schulman et al., 2016)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.config import OnPolicyConfig
from triga.kernels.interfaces import Floats, Minibatch, SequenceMinibatch, StateDict
from triga.kernels.random_numbers import Stream
from triga.kernels.replay.frames import FramePacker, FrameUnpacker, PackedTransitions
from triga.kernels.replay.layout import FRAMES, POSITION, Ring, end_open_episodes, field_arrays, from_field_arrays
from triga.kernels.replay.storage import ArrayStorage
from triga.kernels.transitions import Transitions, flat_view

ESTIMATES = "replay.estimates"
COUNTERS = "replay.place"  # This checkpoint array holds `rounds` and `minibatches_taken`.
ROUND_IS_OVER = 2**62  # `minibatches_taken` has this value once a loss has ended the round early.


def rollout_state(transitions: Transitions, ring: Ring) -> StateDict:
    """Returns the transitions of the slots in use, and the ring's position."""
    return field_arrays(transitions[: ring.filled]) | {POSITION: np.array(ring.position, np.int64)}


def restore_rollout(state: StateDict, ring: Ring) -> Transitions:
    """Moves the ring to the saved position, and returns the transitions of its first slots."""
    position = int(state[POSITION])
    transitions = from_field_arrays(end_open_episodes(state, position, ring.config.envs), ring.config)
    ring.move_to(position, len(transitions), len(transitions))
    return transitions


class RolloutBuffer:
    """Stores values as they were normalised when they were collected."""

    def __init__(self, config: OnPolicyConfig) -> None:
        self._config = config
        self._is_recurrent = config.state_size > 0
        self.ring = Ring(config)
        self._storage = ArrayStorage(config.capacity, config.transition_dtype)
        self.transitions = self._storage.transitions
        self.flat = flat_view(self.transitions)
        # These are the advantages, returns, values and log probabilities.
        self._estimates = np.zeros((4, config.capacity), np.float32)
        self._order = np.arange(config.capacity)
        self._order_counter = -1
        self.rounds = 0  # This counts the rollouts whose advantages have been computed.
        self.minibatches_taken = 0

    def insert(self, transitions: Transitions) -> None:
        self._storage[self.ring.position : self.ring.position + len(transitions)] = transitions
        self.ring.advance(len(transitions))
        self.minibatches_taken = 0

    def compute_gae(self, values: Floats, next_values: Floats, log_probabilities: Floats) -> float | None:
        """Returns the explained variance of the returns, or None if they do not vary."""
        config, step = self._config, self.transitions
        # Within an episode the successor's own value is used, since the normaliser has moved in between.
        inner = np.s_[: -config.envs]
        next_values[inner] = np.where(step["continues"][inner] > 0, values[config.envs :], next_values[inner])
        advantages = (step["rewards"] + step["discounts"] * next_values - values).reshape(-1, config.envs)
        decays = (np.float32(config.gae_lambda) * step["discounts"] * step["continues"]).reshape(-1, config.envs)
        for time in reversed(range(len(advantages) - 1)):
            advantages[time] += decays[time] * advantages[time + 1]
        returns = advantages.ravel() + values
        self._estimates[:] = advantages.ravel(), returns, values, log_probabilities
        self.rounds += 1
        return float(1 - advantages.var() / returns.var()) if returns.var() > 0 else None

    def next_slots(self) -> tuple[NDArray[Any], list[Floats]]:
        """Returns the slots of the next minibatch, and its advantages, returns, values and log probabilities."""
        config = self._config
        epoch, index = divmod(self.minibatches_taken, config.minibatches)
        self.minibatches_taken += 1
        counter = self.rounds * config.epochs + epoch
        if self._order_counter != counter:
            self._order, self._order_counter = self._epoch_order(counter), counter
        slots = self._order[index * config.batch_size :][: config.batch_size]
        advantages, returns, values, log_probabilities = self._estimates[:, slots]
        if config.normalize_advantage and len(slots) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
        return slots, [advantages, returns, values, log_probabilities]

    def next_minibatch(self) -> Any:
        """Returns a Minibatch, or a SequenceMinibatch if the agent is recurrent."""
        slots, estimates = self.next_slots()
        batch = Minibatch(self.flat["observations"][slots], self.flat["actions"][slots], *estimates)
        if not self._is_recurrent:
            return batch
        envs = self._config.envs
        starts = (slots < envs) | (self.transitions["continues"][slots - envs] == 0)
        starts[0] = True
        return SequenceMinibatch(*batch, self.transitions["states"][slots], starts.astype(np.float32))

    def _epoch_order(self, counter: int) -> NDArray[Any]:
        """A recurrent agent takes each environment's steps in turn, from a random one on, as sb3-contrib does."""
        config, slots = self._config, np.arange(self._config.capacity)
        if self._is_recurrent:
            first = random_numbers.below(random_numbers.bits(config.seed, Stream.SHUFFLE, counter, 0), config.capacity)
            return np.roll(slots.reshape(-1, config.envs).T.ravel(), -first)
        return random_numbers.permutation(config.seed, counter, config.capacity) if config.minibatches > 1 else slots

    def replay_state(self) -> StateDict:
        place = np.array([self.rounds, self.minibatches_taken], np.int64)
        state: StateDict = {ESTIMATES: self._estimates.copy(), COUNTERS: place}
        transitions = self.transitions[: self.ring.filled]
        if self._config.frame_layout:
            transitions, state[FRAMES] = FramePacker(self._config.frame_layout).pack(transitions)
        return state | rollout_state(transitions, self.ring)

    def load_replay_state(self, state: StateDict) -> None:
        transitions = restore_rollout(state, self.ring)
        if self._config.frame_layout:
            transitions = FrameUnpacker(self._config.frame_layout).unpack(PackedTransitions(transitions, state[FRAMES]))
        self._storage[: len(transitions)] = transitions
        self._estimates[:] = state[ESTIMATES]
        self.rounds, self.minibatches_taken = state[COUNTERS].tolist()
