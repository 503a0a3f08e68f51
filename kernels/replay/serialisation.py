"""Saves and loads an off-policy replay one block at a time, in the same layout for every back end.

Rows are numbered in the order of their insertion. A replay's state has its newest rows, its counters and all of its
priorities, oldest first. The older rows may be in a SegmentStore. A block is a StateDict of consecutive `rows`. If
they hold images, the rows are packed, and the block has their `frames` too.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, Replay, SegmentStore, StateDict
from triga.kernels.replay.frames import PackedRows
from triga.kernels.replay.layout import FRAMES, POSITION, PREFIX, Ring, end_open_episodes, rows_from, state_of_rows
from triga.kernels.replay.sum_tree import HIGHEST, PRIORITIES

WRITTEN, FILLED = PREFIX + "written", PREFIX + "filled"
BLOCK_BYTES = 32 * 2**20


class BlockStore(Protocol):
    """Reads and writes the rows of a ring. A block that passes the last slot continues at the first."""

    def read(self, slot: int, count: int) -> StateDict: ...

    def write(self, slot: int, block: StateDict) -> None: ...


class _SavedTree(Protocol):
    """The methods of a sum tree that saving and loading need."""

    def state(self, filled: int) -> StateDict: ...

    def load(self, leaves: Floats, highest: float) -> None: ...


@dataclass(frozen=True)
class SavedReplay:
    """The newest part of a saved replay that fits the capacity of the replay that loads it."""

    written: int
    filled: int
    position: int
    blocks: Iterator[StateDict]  # oldest first
    priorities: Floats | None  # oldest first, or None unless the loading replay is prioritized
    highest_priority: float


def save_rows(ring: Ring, read: Callable[[range], StateDict], segments: SegmentStore | None) -> StateDict:
    """Returns the counters, and the rows that `segments` does not take. `read` returns rows by their numbers."""
    stored = range(ring.written - ring.filled, ring.written)
    first_unsaved = segments.extend(stored, read) if segments else stored.start
    block = read(range(first_unsaved, stored.stop))
    state = state_of_rows(block["rows"], ring.config)
    if "frames" in block:
        state[FRAMES] = block["frames"]
    counters = {WRITTEN: ring.written, FILLED: ring.filled, POSITION: ring.position}
    return state | {name: np.array(value, np.int64) for name, value in counters.items()}


def read_saved_replay(state: StateDict, config: OffPolicyConfig, segments: SegmentStore | None) -> SavedReplay:
    position = int(state[POSITION])
    if WRITTEN in state:
        written, filled, oldest = int(state[WRITTEN]), int(state[FILLED]), 0
    else:  # Checkpoints of format 1 have every row, in the order of the slots.
        written = filled = len(state[PREFIX + "rewards"])
        oldest = position
    kept = min(filled, config.capacity)
    if filled != config.capacity:  # The ring is not full, or has another size, so its oldest row takes the first slot.
        position = kept

    priorities = None
    if config.priorities and PRIORITIES in state:
        priorities = np.roll(state[PRIORITIES], -oldest)[filled - kept :]
    elif config.priorities:
        priorities = np.ones(kept, np.float32)
    newest = _blocks_in(end_open_episodes(state, oldest, config.envs), oldest, config)
    blocks = _skip_rows(filled - kept, itertools.chain(segments.blocks() if segments else (), newest))
    return SavedReplay(written, kept, position % config.capacity, blocks, priorities, float(state.get(HIGHEST, 1)))


def ring_state(ring: Ring, store: BlockStore, tree: _SavedTree | None, segments: SegmentStore | None) -> StateDict:
    state = save_rows(ring, lambda numbers: store.read(ring.slot_of(numbers.start), len(numbers)), segments)
    if tree:
        state |= tree.state(ring.filled)
        state[PRIORITIES] = np.roll(state[PRIORITIES], -ring.position)
    return state


def load_ring(ring: Ring, store: BlockStore, tree: _SavedTree | None, saved: SavedReplay) -> None:
    ring.move_to(saved.position, saved.filled, saved.written)
    row_number = saved.written - saved.filled
    for block in saved.blocks:
        store.write(ring.slot_of(row_number), block)
        row_number += len(block["rows"])
    if tree and saved.priorities is not None:
        tree.load(np.roll(saved.priorities, ring.position), saved.highest_priority)


def copy_replay(source: Replay, target: Replay, config: OffPolicyConfig) -> None:
    """Copies a replay from one agent to another, without a third copy in between."""
    segments = _LazySegments(config)
    target.load_replay_state(source.replay_state(segments), segments)


def select(block: StateDict, chosen: slice | NDArray[np.bool_], config: OffPolicyConfig) -> StateDict:
    """Returns some of a block's rows, with only the frames that they use."""
    if config.frame_layout:
        return config.frame_layout.drop_unused_frames(PackedRows(block["rows"][chosen], block["frames"]))._asdict()
    return {"rows": block["rows"][chosen]}


def concatenate(blocks: list[StateDict], config: OffPolicyConfig) -> StateDict:
    if config.frame_layout:
        return config.frame_layout.merge([PackedRows(block["rows"], block["frames"]) for block in blocks])._asdict()
    return {"rows": np.concatenate([block["rows"] for block in blocks])}


def split(numbers: range, config: OffPolicyConfig, max_bytes: int) -> list[range]:
    """Splits row numbers into the fewest parts of about equal size. The rows of one step stay together."""
    steps = math.ceil(len(numbers) / config.envs)
    max_steps = max(1, max_bytes // (config.envs * config.stored_transition_bytes))
    parts = math.ceil(steps / max_steps)
    starts = [numbers.start + steps * part // parts * config.envs for part in range(parts)]
    return [range(start, stop) for start, stop in itertools.pairwise([*starts, numbers.stop])]


def _blocks_in(state: StateDict, oldest: int, config: OffPolicyConfig) -> Iterator[StateDict]:
    count, layout = len(state[PREFIX + "rewards"]), config.frame_layout
    for span in (range(oldest, count), range(oldest)):
        for part in split(span, config, BLOCK_BYTES):
            rows = rows_from(state, slice(part.start, part.stop))
            yield layout.drop_unused_frames(PackedRows(rows, state[FRAMES]))._asdict() if layout else {"rows": rows}


def _skip_rows(count: int, blocks: Iterator[StateDict]) -> Iterator[StateDict]:
    for block in blocks:
        if count < len(block["rows"]):
            yield block | {"rows": block["rows"][count:]}
        count = max(0, count - len(block["rows"]))


class _LazySegments:
    """A SegmentStore that reads each block from the source only when the target loads it."""

    end = 0

    def __init__(self, config: OffPolicyConfig) -> None:
        self._config = config
        self._blocks: Iterator[StateDict] = iter(())

    def extend(self, held: range, read: Callable[[range], StateDict]) -> int:
        older = held[: -self._config.envs]
        self._blocks = map(read, split(older, self._config, BLOCK_BYTES))
        return older.stop

    def blocks(self) -> Iterator[StateDict]:
        return self._blocks

    def discard(self) -> None:
        self._blocks = iter(())
