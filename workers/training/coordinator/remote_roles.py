"""The lead's side of a run's other roles: who has arrived, what each has sent, and who has gone."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from triga.core.errors import PeerLost
from triga.core.protocol import REPLACEABLE_ROLES, Event, Log, RoleAssignment
from triga.workers.envs.errors import EnvError
from triga.workers.training.error_classification import RemoteRoleFailed, StoppedAtStartup
from triga.workers.training.progress import StopRequest
from triga.workers.training.transport.interfaces import Link
from triga.workers.training.transport.multiplexer import GONE, Multiplexer
from triga.workers.training.transport.packets import Packet

JOIN_TIMEOUT_SECONDS = 180.0  # for an empty seat that the run cannot go on without
_DISMISSAL_SECONDS = 10.0
_DISMISSAL_ORDER = (REPLACEABLE_ROLES, ("learner", "replay"), ("sum_tree",))  # none loses a role that it needs
_TURN_SECONDS = 0.1


@dataclass(eq=False)
class Peer:
    assignment: RoleAssignment
    link: Link | None = None
    link_kind: str = ""
    endpoint: dict[str, Any] | None = None
    has_setup: bool = False
    ready: Mapping[str, Any] | None = None  # what it said once it had prepared
    tally: Mapping[str, float] | None = None
    empty_since: float = field(default_factory=time.monotonic)
    generation: int = 0
    answers: dict[str, deque[Packet]] = field(default_factory=lambda: defaultdict(deque))


class RemoteRoles:
    def __init__(
        self, exchange: Multiplexer, seats: list[RoleAssignment], emit: Callable[[Event], None], stop: StopRequest
    ) -> None:
        self.peers = {seat.name: Peer(seat) for seat in seats}
        self.seconds_waited = 0.0
        self.setup_for: Callable[[Peer], dict[str, Any] | None] = lambda member: None
        self.on_report: Callable[[Peer, Packet], None] = lambda member, parcel: None
        self.on_loss: Callable[[Peer], None] = lambda member: None
        self._exchange = exchange
        self._emit = emit
        self._stop = stop
        self._by_link: dict[Link, Peer] = {}
        self._is_dismissing = self._has_failed = False

    def with_role(self, role: str) -> list[Peer]:
        return [member for member in self.peers.values() if member.assignment.role == role]

    def send(self, member: Peer, parcel: Packet) -> None:
        if member.link:
            self._exchange.send(member.link, parcel)

    def poll(self, seconds: float = 0.0) -> None:
        """Take in all that has come, waiting so long for the first."""
        began = time.perf_counter()
        arrival = self._exchange.receive(seconds)
        self.seconds_waited += time.perf_counter() - began if seconds else 0
        while arrival:
            self._take(*arrival)
            arrival = self._exchange.receive()

    def wait_for_all(self, condition: Callable[[Peer], Any]) -> None:
        """While the run starts."""
        while missing := [member for member in self.peers.values() if not condition(member)]:
            if self._stop.requested:
                raise StoppedAtStartup
            self.wait_briefly(*missing)

    def wait_briefly(self, *members: Peer) -> None:
        """One turn of waiting. A role that is there may take any time, since its link shows that it lives."""
        for member in members:
            if not member.link and time.monotonic() - member.empty_since > JOIN_TIMEOUT_SECONDS:
                raise PeerLost(f"{_title(member)} did not join the run in {JOIN_TIMEOUT_SECONDS:.0f} s.")
        self.poll(_TURN_SECONDS)

    def wait_for_reply(self, member: Peer, kind: str) -> Packet:
        while not member.answers[kind]:
            if not member.link:
                raise PeerLost(f"{_title(member)} was lost.")
            self.poll(_TURN_SECONDS)
        return member.answers[kind].popleft()

    def dismiss(self, *roles: str) -> None:
        """Returns once they have closed their environments, or have had their time."""
        leaving = [member for member in self.peers.values() if member.assignment.role in roles]
        for member in leaving:
            self.send(member, Packet("dismiss"))
        deadline, self._is_dismissing = time.monotonic() + _DISMISSAL_SECONDS, True
        while any(member.link for member in leaving) and time.monotonic() < deadline:
            self.poll(_TURN_SECONDS)
        self._is_dismissing = False

    def dismiss_all(self) -> None:
        for roles in _DISMISSAL_ORDER:
            self.dismiss(*roles)

    def _take(self, link: Link, parcel: Packet) -> None:
        kind, facts, _ = parcel
        if kind == "arrive" and facts["name"] in self.peers and not self._is_dismissing:
            self._seat(self.peers[facts["name"]], link, facts)
        elif kind == "arrive":
            self._exchange.send(link, Packet("dismiss"))
        elif not (member := self._by_link.get(link)):  # it has been replaced
            return
        elif kind == GONE:
            self._unseat(member)
        elif kind == "tally":
            member.tally = facts
            self.send(member, Packet("noted"))
        elif kind == "ready":
            member.ready = facts
            self._emit(Log(line=f"{member.assignment.name} uses {facts['backend']}."))
            if member.generation > 1:
                self._emit(Log(line=f"{_title(member)} has taken the lost one's place."))
        elif kind == "leaving":
            host, role = member.assignment.host, member.assignment.role
            self._stop.reason = f"The worker on {host}, which had its {role}, left the pool."
            self._stop.requested = True
        elif kind == "report":
            self.on_report(member, parcel)
        elif kind != "fault":
            member.answers[kind].append(parcel)
        elif not (self._is_dismissing or self._has_failed):  # a second must not cut short the checkpoint
            self._has_failed = True
            raise _fault_of(member, facts)

    def _seat(self, member: Peer, link: Link, facts: Mapping[str, Any]) -> None:
        if old := member.link:  # the server gave it up before its link did
            self._exchange.send(old, Packet("dismiss"))
            self._unseat(member)
        member.assignment = member.assignment.model_copy(update={"device": facts["device"]})
        self._emit(
            Log(
                line=f"{member.assignment.name} is process {facts['process']} on {member.assignment.device}, over {link.kind}."
            )
        )
        member.link, member.endpoint, member.generation = link, facts["endpoint"], member.generation + 1
        self._by_link[link], member.link_kind = member, link.kind
        for each in self.peers.values():  # a brief may have waited for this one's endpoint
            if each.link and not each.has_setup and (brief := self.setup_for(each)) is not None:
                each.has_setup = True
                self.send(each, Packet("brief", brief))

    def _unseat(self, member: Peer) -> None:
        assert member.link
        del self._by_link[member.link]
        member.link, member.empty_since = None, time.monotonic()
        if self._is_dismissing:
            return
        member.has_setup, member.ready, member.tally = False, None, None
        if member.assignment.role not in REPLACEABLE_ROLES:
            raise PeerLost(f"{_title(member)} was lost.")
        if not self._stop.requested:
            self._emit(Log(line=f"{_title(member)} was lost. The run goes on while it is replaced.", warning=True))
        self.on_loss(member)


def _title(member: Peer) -> str:
    return f"{member.assignment.name} on {member.assignment.device}"


def _fault_of(member: Peer, facts: Mapping[str, Any]) -> Exception:
    """After an environment's fault the run can still save a checkpoint."""
    cause, reason = facts["cause"], f"{facts['reason']} (This was {_title(member)}.)"
    is_the_environments = cause in ("environment", "refused") and member.assignment.role in REPLACEABLE_ROLES
    fault = EnvError(reason, cause == "refused") if is_the_environments else RemoteRoleFailed(cause, reason)
    fault.add_note(facts.get("traceback", ""))
    return fault
