"""Saves and loads an off-policy replay one block at a time, in the same layout for every back end.

Transitions are numbered in the order of their insertion. A replay's state has its newest transitions, its counters and
all of its priorities, oldest first. The older transitions may be in a SegmentStore. A block is a StateDict of
consecutive `transitions`. If they hold images, they are packed, and the block has their `frames` too.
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
from triga.kernels.replay.frames import PackedTransitions
from triga.kernels.replay.layout import POSITION, PREFIX, Ring, end_open_episodes, field_arrays, from_field_arrays
from triga.kernels.replay.sum_tree import HIGHEST, PRIORITIES
from triga.kernels.transitions import concatenate

WRITTEN, FILLED = PREFIX + "written", PREFIX + "filled"
BLOCK_BYTES = 32 * 2**20


class BlockStore(Protocol):
    """Reads and writes the transitions of a ring. A block that passes the last slot continues at the first."""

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


def save_transitions(ring: Ring, read: Callable[[range], StateDict], segments: SegmentStore | None) -> StateDict:
    """Returns the counters, and the transitions that `segments` does not take. `read` takes their numbers."""
    stored = range(ring.written - ring.filled, ring.written)
    first_unsaved = segments.extend(stored, read) if segments else stored.start
    state = arrays_of_block(read(range(first_unsaved, stored.stop)), PREFIX)
    counters = {WRITTEN: ring.written, FILLED: ring.filled, POSITION: ring.position}
    return state | {name: np.array(value, np.int64) for name, value in counters.items()}


def arrays_of_block(block: StateDict, prefix: str = "") -> StateDict:
    """Returns the arrays that a file holds for a block: one for each field, and any frames."""
    arrays = field_arrays(block["transitions"], prefix)
    if "frames" in block:
        arrays[prefix + "frames"] = block["frames"]
    return arrays


def block_of_arrays(arrays: StateDict, config: OffPolicyConfig, chosen: slice, prefix: str = "") -> StateDict:
    block = {"transitions": from_field_arrays(arrays, config, chosen, prefix)}
    if config.frame_layout:
        block["frames"] = arrays[prefix + "frames"]
    return block


def read_saved_replay(state: StateDict, config: OffPolicyConfig, segments: SegmentStore | None) -> SavedReplay:
    position = int(state[POSITION])
    if WRITTEN in state:
        written, filled, oldest = int(state[WRITTEN]), int(state[FILLED]), 0
    else:  # Checkpoints of format 1 have every transition, in the order of the slots.
        written = filled = len(state[PREFIX + "rewards"])
        oldest = position
    kept = min(filled, config.capacity)
    if filled != config.capacity:  # The ring is not full, or has another size, so it starts at the first slot.
        position = kept

    priorities = None
    if config.priorities and PRIORITIES in state:
        priorities = np.roll(state[PRIORITIES], -oldest)[filled - kept :]
    elif config.priorities:
        priorities = np.ones(kept, np.float32)
    newest = _blocks_in(end_open_episodes(state, oldest, config.envs), oldest, config)
    blocks = _skip_transitions(filled - kept, itertools.chain(segments.blocks() if segments else (), newest))
    return SavedReplay(written, kept, position % config.capacity, blocks, priorities, float(state.get(HIGHEST, 1)))


def ring_state(ring: Ring, store: BlockStore, tree: _SavedTree | None, segments: SegmentStore | None) -> StateDict:
    state = save_transitions(ring, lambda numbers: store.read(ring.slot_of(numbers.start), len(numbers)), segments)
    if tree:
        state |= tree.state(ring.filled)
        state[PRIORITIES] = np.roll(state[PRIORITIES], -ring.position)
    return state


def load_ring(ring: Ring, store: BlockStore, tree: _SavedTree | None, saved: SavedReplay) -> None:
    ring.move_to(saved.position, saved.filled, saved.written)
    transition_number = saved.written - saved.filled
    for block in saved.blocks:
        store.write(ring.slot_of(transition_number), block)
        transition_number += len(block["transitions"])
    if tree and saved.priorities is not None:
        tree.load(np.roll(saved.priorities, ring.position), saved.highest_priority)


def copy_replay(source: Replay, target: Replay, config: OffPolicyConfig) -> None:
    """Copies a replay from one agent to another, without a third copy in between."""
    segments = _LazySegments(config)
    target.load_replay_state(source.replay_state(segments), segments)


def select(block: StateDict, chosen: slice | NDArray[np.bool_], config: OffPolicyConfig) -> StateDict:
    """Returns some of a block's transitions, with only the frames that they use."""
    transitions = block["transitions"][chosen] if isinstance(chosen, slice) else block["transitions"].compress(chosen)
    if config.frame_layout:
        return config.frame_layout.drop_unused_frames(PackedTransitions(transitions, block["frames"]))._asdict()
    return {"transitions": transitions}


def merge(blocks: list[StateDict], config: OffPolicyConfig) -> StateDict:
    if config.frame_layout:
        return config.frame_layout.merge([PackedTransitions(**block) for block in blocks])._asdict()
    return {"transitions": concatenate([block["transitions"] for block in blocks])}


def split(numbers: range, config: OffPolicyConfig, max_bytes: int) -> list[range]:
    """Splits numbers into the fewest parts of about equal size. The transitions of one step stay together."""
    steps = math.ceil(len(numbers) / config.envs)
    max_steps = max(1, max_bytes // (config.envs * config.stored_transition_bytes))
    parts = math.ceil(steps / max_steps)
    starts = [numbers.start + steps * part // parts * config.envs for part in range(parts)]
    return [range(start, stop) for start, stop in itertools.pairwise([*starts, numbers.stop])]


def _blocks_in(state: StateDict, oldest: int, config: OffPolicyConfig) -> Iterator[StateDict]:
    count = len(state[PREFIX + "rewards"])
    for span in (range(oldest, count), range(oldest)):
        for part in split(span, config, BLOCK_BYTES):
            block = block_of_arrays(state, config, slice(part.start, part.stop), PREFIX)
            yield select(block, slice(None), config)  # This drops the frames of the other parts.


def _skip_transitions(count: int, blocks: Iterator[StateDict]) -> Iterator[StateDict]:
    for block in blocks:
        if count < len(block["transitions"]):
            yield block | {"transitions": block["transitions"][count:]}
        count = max(0, count - len(block["transitions"]))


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
