"""Computes each role's rate and waiting time from two samples of a run's counters."""

import time
from collections.abc import Collection
from typing import Literal, NamedTuple, Self

from triga.core.protocol import RoleStatistics, RunStatistics
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.messages import RoleCounters


class Staleness(NamedTuple):
    """Running totals for the mean number of updates by which the weights that took a step were behind."""

    summed_updates: float = 0.0
    steps: float = 0

    def plus(self, steps: int, updates_behind: int) -> "Staleness":
        return Staleness(self.summed_updates + steps * updates_behind, self.steps + steps)


class PeerSample(NamedTuple):
    generation: int
    counters: RoleCounters


class CounterSample(NamedTuple):
    clock: float
    train_seconds: float
    step: int
    updates: int
    seconds_waited: float
    staleness: Staleness
    peers: dict[Peer, PeerSample]

    @classmethod
    def now(cls, train_seconds: float, step: int, updates: int, roles: RemoteRoles, staleness: Staleness) -> Self:
        peers = {peer: PeerSample(peer.generation, peer.counters) for peer in roles.peers.values() if peer.counters}
        return cls(time.perf_counter(), train_seconds, step, updates, roles.seconds_waited, staleness, peers)


class PeerRates(NamedTuple):
    work_per_second: float
    waiting: float
    cores: float


class CounterInterval(NamedTuple):
    first: CounterSample
    last: CounterSample

    @property
    def train_seconds(self) -> float:
        return max(1e-9, self.last.train_seconds - self.first.train_seconds)

    @property
    def learner_waiting(self) -> float:
        return _clip_share((self.last.seconds_waited - self.first.seconds_waited) / self.train_seconds)

    @property
    def mean_staleness(self) -> float:
        first, last = self.first.staleness, self.last.staleness
        return (last.summed_updates - first.summed_updates) / max(1, last.steps - first.steps)

    def peer_rates(self, peer: Peer) -> PeerRates | None:
        """Returns a role's rates by its own clock, for the time that the coordinator spent training.

        The result is None unless the same process has reported twice.
        """
        first, last = self.first.peers.get(peer), self.last.peers.get(peer)
        if not (first and last) or first.generation != last.generation or first.counters.clock == last.counters.clock:
            return None
        before, after = first.counters, last.counters
        seconds = after.clock - before.clock
        training = min(1.0, self.train_seconds / (self.last.clock - self.first.clock))
        waiting = (after.seconds_waited - before.seconds_waited) / seconds
        return PeerRates(
            work_per_second=(after.work - before.work) / seconds / training,
            waiting=(waiting - (1 - training)) / training,  # A role also waits whenever training is paused.
            cores=(after.cpu_seconds - before.cpu_seconds) / seconds / training,
        )

    def run_statistics(
        self, learner: RoleStatistics, roles: RemoteRoles, parked: Collection[Peer], shares: list[float]
    ) -> RunStatistics:
        """`shares` has each learner replica's share of a batch, if there are several."""
        rate = (self.last.updates - self.first.updates) / self.train_seconds
        measured = {"rate": rate, "waiting": self.learner_waiting, "share": shares[0] if shares else None}
        statistics = [learner.model_copy(update=measured)]
        for peer in roles.peers.values():
            rates = self.peer_rates(peer)
            state: Literal["working", "parked"] = "parked" if peer in parked else "working"
            statistics.append(
                RoleStatistics(
                    name=peer.assignment.name,
                    backend=peer.ready.backend if peer.ready else "",
                    link=peer.link_kind,
                    state=state if peer.ready else "lost",
                    rate=rates.work_per_second if rates else 0,
                    waiting=_clip_share(rates.waiting) if rates else 1,
                    share=shares[peer.assignment.number - 1] if peer.assignment.role == "learner" else None,
                )
            )
        steps_per_second = (self.last.step - self.first.step) / self.train_seconds
        return RunStatistics(steps_per_second=steps_per_second, staleness=self.mean_staleness, roles=statistics)


def _clip_share(value: float) -> float:
    return min(1.0, max(0.0, value))
