"""The lead's side of a replay that is elsewhere, in one shard or several. Batches are asked for before they are due."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.core.work_sizes import PREFETCHED_BUNDLES, max_bundle_batches
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, SegmentStore, StateDict
from triga.kernels.replay.shard import choose_shards, weight_factors
from triga.kernels.replay.sum_tree import TreeSummary
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.coordinator.shard_saver import ShardSaver
from triga.workers.training.transport.packets import Packet


class _Request(NamedTuple):
    owners: NDArray[np.intp]  # the shard of each sample
    beta: float


class ShardedReplay:
    def __init__(self, config: OffPolicyConfig, crew: RemoteRoles) -> None:
        self._config = config
        self._crew = crew
        self._members = members = crew.with_role("replay")
        steps = [len(each) for each in np.array_split(np.empty((config.capacity // config.envs, 0)), len(members))]
        self.capacities = [max(1, each) * config.envs for each in steps]
        self.max_batches = max_bundle_batches(config.batch_size, 4 * config.transition_size, bool(config.priorities))
        self._summaries = [TreeSummary(len(members) == 1, 1, 0)] * len(members)
        self._assigned = [0] * len(members)
        self._requests: deque[_Request] = deque()
        self._saver = ShardSaver(config, crew)
        self._counter = 0
        self._rows = np.zeros((0, config.transition_size), np.float32)
        self._owners = self._tickets = np.zeros(0, np.int64)
        self._errors: list[Floats] = []

    def assign(self, steps: int) -> int:
        """The shard for some new steps: the one that has had the fewest."""
        shard = self._assigned.index(min(self._assigned))
        self._assigned[shard] += steps
        return shard

    def note(self, member: Peer, parcel: Packet) -> None:
        if summary := parcel.facts["summary"]:
            self._summaries[member.assignment.number - 1] = TreeSummary(*summary)

    def begin_at(self, updates: int) -> None:
        """So that a resumed run draws other samples than it began with."""
        self._counter = updates * len(self._members)

    def take(self, updates: int, wanted: int, progress: float) -> Floats:
        """The batches of at least one update, and at most so many. `wanted` is how many to ask for at a time."""
        if not len(self._rows):
            while len(self._requests) <= PREFETCHED_BUNDLES:
                self._ask(min(wanted, self.max_batches), progress)
            self._gather(self._requests.popleft())
        taken, self._rows = np.split(self._rows, [updates * self._config.batch_size])
        return taken

    def prioritize(self, errors: Floats) -> None:
        """Of what `take` last gave."""
        if not self._config.priorities:
            return
        self._errors.append(errors)
        if not len(self._rows):
            errors, self._errors = np.concatenate(self._errors), []
            for number, member in enumerate(self._members):
                if (own := self._owners == number).any():
                    arrays = {"tickets": self._tickets[own], "errors": errors[own]}
                    self._crew.send(member, Packet("prioritize", {}, arrays))

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        return self._saver.save(segments)

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        for member, answer in zip(self._members, self._saver.load(state, segments), strict=True):
            self.note(member, answer)

    def _ask(self, batches: int, progress: float) -> None:
        config, summaries = self._config, self._summaries
        owners = choose_shards(summaries, config.seed, self._counter, batches * config.batch_size)
        beta = config.priorities.beta.at(progress) if config.priorities else 0.0
        facts: dict[str, Any] = {"beta": beta, "highest": max(summary.highest for summary in summaries)}
        for member, count in zip(self._members, np.bincount(owners, minlength=len(summaries)).tolist(), strict=True):
            self._counter += 1
            if count:
                self._crew.send(member, Packet("sample", {**facts, "counter": self._counter, "count": count}))
        self._requests.append(_Request(owners, beta))

    def _gather(self, request: _Request) -> None:
        self._owners = owners = request.owners
        if len(self._members) == 1:
            arrays = self._crew.wait_for_reply(self._members[0], "sample").arrays
            self._rows, self._tickets = arrays["rows"], arrays["row_numbers"]
            return
        rows, self._tickets = np.empty((len(owners), self._config.transition_size), np.float32), np.empty_like(owners)
        summaries = list(self._summaries)
        for number, member in enumerate(self._members):
            if (own := owners == number).any():
                self.note(member, parcel := self._crew.wait_for_reply(member, "sample"))
                summaries[number] = self._summaries[number]  # the one that its weights were made with
                rows[own], self._tickets[own] = parcel.arrays["rows"], parcel.arrays["row_numbers"]
        rows[:, -1] *= np.array(weight_factors(summaries, request.beta), np.float32)[owners]
        self._rows = rows
