"""The lead's side of a replay that is elsewhere, in one shard or several. Batches are asked for before they are due."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, Segments, State
from triga.kernels.shard import choose_shards, weight_factors
from triga.kernels.sum_tree import Summary
from triga.workers.links.parcels import Parcel
from triga.workers.roles.lead.crew import Crew, Member
from triga.workers.roles.lead.shard_saver import ShardSaver
from triga.workers.roles.pacing import PREFETCHED, most_batches


class _Request(NamedTuple):
    owners: NDArray[np.intp]  # the shard of each sample
    beta: float


class Shards:
    def __init__(self, config: OffPolicyConfig, crew: Crew) -> None:
        self._config = config
        self._crew = crew
        self._members = members = crew.of("replay")
        steps = [len(each) for each in np.array_split(np.empty((config.capacity // config.envs, 0)), len(members))]
        self.capacities = [max(1, each) * config.envs for each in steps]
        self.most_batches = most_batches(config.batch_size, 4 * config.row_size, bool(config.priorities))
        self._summaries = [Summary(len(members) == 1, 1, 0)] * len(members)
        self._assigned = [0] * len(members)
        self._requests: deque[_Request] = deque()
        self._saver = ShardSaver(config, crew)
        self._counter = 0
        self._rows = np.zeros((0, config.row_size), np.float32)
        self._owners = self._tickets = np.zeros(0, np.int64)
        self._errors: list[Floats] = []

    def assign(self, steps: int) -> int:
        """The shard for some new steps: the one that has had the fewest."""
        shard = self._assigned.index(min(self._assigned))
        self._assigned[shard] += steps
        return shard

    def note(self, member: Member, parcel: Parcel) -> None:
        if summary := parcel.facts["summary"]:
            self._summaries[member.seat.number - 1] = Summary(*summary)

    def begin_at(self, updates: int) -> None:
        """So that a resumed run draws other samples than it began with."""
        self._counter = updates * len(self._members)

    def take(self, updates: int, wanted: int, progress: float) -> Floats:
        """The batches of at least one update, and at most so many. `wanted` is how many to ask for at a time."""
        if not len(self._rows):
            while len(self._requests) <= PREFETCHED:
                self._ask(min(wanted, self.most_batches), progress)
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
                    self._crew.send(member, Parcel("prioritize", {}, arrays))

    def replay_state(self, segments: Segments | None = None) -> State:
        return self._saver.save(segments)

    def load_replay_state(self, state: State, segments: Segments | None = None) -> None:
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
                self._crew.send(member, Parcel("sample", {**facts, "counter": self._counter, "count": count}))
        self._requests.append(_Request(owners, beta))

    def _gather(self, request: _Request) -> None:
        self._owners = owners = request.owners
        if len(self._members) == 1:
            arrays = self._crew.answer_from(self._members[0], "sample").arrays
            self._rows, self._tickets = arrays["rows"], arrays["tickets"]
            return
        rows, self._tickets = np.empty((len(owners), self._config.row_size), np.float32), np.empty_like(owners)
        summaries = list(self._summaries)
        for number, member in enumerate(self._members):
            if (own := owners == number).any():
                self.note(member, parcel := self._crew.answer_from(member, "sample"))
                summaries[number] = self._summaries[number]  # the one that its weights were made with
                rows[own], self._tickets[own] = parcel.arrays["rows"], parcel.arrays["tickets"]
        rows[:, -1] *= np.array(weight_factors(summaries, request.beta), np.float32)[owners]
        self._rows = rows
