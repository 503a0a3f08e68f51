"""How an off-policy replay is saved and loaded a block at a time, in one layout for every back end.

Rows are numbered in the order of their insertion. A replay's state has its newest rows, its counters and all of its
priorities, oldest first. The older rows may be in `Segments`. A block is a State of consecutive `rows`. Where those
hold pictures they are slim, and the block has their `frames` too.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, Replay, SegmentStore, StateDict
from triga.kernels.replay import sum_tree
from triga.kernels.replay.frames import PackedRows
from triga.kernels.replay.layout import FRAMES, POSITION, PREFIX, Ring, end_open_episodes, rows_from, state_of_rows

WRITTEN, FILLED = PREFIX + "written", PREFIX + "filled"
BLOCK_BYTES = 32 * 2**20


class BlockStore(Protocol):
    """The rows of a ring. A block may run past the last slot, and then goes on at the first."""

    def read(self, slot: int, count: int) -> StateDict: ...

    def write(self, slot: int, block: StateDict) -> None: ...


class _SavedPriorities(Protocol):
    def state(self, filled: int) -> StateDict: ...

    def load(self, leaves: Floats, highest: float) -> None: ...


@dataclass(frozen=True)
class SavedReplay:
    """As much of a saved replay as fits the capacity of the replay that loads it."""

    written: int
    filled: int
    position: int
    blocks: Iterator[StateDict]  # oldest first
    priorities: Floats | None  # oldest first; None unless the loading replay is prioritized
    highest_priority: float


def save_rows(ring: Ring, read: Callable[[range], StateDict], segments: SegmentStore | None) -> StateDict:
    """`read` gives the rows with those numbers. Without `segments`, the state holds every row."""
    held = range(ring.written - ring.filled, ring.written)
    first = segments.extend(held, read) if segments else held.start
    block = read(range(first, held.stop))
    state = state_of_rows(block["rows"], ring.config)
    if "frames" in block:
        state[FRAMES] = block["frames"]
    counters = {WRITTEN: ring.written, FILLED: ring.filled, POSITION: ring.position}
    return state | {name: np.array(value, np.int64) for name, value in counters.items()}


def read_saved_replay(state: StateDict, config: OffPolicyConfig, segments: SegmentStore | None) -> SavedReplay:
    position = int(state[POSITION])
    if WRITTEN in state:
        written, filled, oldest = int(state[WRITTEN]), int(state[FILLED]), 0
    else:  # checkpoints of format 1 have every row, in the order of the slots
        written = filled = len(state[PREFIX + "rewards"])
        oldest = position
    kept = min(filled, config.capacity)
    if filled != config.capacity:  # the ring is not full, or has another size, so its oldest row takes the first slot
        position = kept

    priorities = None
    if config.priorities and sum_tree.PRIORITIES in state:
        priorities = np.roll(state[sum_tree.PRIORITIES], -oldest)[filled - kept :]
    elif config.priorities:
        priorities = np.ones(kept, np.float32)
    newest = _blocks_in(end_open_episodes(state, oldest, config.envs), oldest, config)
    blocks = _without_first(filled - kept, itertools.chain(segments.blocks() if segments else (), newest))
    highest = float(state.get(sum_tree.HIGHEST, 1))
    return SavedReplay(written, kept, position % config.capacity, blocks, priorities, highest)


def ring_state(
    ring: Ring, store: BlockStore, tree: _SavedPriorities | None, segments: SegmentStore | None
) -> StateDict:
    def read(numbers: range) -> StateDict:
        return store.read(ring.slot_of(numbers.start), len(numbers))

    state = save_rows(ring, read, segments)
    if tree:
        state |= tree.state(ring.filled)
        state[sum_tree.PRIORITIES] = np.roll(state[sum_tree.PRIORITIES], -ring.position)
    return state


def load_ring(ring: Ring, store: BlockStore, tree: _SavedPriorities | None, contents: SavedReplay) -> None:
    ring.move_to(contents.position, contents.filled, contents.written)
    number = contents.written - contents.filled
    for block in contents.blocks:
        store.write(ring.slot_of(number), block)
        number += len(block["rows"])
    if tree and contents.priorities is not None:
        tree.load(np.roll(contents.priorities, ring.position), contents.highest_priority)


def copy_replay(source: Replay, target: Replay, config: OffPolicyConfig) -> None:
    """Moves a replay from one agent to another, with no third copy in between."""
    transfer = _Transfer(config)
    target.load_replay_state(source.replay_state(transfer), transfer)


def select(block: StateDict, chosen: slice | NDArray[np.bool_], config: OffPolicyConfig) -> StateDict:
    """Some of a block's rows, with only the frames that those use."""
    if config.frame_layout:
        return config.frame_layout.drop_unused_frames(PackedRows(block["rows"][chosen], block["frames"]))._asdict()
    return {"rows": block["rows"][chosen]}


def concatenate(blocks: list[StateDict], config: OffPolicyConfig) -> StateDict:
    if config.frame_layout:
        return config.frame_layout.merge([PackedRows(block["rows"], block["frames"]) for block in blocks])._asdict()
    return {"rows": np.concatenate([block["rows"] for block in blocks])}


def split(numbers: range, config: OffPolicyConfig, most_bytes: int) -> list[range]:
    """Into the fewest parts of about equal size. The rows of one step of all environments stay together."""
    steps = -(-len(numbers) // config.envs)
    most_steps = max(1, most_bytes // (config.envs * config.stored_transition_bytes))
    parts = -(-steps // most_steps)
    edges = [numbers.start + steps * part // parts * config.envs for part in range(parts)]
    return list(itertools.starmap(range, itertools.pairwise([*edges, numbers.stop])))


def _blocks_in(state: StateDict, oldest: int, config: OffPolicyConfig) -> Iterator[StateDict]:
    count = len(state[PREFIX + "rewards"])
    for stretch in (range(oldest, count), range(oldest)):
        for part in split(stretch, config, BLOCK_BYTES):
            rows = rows_from(state, slice(part.start, part.stop))
            yield (
                config.frame_layout.drop_unused_frames(PackedRows(rows, state[FRAMES]))._asdict()
                if config.frame_layout
                else {"rows": rows}
            )


def _without_first(count: int, blocks: Iterator[StateDict]) -> Iterator[StateDict]:
    for block in blocks:
        if count < len(block["rows"]):
            yield block | {"rows": block["rows"][count:]}
        count = max(0, count - len(block["rows"]))


class _Transfer:
    """Segments that are read from the source only as the target loads them."""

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
