"""Saves and loads a sharded replay in the layout of a single one, so that a run resumes on any placement."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import SegmentStore, StateDict
from triga.kernels.replay import serialisation, sum_tree
from triga.kernels.replay.layout import Ring, fold_n_steps
from triga.workers.training import messages
from triga.workers.training.coordinator.remote_roles import RemoteRoles

Reply = TypeVar("Reply", bound=messages.CheckpointMessage)


class _FoldedBlock(NamedTuple):
    block: StateDict
    was_changed: bool


class ShardSaver:
    """Numbers the transitions of all shards as one sequence, and remembers which shard owns each.

    A shard's transitions keep their order in the sequence. So the nth newest that the sequence has from a shard is that
    shard's nth newest, and the coordinator needs only one byte for each transition.
    """

    def __init__(self, config: OffPolicyConfig, roles: RemoteRoles) -> None:
        self._config = config
        self._roles = roles
        self._peers = roles.with_role("replay")
        self._owners = np.zeros(0, np.uint8)  # This has the shard of each of the newest transitions, oldest first.
        self._written = 0  # This is the length of the whole sequence.
        self._inserted = np.zeros(len(self._peers), np.int64)  # These were the counts when the sequence last grew.
        self._request_ids = itertools.count()

    def save(self, segments: SegmentStore | None) -> StateDict:
        try:
            requests = [messages.BeginSave(next(self._request_ids)) for _ in self._peers]
            replies = self._call_all(requests, messages.SaveBegun)
            self._number_new_transitions(replies, segments.end if segments else 0)
            filled = len(self._owners)
            ring = Ring(self._config, filled % self._config.capacity, filled, self._written)
            state = serialisation.save_transitions(ring, self._read, segments)
        finally:
            for peer in self._peers:
                self._roles.send(peer, messages.EndSave())
        if self._config.priorities:
            state |= self._merge_priorities([reply.priorities for reply in replies])
        return state

    def load(self, state: StateDict, segments: SegmentStore | None) -> list[messages.LoadEnded]:
        """Distributes the saved steps over the shards in turn, and returns each shard's last reply."""
        config, shards = self._config, range(len(self._peers))
        saved = serialisation.read_saved_replay(state, config, segments)
        cycle = np.repeat(np.array(shards, np.uint8), config.envs)
        self._owners = np.tile(cycle, math.ceil(saved.filled / len(cycle)))[: saved.filled]
        self._written, self._inserted = saved.written, self._count_by_shard(self._owners)
        loaded, any_changed = 0, False
        for block, was_changed in self._fold_blocks(saved.blocks):
            owners = self._owners[loaded : loaded + len(block["transitions"])]
            parts = [serialisation.select(block, owners == shard, config) for shard in shards]
            self._call_all([messages.LoadBlock(next(self._request_ids), part) for part in parts], messages.BlockLoaded)
            loaded += len(owners)
            any_changed |= was_changed
        if segments and any_changed:
            segments.discard()
        requests = []
        for shard in shards:
            leaves = np.zeros(0, np.float32) if saved.priorities is None else saved.priorities[self._owners == shard]
            requests.append(messages.EndLoad(next(self._request_ids), leaves, saved.highest_priority))
        return self._call_all(requests, messages.LoadEnded)

    def _number_new_transitions(self, replies: list[messages.SaveBegun], first_unsaved: int) -> None:
        """Those from `first_unsaved` on are numbered again, because their shard may have overwritten them since."""
        unsaved = min(len(self._owners), self._written - first_unsaved)
        kept, renumbered = np.split(self._owners, [len(self._owners) - unsaved])
        inserted = np.array([reply.inserted for reply in replies])
        filled = np.array([reply.filled for reply in replies])
        counts = np.minimum(inserted - self._inserted + self._count_by_shard(renumbered), filled)
        # Shards take turns at new steps, so the index among a shard's new transitions tells roughly when each arrived.
        times = np.concatenate([np.linspace(1, 0, count, endpoint=False, dtype=np.float32)[::-1] for count in counts])
        new = np.repeat(np.arange(len(counts), dtype=np.uint8), counts)[times.argsort(kind="stable")]
        self._owners = np.concatenate((kept, new))[-self._config.capacity :]
        self._written += len(new) - unsaved
        self._inserted = inserted

    def _read(self, numbers: range) -> StateDict:
        start = len(self._owners) - (self._written - numbers.start)
        owners = self._owners[start : start + len(numbers)]
        firsts = (self._inserted - self._count_by_shard(self._owners[start:])).tolist()
        spans = zip(firsts, self._count_by_shard(owners).tolist(), strict=True)
        requests = [messages.ReadBlock(next(self._request_ids), first, count) for first, count in spans]
        replies = self._call_all(requests, messages.BlockRead)
        block = serialisation.merge([reply.block for reply in replies], self._config)
        transitions = np.empty_like(block["transitions"])
        transitions.put(owners.argsort(kind="stable"), block["transitions"])
        return block | {"transitions": transitions}

    def _merge_priorities(self, states: list[StateDict]) -> StateDict:
        """A saved transition that its shard has since overwritten gets the highest priority, as a new one does."""
        highest = np.array(max(state[sum_tree.HIGHEST] for state in states))
        priorities = np.full(len(self._owners), highest, np.float32)
        for shard, state in enumerate(states):
            indices, leaves = np.flatnonzero(self._owners == shard), state[sum_tree.PRIORITIES]
            known = min(len(indices), len(leaves))
            priorities[indices[len(indices) - known :]] = leaves[len(leaves) - known :]
        return {sum_tree.PRIORITIES: priorities, sum_tree.HIGHEST: highest}

    def _fold_blocks(self, blocks: Iterator[StateDict]) -> Iterator[_FoldedBlock]:
        """Gives the transitions their n-step returns. The last steps of a block wait for the next block."""
        config = self._config
        lookahead = config.envs * (config.n_steps - 1)
        block = next(blocks, None)
        while block is not None:
            following = next(blocks, None)
            count = len(block["transitions"])
            complete = count if following is None else max(0, count - lookahead)
            if complete:
                was_changed = bool(block["transitions"]["continues"][:complete].any())
                yield _FoldedBlock(
                    block | {"transitions": fold_n_steps(block["transitions"], config)[:complete]}, was_changed
                )
            if following is not None and complete < count:
                waiting = serialisation.select(block, slice(complete, None), config)
                following = serialisation.merge([waiting, following], config)
            block = following

    def _count_by_shard(self, owners: NDArray[np.uint8]) -> NDArray[np.int64]:
        """This avoids np.bincount, which would first make a copy of eight times the size."""
        return np.array([np.count_nonzero(owners == shard) for shard in range(len(self._peers))], np.int64)

    def _call_all(self, requests: Sequence[messages.CheckpointMessage], reply_type: type[Reply]) -> list[Reply]:
        """Sends one request to each shard, and returns their replies."""
        for peer, request in zip(self._peers, requests, strict=True):
            self._roles.send(peer, request)
        replies = []
        for peer, request in zip(self._peers, requests, strict=True):
            reply = self._roles.wait_for_reply(peer, reply_type)
            while reply.request_id != request.request_id:  # An actor's failure interrupted an earlier checkpoint.
                reply = self._roles.wait_for_reply(peer, reply_type)
            replies.append(reply)
        return replies
