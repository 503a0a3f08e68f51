"""How every back end stores transitions: one float32 row each, in a ring of slots.

A row is the observation, the action, the next observation, the reward, the discount and whether the episode continues.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import EPISODES, Batch, Floats, StateDict, Transitions
from triga.kernels.normaliser import Normaliser

# These are names in a checkpoint.
PREFIX = "replay."
POSITION = PREFIX + "position"
FRAMES = PREFIX + "frames"  # Only a replay of images has these, and its saved rows are then packed.


def columns(rows: Any, observation_size: int) -> Transitions:
    """Returns views of the fields of `rows`, which are an array or a tensor."""
    next_start = rows.shape[1] - 3 - observation_size
    vectors = rows[:, :observation_size], rows[:, observation_size:next_start], rows[:, next_start:-3]
    return Transitions(*vectors, rows[:, -3], rows[:, -2], rows[:, -1])


def _observation_size(rows: Floats, config: AgentConfig) -> int:
    """This works for packed rows too, whose observations are narrower than the config says."""
    return int(rows.shape[1] - config.action_size - 3) // 2


def holds_replay(state: StateDict) -> bool:
    return POSITION in state


def state_of_rows(rows: Floats, config: AgentConfig) -> StateDict:
    """Returns a copy of each field, under its name in a checkpoint."""
    fields = columns(rows, _observation_size(rows, config))._asdict()
    return {PREFIX + name: column.copy() for name, column in fields.items()}


def rows_from(state: StateDict, chosen: slice = slice(None)) -> Floats:
    return np.column_stack([state[PREFIX + name][chosen] for name in Transitions._fields])


def end_open_episodes(state: StateDict, end: int, envs: int) -> StateDict:
    """Marks the step before row `end` as having no successor, unless the state can resume its unfinished episodes."""
    if any(name.startswith(EPISODES) for name in state):
        return state
    continues = state[PREFIX + "continues"].copy()
    continues[end - envs : end or None] = 0
    return state | {PREFIX + "continues": continues}


def rediscount(discounts: Floats, old_gamma: float, new_gamma: float) -> Floats:
    """Converts stored discounts to another gamma. Each is zero at a termination, or gamma to the steps it spans."""
    bootstraps = discounts > 0
    steps = np.ones(len(discounts))
    if 0 < old_gamma < 1:
        steps[bootstraps] = np.round(np.log(discounts[bootstraps]) / np.log(old_gamma)).clip(min=1)
    converted: Floats = np.where(bootstraps, new_gamma**steps, 0).astype(np.float32)
    return converted


def fold_n_steps(rows: Floats, config: OffPolicyConfig) -> Floats:
    """Turns the rows of consecutive steps into n-step transitions, none of which needs its successor any more."""
    folded, size = rows.copy(), _observation_size(rows, config)
    result, steps = columns(folded, size), columns(rows, size)
    growing = np.arange(len(rows))
    for ahead in range(config.envs, config.envs * config.n_steps, config.envs):
        growing = growing[growing + ahead < len(rows)]
        growing = growing[steps.continues[growing + ahead - config.envs] > 0]
        if not len(growing):
            break
        result.rewards[growing] += result.discounts[growing] * steps.rewards[growing + ahead]
        result.discounts[growing] *= steps.discounts[growing + ahead]
        result.next_observations[growing] = steps.next_observations[growing + ahead]
    result.continues[:] = 0
    return folded


def batch_from_rows(rows: Floats, observation_size: int, normaliser: Normaliser) -> Batch:
    """Normalises sampled rows, whose last column is their importance weight."""
    observations, actions, next_observations, rewards, discounts, weights = columns(rows, observation_size)
    observations = normaliser.normalise_observations(observations)
    next_observations = normaliser.normalise_observations(next_observations)
    return Batch(observations, actions, next_observations, normaliser.normalise_rewards(rewards), discounts, weights)


def ring_spans(position: int, capacity: int, rows: Floats) -> Iterator[tuple[int, Floats]]:
    """Splits rows that enter a ring at `position` where it wraps. Yields the first slot and the rows of each span."""
    while len(rows):
        yield position, rows[: capacity - position]
        position, rows = 0, rows[capacity - position :]


@dataclass(slots=True)
class Ring:
    """The counters of a ring buffer. Environments take turns, so a transition's successor is `envs` slots later."""

    config: AgentConfig
    position: int = 0
    filled: int = 0
    written: int = 0  # This counts all rows ever, so that a copy on a device can catch up.
    loads: int = 0  # This counts the times that all rows were replaced, after which such a copy starts again.

    def advance(self, count: int) -> None:
        self.position = (self.position + count) % self.config.capacity
        self.filled = min(self.config.capacity, self.filled + count)
        self.written += count

    def clear(self) -> int:
        """Returns how many slots were in use."""
        filled, self.position, self.filled = self.filled, 0, 0
        return filled

    def move_to(self, position: int, filled: int, written: int) -> None:
        """Sets the counters for loaded rows, which replace all earlier ones."""
        self.position, self.filled, self.written = position, filled, written
        self.loads += 1

    def slot_of(self, row_number: int) -> int:
        """Returns the slot of a row. Rows are numbered from zero in the order that they were written."""
        return (self.position - (self.written - row_number)) % self.config.capacity
