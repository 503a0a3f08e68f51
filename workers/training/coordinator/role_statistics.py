"""Each role's rate and waiting, from one moment of a run to another."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from triga.core.protocol import RoleStatistics, RunStatistics
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles


class CounterSample(NamedTuple):
    clock: float
    seconds: float  # of training
    step: int
    updates: int
    waited: float
    staleness: tuple[float, ...]
    tallies: dict[Peer, tuple[int, Mapping[str, float]]]  # with which of its seat's tenants gave it

    @classmethod
    def now(
        cls, seconds: float, step: int, updates: int, crew: RemoteRoles, staleness: Sequence[float]
    ) -> "CounterSample":
        tallies = {member: (member.generation, member.tally) for member in crew.peers.values() if member.tally}
        return cls(time.perf_counter(), seconds, step, updates, crew.seconds_waited, tuple(staleness), tallies)


class CounterInterval(NamedTuple):
    first: CounterSample
    last: CounterSample

    @property
    def seconds(self) -> float:
        return max(1e-9, self.last.seconds - self.first.seconds)

    @property
    def learner_waiting(self) -> float:
        return _share((self.last.waited - self.first.waited) / self.seconds)

    @property
    def staleness(self) -> float:
        total, steps = (last - first for first, last in zip(self.first.staleness, self.last.staleness, strict=True))
        return total / max(1, steps)

    def per_second(self, member: Peer, name: str) -> float | None:
        """By its own clock, while the lead trained. None if it has not reported twice."""
        (tenant, first), (later, last) = (it.tallies.get(member, (0, {})) for it in (self.first, self.last))
        if not first or tenant != later or last["seconds"] == first["seconds"]:
            return None
        training = min(1.0, self.seconds / (self.last.clock - self.first.clock))
        rate = (last[name] - first[name]) / (last["seconds"] - first["seconds"])
        return (rate - (1 - training) * (name == "waited")) / training

    def run_statistics(
        self, learner: RoleStatistics, crew: RemoteRoles, parked: Collection[Peer], shares: list[float]
    ) -> RunStatistics:
        rate = (self.last.updates - self.first.updates) / self.seconds
        own = {"rate": rate, "waiting": self.learner_waiting, "share": shares[0] if shares else None}
        gaits = [learner.model_copy(update=own)]
        for member in crew.peers.values():
            waited = self.per_second(member, "waited")
            gaits.append(
                RoleStatistics(
                    name=member.assignment.name,
                    backend=member.ready["backend"] if member.ready else "",
                    link=member.link_kind,
                    state="lost" if not member.ready else "parked" if member in parked else "working",
                    rate=self.per_second(member, "work") or 0,
                    waiting=1 if waited is None else _share(waited),
                    share=shares[member.assignment.number - 1] if member.assignment.role == "learner" else None,
                )
            )
        steps = self.last.step - self.first.step
        return RunStatistics(steps_per_second=steps / self.seconds, staleness=self.staleness, roles=gaits)


def _share(value: float) -> float:
    return min(1.0, max(0.0, value))
