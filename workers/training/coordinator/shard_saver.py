"""Saves a sharded replay in the layout of a single one, so that a run resumes on any placement."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import SegmentStore, StateDict
from triga.kernels.replay import serialisation, sum_tree
from triga.kernels.replay.layout import Ring, fold_n_steps
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.transport.packets import Packet


class ShardSaver:
    """Numbers the rows of all shards as one sequence, and remembers the shard of each.

    A shard's rows keep their order in the sequence. So the nth newest row that the sequence has from a shard is that
    shard's nth newest, and the lead needs one byte for each row.
    """

    def __init__(self, config: OffPolicyConfig, crew: RemoteRoles) -> None:
        self._config = config
        self._crew = crew
        self._members = crew.with_role("replay")
        self._owners = np.zeros(0, np.uint8)  # of the newest rows in the sequence, oldest first
        self._written = 0  # the length of the whole sequence
        self._inserted = np.zeros(len(self._members), np.int64)  # in each shard, when the sequence was last extended
        self._request = 0

    def save(self, segments: SegmentStore | None) -> StateDict:
        try:
            answers = self._ask_all([Packet("begin_saving")] * len(self._members))
            self._number_new_rows(answers, segments.end if segments else 0)
            filled = len(self._owners)
            ring = Ring(self._config, filled % self._config.capacity, filled, self._written)
            state = serialisation.save_rows(ring, self._read, segments)
        finally:
            for member in self._members:
                self._crew.send(member, Packet("end_saving"))
        if self._config.priorities:
            state |= self._priorities([answer.arrays for answer in answers])
        return state

    def load(self, state: StateDict, segments: SegmentStore | None) -> list[Packet]:
        """Deals the saved steps to the shards in turn. Returns the last answer of each."""
        config, shards = self._config, range(len(self._members))
        contents = serialisation.read_saved_replay(state, config, segments)
        turn = np.repeat(np.array(shards, np.uint8), config.envs)
        self._owners = owners = np.tile(turn, -(-contents.filled // len(turn)))[: contents.filled]
        self._written, self._inserted = contents.written, self._count(owners)
        dealt, was_unfolded = 0, False
        for block, is_changed in self._folded(contents.blocks):
            own = owners[dealt : dealt + len(block["rows"])]
            self._ask_all([Packet("load", {}, serialisation.select(block, own == shard, config)) for shard in shards])
            dealt, was_unfolded = dealt + len(own), was_unfolded or is_changed
        if segments and was_unfolded:
            segments.discard()
        facts, leaves = {"highest": contents.highest_priority}, contents.priorities
        priorities = [{} if leaves is None else {"leaves": leaves[owners == shard]} for shard in shards]
        return self._ask_all([Packet("end_loading", facts, arrays) for arrays in priorities])

    def _number_new_rows(self, answers: list[Packet], saved: int) -> None:
        """Rows from number `saved` on are numbered again, because their shard may have overwritten them since."""
        unsaved = min(len(self._owners), self._written - saved)
        kept, renumbered = np.split(self._owners, [len(self._owners) - unsaved])
        inserted, filled = (np.array([answer.facts[key] for answer in answers]) for key in ("inserted", "filled"))
        counts = np.minimum(inserted - self._inserted + self._count(renumbered), filled)
        # Shards take turns at new steps, so a row's place among its shard's new rows tells about when it came.
        times = np.concatenate([np.linspace(1, 0, count, endpoint=False, dtype=np.float32)[::-1] for count in counts])
        new = np.repeat(np.arange(len(counts), dtype=np.uint8), counts)[times.argsort(kind="stable")]
        self._owners = np.concatenate((kept, new))[-self._config.capacity :]
        self._written += len(new) - unsaved
        self._inserted = inserted

    def _read(self, numbers: range) -> StateDict:
        start = len(self._owners) - (self._written - numbers.start)
        owners = self._owners[start : start + len(numbers)]
        firsts, counts = self._inserted - self._count(self._owners[start:]), self._count(owners)
        pairs = zip(firsts.tolist(), counts.tolist(), strict=True)
        answers = self._ask_all([Packet("read", {"first": first, "count": count}) for first, count in pairs])
        block = serialisation.concatenate([answer.arrays for answer in answers], self._config)
        rows = np.empty_like(block["rows"])
        rows[owners.argsort(kind="stable")] = block["rows"]
        return block | {"rows": rows}

    def _priorities(self, states: list[StateDict]) -> StateDict:
        """A saved row that its shard has since overwritten gets the highest priority, as a new row does."""
        highest = np.array(max(state[sum_tree.HIGHEST] for state in states))
        priorities = np.full(len(self._owners), highest, np.float32)
        for shard, state in enumerate(states):
            places, leaves = np.flatnonzero(self._owners == shard), state[sum_tree.PRIORITIES]
            known = min(len(places), len(leaves))
            priorities[places[len(places) - known :]] = leaves[len(leaves) - known :]
        return {sum_tree.PRIORITIES: priorities, sum_tree.HIGHEST: highest}

    def _folded(self, blocks: Iterator[StateDict]) -> Iterator[tuple[StateDict, bool]]:
        """The rows with their n-step returns, and whether that changed them. The last steps wait for the next block."""
        config = self._config
        lookahead = config.envs * (config.n_steps - 1)
        block = next(blocks, None)
        while block is not None:
            following = next(blocks, None)
            count = len(block["rows"])
            complete = count if following is None else max(0, count - lookahead)
            if complete:
                is_changed = bool(block["rows"][:complete, -1].any())
                yield block | {"rows": fold_n_steps(block["rows"], config)[:complete]}, is_changed
            if following is not None and complete < count:
                waiting = serialisation.select(block, slice(complete, None), config)
                following = serialisation.concatenate([waiting, following], config)
            block = following

    def _count(self, owners: NDArray[np.uint8]) -> NDArray[np.int64]:
        """The rows of each shard. np.bincount would first make a copy of eight times the size."""
        return np.array([np.count_nonzero(owners == shard) for shard in range(len(self._members))], np.int64)

    def _ask_all(self, requests: list[Packet]) -> list[Packet]:
        self._request += 1
        pairs = list(zip(self._members, requests, strict=True))
        for member, request in pairs:
            self._crew.send(member, request._replace(facts={**request.facts, "request": self._request}))
        return [self._answer_from(member, request.kind) for member, request in pairs]

    def _answer_from(self, member: Peer, kind: str) -> Packet:
        """An actor's fault can interrupt a checkpoint, and the next one must not take the answers meant for that."""
        while True:
            answer = self._crew.wait_for_reply(member, kind)
            if answer.facts["request"] == self._request:
                return answer
