"""The layout of stored experience, which every back end shares, and a replay in host memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import EPISODES, Batch, Floats, StateDict, Transitions
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import sum_tree
from triga.kernels.replay.frames import FrameStore

PREFIX = "replay."
POSITION = PREFIX + "position"
FRAMES = PREFIX + "frames"  # where there are pictures. The saved rows are then slim


def columns(rows: Any, observation_size: int) -> Transitions:
    """Views of the rows, which are an array or a tensor."""
    following = rows.shape[1] - 3 - observation_size
    wide = rows[:, :observation_size], rows[:, observation_size:following], rows[:, following:-3]
    return Transitions(*wide, rows[:, -3], rows[:, -2], rows[:, -1])


def _observation_size(rows: Floats, config: AgentConfig) -> int:
    """Of whole rows or slim ones."""
    return int(rows.shape[1] - config.action_size - 3) // 2


def holds_replay(state: StateDict) -> bool:
    return POSITION in state


def state_of_rows(rows: Floats, config: AgentConfig) -> StateDict:
    """A copy of each column, under its name in a checkpoint."""
    fields = columns(rows, _observation_size(rows, config))._asdict()
    return {PREFIX + name: column.copy() for name, column in fields.items()}


def rows_from(state: StateDict, chosen: slice = slice(None)) -> Floats:
    return np.column_stack([state[PREFIX + name][chosen] for name in Transitions._fields])


def end_open_episodes(state: StateDict, end: int, envs: int) -> StateDict:
    """Unless the state has the episodes under way, new ones begin, so the step before row `end` has no successor."""
    if any(name.startswith(EPISODES) for name in state):
        return state
    continues = state[PREFIX + "continues"].copy()
    continues[end - envs : end or None] = 0
    return state | {PREFIX + "continues": continues}


def rediscount(discounts: Floats, old_gamma: float, new_gamma: float) -> Floats:
    """A stored discount is zero at a termination, and otherwise gamma to the power of the steps that its row spans."""
    is_open = discounts > 0
    steps = np.ones(len(discounts))
    if 0 < old_gamma < 1:
        steps[is_open] = np.round(np.log(discounts[is_open]) / np.log(old_gamma)).clip(min=1)
    changed: Floats = np.where(is_open, new_gamma**steps, 0).astype(np.float32)
    return changed


def fold_n_steps(rows: Floats, config: OffPolicyConfig) -> Floats:
    """Consecutive steps' rows, each with up to n steps of reward in it, so that none needs its successor any more."""
    folded, size = rows.copy(), _observation_size(rows, config)
    into, steps = columns(folded, size), columns(rows, size)
    open_ended = np.arange(len(rows))
    for ahead in range(config.envs, config.envs * config.n_steps, config.envs):
        open_ended = open_ended[open_ended + ahead < len(rows)]
        open_ended = open_ended[steps.continues[open_ended + ahead - config.envs] > 0]
        if not len(open_ended):
            break
        into.rewards[open_ended] += into.discounts[open_ended] * steps.rewards[open_ended + ahead]
        into.discounts[open_ended] *= steps.discounts[open_ended + ahead]
        into.next_observations[open_ended] = steps.next_observations[open_ended + ahead]
    into.continues[:] = 0
    return folded


def batch_from_rows(rows: Floats, observation_size: int, scale: Normaliser) -> Batch:
    """From raw rows whose last column is their weight."""
    before, actions, after, rewards, discounts, weights = columns(rows, observation_size)
    return Batch(
        scale.normalise_observations(before),
        actions,
        scale.normalise_observations(after),
        scale.normalise_rewards(rewards),
        discounts,
        weights,
    )


def ring_spans(position: int, capacity: int, rows: Floats) -> Iterator[tuple[int, Floats]]:
    """The first slot and the rows of each unbroken stretch, for rows that enter a ring at `position`."""
    while len(rows):
        yield position, rows[: capacity - position]
        position, rows = 0, rows[capacity - position :]


