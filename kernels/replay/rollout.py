"""A rollout in host memory, with generalised advantage estimation (Schulman et al., 2016)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.config import OnPolicyConfig
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.replay.frames import FramePacker, FrameUnpacker, PackedRows
from triga.kernels.replay.layout import FRAMES, POSITION, Ring, columns, end_open_episodes, rows_from, state_of_rows

ESTIMATES, PLACE = "replay.estimates", "replay.place"
ROUND_IS_OVER = 2**62  # as `taken`, once a loss has ended the round early


def rollout_state(rows: Floats, ring: Ring) -> StateDict:
    """The rows of the slots in use, and the position."""
    state = state_of_rows(rows[: ring.filled], ring.config)
    return state | {POSITION: np.array(ring.position, np.int64)}


def restore_rollout(state: StateDict, ring: Ring) -> Floats:
    """Moves the ring to the saved position, and returns the rows of its first slots."""
    position = int(state[POSITION])
    rows = rows_from(end_open_episodes(state, position, ring.config.envs))
    ring.move_to(position, len(rows), len(rows))
    return rows


class RolloutBuffer:
    """It keeps values as they were normalised when played."""

    def __init__(self, config: OnPolicyConfig) -> None:
        self._config = config
        self.ring = Ring(config)
        self.rows = np.zeros((config.capacity, config.transition_size), np.float32)
        self._estimates = np.zeros((4, config.capacity), np.float32)  # the last four fields of a Minibatch
        self._shuffle = (-1, np.arange(config.capacity))
        self.transitions = columns(self.rows, config.observation_size)
        self.rounds = 0  # rollouts that have been estimated
        self.minibatches_taken = 0  # minibatches of this one

    def insert(self, rows: Floats) -> None:
        self.rows[self.ring.position :][: len(rows)] = rows
        self.ring.advance(len(rows))
        self.minibatches_taken = 0

    def take_rows(self) -> Floats:
        return self.rows[: self.ring.clear()].copy()

    def compute_gae(self, values: Floats, next_values: Floats, log_probabilities: Floats) -> float | None:
        """Returns the share of the returns' variance that the values explain, if they vary."""
        config, step = self._config, self.transitions
        # Within an episode take the successor's own value, since the normaliser has moved in between.
        inner = np.s_[: -config.envs]
        next_values[inner] = np.where(step.continues[inner] > 0, values[config.envs :], next_values[inner])
        advantages = (step.rewards + step.discounts * next_values - values).reshape(-1, config.envs)
        carried = (np.float32(config.gae_lambda) * step.discounts * step.continues).reshape(-1, config.envs)
        for time in reversed(range(len(advantages) - 1)):
            advantages[time] += carried[time] * advantages[time + 1]
        returns = advantages.ravel() + values
        self._estimates[:] = advantages.ravel(), returns, values, log_probabilities
        self.rounds += 1
        return float(1 - advantages.var() / returns.var()) if returns.var() > 0 else None

    def next_slots(self) -> tuple[NDArray[Any], list[Floats]]:
        """The next minibatch's slots, and its last four fields."""
        config = self._config
        epoch, number = divmod(self.minibatches_taken, config.minibatches)
        self.minibatches_taken += 1
        counter = self.rounds * config.epochs + epoch
        if config.minibatches > 1 and self._shuffle[0] != counter:
            self._shuffle = counter, random_numbers.permutation(config.seed, counter, config.capacity)
        slots = self._shuffle[1][number * config.batch_size :][: config.batch_size]
        advantages, *others = self._estimates[:, slots]
        if config.normalize_advantage and len(slots) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
        return slots, [advantages, *others]

    def next_minibatch(self) -> Minibatch:
        slots, estimates = self.next_slots()
        return Minibatch(self.transitions.observations[slots], self.transitions.actions[slots], *estimates)

    def replay_state(self) -> StateDict:
        place = np.array([self.rounds, self.minibatches_taken], np.int64)
        framing, rows = self._config.frame_layout, self.rows[: self.ring.filled]
        state: StateDict = {ESTIMATES: self._estimates.copy(), PLACE: place}
        if framing:
            rows, state[FRAMES] = FramePacker(framing).pack(rows)
        return state | rollout_state(rows, self.ring)

    def load_replay_state(self, state: StateDict) -> None:
        rows = restore_rollout(state, self.ring)
        framing = self._config.frame_layout
        self.rows[: len(rows)] = FrameUnpacker(framing).unpack(PackedRows(rows, state[FRAMES])) if framing else rows
        self._estimates[:] = state[ESTIMATES]
        self.rounds, self.minibatches_taken = state[PLACE].tolist()
