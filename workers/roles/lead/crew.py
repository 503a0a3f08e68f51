"""The lead's side of a run's other roles: who has arrived, what each has sent, and who has gone."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from triga.workers.envs.faults import EnvironmentFault
from triga.workers.links.exchange import GONE, Exchange
from triga.workers.links.interfaces import Link
from triga.workers.links.parcels import Parcel
from triga.workers.problems import PeerLost
from triga.workers.protocol import REPLACEABLE, Event, Log, Seat
from triga.workers.roles.endings import Interrupted, PartFailed
from triga.workers.roles.progress import StopRequest

PATIENCE_SECONDS = 180.0  # for an empty seat that the run cannot go on without
_DISMISSAL_SECONDS = 10.0
_DISMISSAL_ORDER = (REPLACEABLE, ("learner", "replay"), ("sum_tree",))  # none loses a role that it needs
_TURN_SECONDS = 0.1


@dataclass(eq=False)
class Member:
    seat: Seat
    link: Link | None = None
    link_kind: str = ""
    endpoint: dict[str, Any] | None = None
    is_briefed: bool = False
    ready: Mapping[str, Any] | None = None  # what it said once it had prepared
    tally: Mapping[str, float] | None = None
    empty_since: float = field(default_factory=time.monotonic)
    tenants: int = 0
    answers: dict[str, deque[Parcel]] = field(default_factory=lambda: defaultdict(deque))


class Crew:
    def __init__(self, exchange: Exchange, seats: list[Seat], emit: Callable[[Event], None], stop: StopRequest) -> None:
        self.members = {seat.name: Member(seat) for seat in seats}
        self.waited = 0.0
        self.leaver: Seat | None = None  # its host is leaving the pool, so the run stops
        self.brief_for: Callable[[Member], dict[str, Any] | None] = lambda member: None
        self.on_report: Callable[[Member, Parcel], None] = lambda member, parcel: None
        self.on_loss: Callable[[Member], None] = lambda member: None
        self._exchange = exchange
        self._emit = emit
        self._stop = stop
        self._by_link: dict[Link, Member] = {}
        self._is_dismissing = self._has_failed = False

    def of(self, role: str) -> list[Member]:
        return [member for member in self.members.values() if member.seat.role == role]

    def send(self, member: Member, parcel: Parcel) -> None:
        if member.link:
            self._exchange.send(member.link, parcel)

    def listen(self, seconds: float = 0.0) -> None:
        """Take in all that has come, waiting so long for the first."""
        began = time.perf_counter()
        arrival = self._exchange.receive(seconds)
        self.waited += time.perf_counter() - began if seconds else 0
        while arrival:
            self._take(*arrival)
            arrival = self._exchange.receive()

    def await_all(self, condition: Callable[[Member], Any]) -> None:
        """While the run starts."""
        while missing := [member for member in self.members.values() if not condition(member)]:
            if self._stop.requested:
                raise Interrupted
            self.wait_on(*missing)

    def wait_on(self, *members: Member) -> None:
        """One turn of waiting. A role that is there may take any time, since its link shows that it lives."""
        for member in members:
            if not member.link and time.monotonic() - member.empty_since > PATIENCE_SECONDS:
                raise PeerLost(f"{_title(member)} did not join the run in {PATIENCE_SECONDS:.0f} s.")
        self.listen(_TURN_SECONDS)

    def answer_from(self, member: Member, kind: str) -> Parcel:
        while not member.answers[kind]:
            if not member.link:
                raise PeerLost(f"{_title(member)} was lost.")
            self.listen(_TURN_SECONDS)
        return member.answers[kind].popleft()

    def dismiss(self, *roles: str) -> None:
        """Returns once they have closed their environments, or have had their time."""
        leaving = [member for member in self.members.values() if member.seat.role in roles]
        for member in leaving:
            self.send(member, Parcel("dismiss"))
        deadline, self._is_dismissing = time.monotonic() + _DISMISSAL_SECONDS, True
        while any(member.link for member in leaving) and time.monotonic() < deadline:
            self.listen(_TURN_SECONDS)
        self._is_dismissing = False

    def dismiss_all(self) -> None:
        for roles in _DISMISSAL_ORDER:
            self.dismiss(*roles)

    def _take(self, link: Link, parcel: Parcel) -> None:
        kind, facts, _ = parcel
        if kind == "arrive" and facts["name"] in self.members and not self._is_dismissing:
            self._seat(self.members[facts["name"]], link, facts)
        elif kind == "arrive":
            self._exchange.send(link, Parcel("dismiss"))
        elif not (member := self._by_link.get(link)):  # it has been replaced
            return
        elif kind == GONE:
            self._unseat(member)
        elif kind == "tally":
            member.tally = facts
            self.send(member, Parcel("noted"))
        elif kind == "ready":
            member.ready = facts
            self._emit(Log(line=f"{member.seat.name} uses {facts['backend']}."))
            if member.tenants > 1:
                self._emit(Log(line=f"{_title(member)} has taken the lost one's place."))
        elif kind == "leaving":
            self.leaver, self._stop.requested = member.seat, True
        elif kind == "report":
            self.on_report(member, parcel)
        elif kind != "fault":
            member.answers[kind].append(parcel)
        elif not (self._is_dismissing or self._has_failed):  # a second must not cut short the checkpoint
            self._has_failed = True
            raise _fault_of(member, facts)

    def _seat(self, member: Member, link: Link, facts: Mapping[str, Any]) -> None:
        if old := member.link:  # the server gave it up before its link did
            self._exchange.send(old, Parcel("dismiss"))
            self._unseat(member)
        member.seat = member.seat.model_copy(update={"device": facts["device"]})
        self._emit(
            Log(line=f"{member.seat.name} is process {facts['process']} on {member.seat.device}, over {link.kind}.")
        )
        member.link, member.endpoint, member.tenants = link, facts["endpoint"], member.tenants + 1
        self._by_link[link], member.link_kind = member, link.kind
        for each in self.members.values():  # a brief may have waited for this one's endpoint
            if each.link and not each.is_briefed and (brief := self.brief_for(each)) is not None:
                each.is_briefed = True
                self.send(each, Parcel("brief", brief))

    def _unseat(self, member: Member) -> None:
        assert member.link
        del self._by_link[member.link]
        member.link, member.empty_since = None, time.monotonic()
        if self._is_dismissing:
            return
        member.is_briefed, member.ready, member.tally = False, None, None
        if member.seat.role not in REPLACEABLE:
            raise PeerLost(f"{_title(member)} was lost.")
        if not self._stop.requested:
            self._emit(Log(line=f"{_title(member)} was lost. The run goes on while it is replaced.", warning=True))
        self.on_loss(member)


def _title(member: Member) -> str:
    return f"{member.seat.name} on {member.seat.device}"


def _fault_of(member: Member, facts: Mapping[str, Any]) -> Exception:
    """After an environment's fault the run can still save a checkpoint."""
    cause, reason = facts["cause"], f"{facts['reason']} (This was {_title(member)}.)"
    is_the_environments = cause in ("environment", "refused") and member.seat.role in REPLACEABLE
    fault = EnvironmentFault(reason, cause == "refused") if is_the_environments else PartFailed(cause, reason)
    fault.add_note(facts.get("traceback", ""))
    return fault