@dataclass(slots=True)
class Ring:
    """Which slots are in use. Environments take turns, so a transition's successor lies `envs` slots on."""

    config: AgentConfig
    position: int = 0
    filled: int = 0
    written: int = 0  # rows, ever, so that a copy elsewhere can follow
    loads: int = 0  # times that all of its rows were replaced, after which such a copy starts over

    def advance(self, count: int) -> None:
        self.position = (self.position + count) % self.config.capacity
        self.filled = min(self.config.capacity, self.filled + count)
        self.written += count

    def clear(self) -> int:
        """Returns how many slots were in use."""
        filled, self.position, self.filled = self.filled, 0, 0
        return filled

    def move_to(self, position: int, filled: int, written: int) -> None:
        """For rows that are loaded in place of those it had."""
        self.position, self.filled, self.written = position, filled, written
        self.loads += 1

    def slot_of(self, number: int) -> int:
        """The slot of the row before which `number` rows were written."""
        return (self.position - (self.written - number)) % self.config.capacity


class SampledSlots(NamedTuple):
    """A batch, before its observations and actions are gathered."""

    first: NDArray[np.int32]  # the slots of its observations and actions
    last: NDArray[np.int32]  # and of its next observations
    rewards: Floats
    discounts: Floats
    weights: Floats


class ReplayBuffer:
    """It keeps raw values, and normalises them as they are sampled."""

    def __init__(
        self, config: OffPolicyConfig, normaliser: Normaliser, tree: sum_tree.PriorityTree | None = None
    ) -> None:
        """`tree` is for priorities that are not kept in NumPy."""
        self._config = config
        self._normaliser = normaliser
        self.ring = Ring(config)
        self.rows: Floats | FrameStore
        if config.frame_layout:
            self.rows = FrameStore(config.frame_layout, config.capacity)
            self._ends = self.rows.others[:, -3:]
        else:
            self.rows = np.zeros((config.capacity, config.transition_size), np.float32)
            self._ends = self.rows[:, -3:]
        priorities = config.priorities
        self._slots: NDArray[Any]  # of the last sample
        self.tree = tree or (
            priorities and sum_tree.NumpySumTree(config.capacity, priorities.alpha, priorities.epsilon)
        )

    def insert(self, rows: Floats) -> None:
        for first, part in ring_spans(self.ring.position, self._config.capacity, rows):
            self.rows[first : first + len(part)] = part
            if self.tree:
                self.tree.insert(first, len(part))
        self.ring.advance(len(rows))

    def take_rows(self) -> Floats:
        return self.rows[np.arange(self.ring.clear())]

    def sample_slots(self, update: int, progress: float) -> SampledSlots:
        """For update number `update`, with replacement."""
        config, scale = self._config, self._normaliser
        if self.tree and config.priorities:
            beta = config.priorities.beta.at(progress)
            self._slots, weights = self.tree.sample(config.seed, update, config.batch_size, beta)
        else:
            random_bits = random_numbers.bits_array(
                config.seed, random_numbers.Stream.REPLAY, update, config.batch_size
            )
            self._slots = random_numbers.below(random_bits, self.ring.filled).astype(np.int64)
            weights = np.ones(config.batch_size, np.float32)

        slots: Any = self._slots
        rewards, discounts, continues = self._ends[slots].T
        rewards = scale.normalise_rewards(rewards)
        for _ in range(1, config.n_steps):
            following = (slots + config.envs) % config.capacity
            goes_on = (continues > 0) & (following // config.envs != self.ring.position // config.envs)
            slots = np.where(goes_on, following, slots)
            reward, discount, continues = self._ends[slots].T
            rewards = rewards + goes_on * discounts * scale.normalise_rewards(reward)
            discounts = np.where(goes_on, discounts * discount, discounts)
        return SampledSlots(self._slots.astype(np.int32), slots.astype(np.int32), rewards, discounts, weights)

    def sample(self, update: int, progress: float) -> Batch:
        draw, size, scale = self.sample_slots(update, progress), self._config.observation_size, self._normaliser
        first = columns(self.rows[draw.first], size)
        last = first if self._config.n_steps == 1 else columns(self.rows[draw.last], size)
        before, after = (
            scale.normalise_observations(first.observations),
            scale.normalise_observations(last.next_observations),
        )
        return Batch(before, first.actions, after, draw.rewards, draw.discounts, draw.weights)

    def prioritize(self, errors: Floats) -> None:
        """By the TD errors of the last sample."""
        assert self.tree
        self.tree.update(self._slots, errors)
