"""The replay of hindsight experience replay (HER), which gives a share of each batch a goal that was reached.

It is in host memory on every back end, because a relabelled reward comes from the environment's own Python code.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels import random_numbers
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, SegmentStore, StateDict
from triga.kernels.replay import serialisation
from triga.kernels.replay.frames import FrameStore
from triga.kernels.replay.layout import Ring, ring_spans
from triga.kernels.replay.storage import StorageBlocks, create_host_storage
from triga.kernels.transitions import Transitions

_SAMPLES_PER_DRAW = 4096  # The random numbers of several updates are drawn together, which saves most of their cost.


class GoalOutcomes(NamedTuple):
    rewards: Floats
    terminated: NDArray[np.bool_] | None  # None if the environment cannot tell


class Goals(Protocol):
    """An environment's goals. Each array has the features of one goal, or one packed info, in each of its rows."""

    achieved_columns: slice  # of an observation
    desired_columns: slice

    def as_desired(self, achieved: Floats) -> Floats:
        """Returns the features that these goals have when they are desired."""

    def outcomes(self, achieved: Floats, desired: Floats, infos: Floats | None) -> GoalOutcomes: ...

    def terminations(self, achieved: Floats, desired: Floats, infos: Floats | None) -> NDArray[np.bool_]: ...


class HindsightReplay:
    """A ring of finished episodes, one after another. An episode leaves whole once its first step is overwritten."""

    def __init__(self, config: OffPolicyConfig, goals: Goals) -> None:
        assert config.hindsight
        self._config = config
        self._goals = goals
        self._strategy = config.hindsight.strategy
        self._relabelled = int((1 - 1 / (config.hindsight.sampled_goals + 1)) * config.batch_size)  # in each batch
        self._has_infos = bool(config.hindsight.info_words)
        self.ring = Ring(config)
        self._storage = storage = create_host_storage(config.capacity, config.transition_dtype)
        self._block_store = StorageBlocks(storage, config.capacity)
        fields = storage.other_fields if isinstance(storage, FrameStore) else storage.transitions
        self._reached_goals = fields["next_observations"][:, goals.achieved_columns]
        self._continues = fields["continues"]
        # For each slot, these count the steps of its episode that come before it, and those from it to the end.
        self._steps_before = np.zeros(config.capacity, np.uint32)
        self._steps_left = np.zeros(config.capacity, np.uint32)
        self._updates_per_draw = max(1, _SAMPLES_PER_DRAW // config.batch_size)
        self._draw_number = -1
        self._draw = np.zeros((0, 2, config.batch_size))

    def store(self, episodes: Transitions) -> None:
        """Takes whole episodes, one after another."""
        ring = self.ring
        for first, span in ring_spans(ring.position, self._config.capacity, episodes):
            self._storage[first : first + len(span)] = span
        self._index_episodes(ring.position, episodes["continues"])
        ring.advance(len(episodes))
        oldest = self._oldest_slot
        if self._steps_before[oldest]:
            ring.filled -= int(self._steps_left[oldest])

    def sample(self, first_update: int, updates: int) -> Transitions:
        """Returns a batch for each update, one after another. The first samples of each have new goals."""
        capacity, relabelled = self._config.capacity, self._relabelled
        uniforms = self._uniforms(first_update, updates)
        slots = ((uniforms[:, 0] * self.ring.filled).astype(np.intp) + self._oldest_slot) % capacity
        transitions = self._storage[slots.ravel()]
        if relabelled:
            goal_slots = self._choose_goals(slots[:, :relabelled], uniforms[:, 1, :relabelled]) % capacity
            self._relabel(transitions.reshape(updates, -1)[:, :relabelled], self._reached_goals[goal_slots.ravel()])
        return transitions

    def state(self, segments: SegmentStore | None) -> StateDict:
        return serialisation.ring_state(self.ring, self._block_store, None, segments)

    def load_state(self, state: StateDict, segments: SegmentStore | None) -> None:
        saved = serialisation.read_saved_replay(state, replace(self._config, envs=1), segments)
        serialisation.load_ring(self.ring, self._block_store, None, saved)
        oldest = self._oldest_slot
        self._index_episodes(oldest, np.roll(self._continues, -oldest)[: self.ring.filled])

    @property
    def _oldest_slot(self) -> int:
        return (self.ring.position - self.ring.filled) % self._config.capacity

    def _index_episodes(self, first_slot: int, continues: Floats) -> None:
        """Records where each episode begins and ends. The last transition always ends one."""
        start, capacity = 0, self._config.capacity
        for last in [*(continues[:-1] == 0).nonzero()[0].tolist(), len(continues) - 1]:
            steps = np.arange(last + 1 - start)
            slots = (steps + (first_slot + start)) % capacity
            self._steps_before[slots], self._steps_left[slots] = steps, len(steps) - steps
            start = last + 1

    def _uniforms(self, first_update: int, updates: int) -> NDArray[np.float64]:
        """Returns [updates, 2, batch]. An update's numbers depend only on the seed and on its own number."""
        config, per_draw = self._config, self._updates_per_draw
        number, start = divmod(first_update, per_draw)
        if number != self._draw_number:
            stream, shape = random_numbers.Stream.REPLAY, (per_draw, 2, config.batch_size)
            self._draw_number, self._draw = (
                number,
                random_numbers.bits_array(config.seed, stream, number, *shape) / 2**32,
            )
        head = self._draw[start : start + updates]
        if len(head) == updates:
            return head
        return np.concatenate((head, self._uniforms(first_update + len(head), updates - len(head))))

    def _choose_goals(self, slots: NDArray[np.intp], uniforms: NDArray[np.float64]) -> NDArray[Any]:
        """Returns the slots whose next observations have the new goals. They may lie beyond either end of the ring."""
        steps_left = self._steps_left[slots]
        if self._strategy == "final":
            return slots + steps_left - 1
        if self._strategy == "future":  # A transition's own outcome counts as its future.
            return slots + (uniforms * steps_left).astype(np.intp)
        steps_before = self._steps_before[slots]
        chosen: NDArray[np.intp] = (uniforms * (steps_before + steps_left)).astype(np.intp)
        return slots - steps_before + chosen

    def _relabel(self, samples: Transitions, reached: Floats) -> None:
        """`samples` is a view of [updates, relabelled samples], and `reached` has a row for each of them."""
        goals, shape = self._goals, samples.shape
        next_observations, discounts = samples["next_observations"], samples["discounts"]
        achieved = next_observations[..., goals.achieved_columns].reshape(reached.shape)
        desired = goals.as_desired(reached)
        infos = samples["infos"].reshape(len(reached), -1) if self._has_infos else None
        rewards, terminated = goals.outcomes(achieved, desired, infos)
        samples["rewards"] = rewards.reshape(shape)
        if terminated is not None:
            # A termination that the original goal does not explain, such as a crash, would happen with any goal.
            ended = discounts.ravel() == 0
            if self._config.gamma and ended.any():
                original = samples["observations"][..., goals.desired_columns].reshape(reached.shape)[ended]
                ended[ended] = ~goals.terminations(achieved[ended], original, None if infos is None else infos[ended])
            discounts[...] = (~(terminated | ended) * self._config.gamma).reshape(shape)
        desired = desired.reshape(*shape, -1)
        samples["observations"][..., goals.desired_columns] = next_observations[..., goals.desired_columns] = desired
