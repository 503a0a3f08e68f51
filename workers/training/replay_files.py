"""Keeps the older transitions of a large replay in segment files, which a run's checkpoints share.

A segment holds consecutive transitions and is written once. A checkpoint lists its segments, and itself holds the
transitions that are too few for one. So it writes little more than what is new, and a slow run makes no small files.
"""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from triga.core import checkpoints
from triga.core.checkpoints import ReplaySegment
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.replay import serialisation, sum_tree
from triga.kernels.replay.layout import rediscount

SMALL_REPLAY_BYTES = 16 * 2**20  # A replay up to this size stays whole in the checkpoint.
MIN_SEGMENT_BYTES = 4 * 2**20
MAX_SEGMENTS = 512  # A very large replay gets larger segments, to stay near this count.


class ReplayFiles:
    """The SegmentStore in a run's folder. Transitions are numbered in the order in which they were inserted."""

    def __init__(self, folder: Path, config: OffPolicyConfig) -> None:
        self.segments: list[ReplaySegment] = []
        self._folder = folder
        self._config = config
        self._min_bytes = max(MIN_SEGMENT_BYTES, config.replay_bytes // MAX_SEGMENTS)
        # These three describe the checkpoint that was restored.
        self._oldest_number = 0
        self._damaged: Collection[str] = ()
        self._saved_gamma = config.gamma

    @property
    def end(self) -> int:
        return self.segments[-1].end if self.segments else 0

    def extend(self, held: range, read: Callable[[range], StateDict]) -> int:
        config = self._config
        self.segments = [segment for segment in self.segments if segment.end > held.start]
        # The last step stays out, because resuming may mark it as the end of its episodes.
        unsaved = range(max(held.start, self.end), held.stop - config.envs)
        min_bytes = self._min_bytes if self.segments else max(self._min_bytes, SMALL_REPLAY_BYTES)
        if len(unsaved) * config.stored_transition_bytes < min_bytes:
            return unsaved.start
        self._folder.mkdir(parents=True, exist_ok=True)
        for numbers in serialisation.split(unsaved, config, max(serialisation.BLOCK_BYTES, 2 * self._min_bytes)):
            arrays = serialisation.arrays_of_block(read(numbers))
            self.segments.append(checkpoints.save_segment(self._folder, numbers, arrays))
        return unsaved.stop

    def restore(
        self, state: StateDict, segments: list[ReplaySegment], damaged: Collection[str], gamma: float
    ) -> StateDict:
        """Take over a checkpoint's segments. Returns its state, without the transitions in the `damaged` ones."""
        self.segments = list(segments)
        self._damaged = damaged
        self._saved_gamma = gamma
        if not segments:
            return state
        filled = int(state[serialisation.FILLED])
        self._oldest_number = oldest = int(state[serialisation.WRITTEN]) - filled
        if not damaged:
            return state
        is_intact = np.ones(filled, bool)
        for segment in segments:
            if segment.name in damaged:
                is_intact[max(0, segment.first - oldest) : segment.end - oldest] = False
        state = state | {serialisation.FILLED: np.array(is_intact.sum(), np.int64)}
        if sum_tree.PRIORITIES in state:
            state[sum_tree.PRIORITIES] = state[sum_tree.PRIORITIES][is_intact]
        return state

    def blocks(self) -> Iterator[StateDict]:
        config = self._config
        has_new_gamma = self._saved_gamma != config.gamma
        gap_starts = {segment.first for segment in self.segments if segment.name in self._damaged}
        for segment in self.segments:
            if segment.name in self._damaged:
                continue
            held = slice(max(0, self._oldest_number - segment.first), None)
            block = serialisation.block_of_arrays(checkpoints.load_segment(self._folder, segment), config, held)
            transitions = block["transitions"]
            if segment.end in gap_starts:  # An n-step return must not reach across the gap.
                transitions["continues"][-config.envs :] = 0
            if has_new_gamma:
                transitions["discounts"] = rediscount(transitions["discounts"], self._saved_gamma, config.gamma)
            yield block
        # Closing the gaps renumbers the transitions, and a new gamma changes them, so the files no longer match.
        if self._damaged or has_new_gamma:
            self.discard()

    def discard(self) -> None:
        self.segments = []
        self._damaged = ()
