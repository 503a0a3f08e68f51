"""Keeps the older rows of a large replay in segment files, which a run's checkpoints share.

A segment holds consecutive rows and is written once. A checkpoint lists its segments, and itself holds the rows that
are too few for a segment. So a checkpoint writes little more than what is new, and a slow run makes no small files.
"""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from triga.core import checkpoints
from triga.core.checkpoints import ReplaySegment
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.replay import layout, serialisation, sum_tree

SMALL_REPLAY_BYTES = 16 * 2**20  # a replay up to this size stays whole in the checkpoint
MIN_SEGMENT_BYTES = 4 * 2**20
MAX_SEGMENTS = 512  # of one replay. A very large one gets larger segments


class ReplayFiles:
    """The Segments of one run, in its folder."""

    def __init__(self, folder: Path, config: OffPolicyConfig) -> None:
        self.segments: list[ReplaySegment] = []
        self._folder = folder
        self._config = config
        self._least_bytes = max(MIN_SEGMENT_BYTES, config.replay_bytes // MAX_SEGMENTS)
        self._oldest = 0  # the number of the restored checkpoint's oldest row
        self._damaged: Collection[str] = ()
        self._saved_gamma = config.gamma  # with which the restored segments' discounts were made

    @property
    def end(self) -> int:
        return self.segments[-1].end if self.segments else 0

    def extend(self, held: range, read: Callable[[range], StateDict]) -> int:
        config = self._config
        self.segments = [segment for segment in self.segments if segment.end > held.start]
        # The last step stays out, because resuming may mark it as the end of its episodes.
        unsaved = range(max(held.start, self.end), held.stop - config.envs)
        least = self._least_bytes if self.segments else max(self._least_bytes, SMALL_REPLAY_BYTES)
        if len(unsaved) * config.stored_transition_bytes < least:
            return unsaved.start
        self._folder.mkdir(parents=True, exist_ok=True)
        for numbers in serialisation.split(unsaved, config, max(serialisation.BLOCK_BYTES, 2 * self._least_bytes)):
            self.segments.append(checkpoints.save_segment(self._folder, numbers, read(numbers)))
        return unsaved.stop

    def restore(
        self, state: StateDict, segments: list[ReplaySegment], damaged: Collection[str], gamma: float
    ) -> StateDict:
        """Takes over a checkpoint's segments. Returns its state, without the rows of the `damaged` ones."""
        self.segments, self._damaged, self._saved_gamma = list(segments), damaged, gamma
        if not segments:
            return state
        filled = int(state[serialisation.FILLED])
        self._oldest = int(state[serialisation.WRITTEN]) - filled
        if not damaged:
            return state
        is_intact = np.ones(filled, bool)
        for segment in segments:
            if segment.name in damaged:
                is_intact[max(0, segment.first - self._oldest) : segment.end - self._oldest] = False
        state = state | {serialisation.FILLED: np.array(is_intact.sum(), np.int64)}
        if sum_tree.PRIORITIES in state:
            state[sum_tree.PRIORITIES] = state[sum_tree.PRIORITIES][is_intact]
        return state

    def blocks(self) -> Iterator[StateDict]:
        has_new_gamma = self._saved_gamma != self._config.gamma
        before_damage = {segment.first for segment in self.segments if segment.name in self._damaged}
        for segment in self.segments:
            if segment.name in self._damaged:
                continue
            block = checkpoints.load_segment(self._folder, segment)
            rows = block["rows"][max(0, self._oldest - segment.first) :]
            if segment.end in before_damage:  # an n-step return must not reach across the gap
                rows[-self._config.envs :, -1] = 0
            if has_new_gamma:
                rows[:, -2] = layout.rediscount(rows[:, -2], self._saved_gamma, self._config.gamma)
            yield block | {"rows": rows}
        # Closing the gaps has given the rows other numbers, and another gamma other discounts.
        if self._damaged or has_new_gamma:
            self.discard()

    def discard(self) -> None:
        self.segments, self._damaged = [], ()
