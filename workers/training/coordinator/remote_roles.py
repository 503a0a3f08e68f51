"""The coordinator's view of a run's other roles: which have joined, what each has sent, and which were lost."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from triga.core.errors import PeerLost
from triga.core.protocol import REPLACEABLE_ROLES, Endpoint, Event, Log, RoleAssignment
from triga.workers.envs.errors import EnvError
from triga.workers.training import messages
from triga.workers.training.error_classification import RemoteRoleFailed, StoppedAtStartup
from triga.workers.training.progress import StopRequest
from triga.workers.training.transport.interfaces import Link
from triga.workers.training.transport.multiplexer import LinkClosed, Multiplexer
from triga.workers.training.transport.packets import M, RoleMessage

JOIN_TIMEOUT_SECONDS = 180.0  # The run waits this long for a missing role that it cannot continue without.
_DISMISSAL_SECONDS = 10.0
_DISMISSAL_ORDER = (REPLACEABLE_ROLES, ("learner", "replay"), ("sum_tree",))  # No role outlives one that it needs.
_WAIT_SECONDS = 0.1


@dataclass(eq=False)
class Peer:
    """One remote role, and the state of the process that fills it now."""

    assignment: RoleAssignment
    link: Link | None = None
    link_kind: str = ""
    endpoint: Endpoint | None = None
    has_setup: bool = False
    ready: messages.Ready | None = None
    counters: messages.RoleCounters | None = None
    missing_since: float = field(default_factory=time.monotonic)
    generation: int = 0  # This counts the processes that have filled the role.
    replies: dict[type[RoleMessage], deque[Any]] = field(default_factory=lambda: defaultdict(deque))

    def __str__(self) -> str:
        return f"{self.assignment.name} on {self.assignment.device}"

    def take_reply(self, reply_type: type[M]) -> M | None:
        queue: deque[M] = self.replies[reply_type]
        return queue.popleft() if queue else None


class RemoteRoles:
    def __init__(
        self,
        multiplexer: Multiplexer,
        assignments: list[RoleAssignment],
        emit: Callable[[Event], None],
        stop: StopRequest,
    ) -> None:
        self.peers = {assignment.name: Peer(assignment) for assignment in assignments}
        self.seconds_waited = 0.0
        self.setup_for: Callable[[Peer], RoleMessage | None] = lambda peer: None
        self.on_steps: Callable[[Peer, messages.StepsCollected | messages.StepsStored], None] = lambda peer, steps: None
        self.on_loss: Callable[[Peer], None] = lambda peer: None
        self._multiplexer = multiplexer
        self._emit = emit
        self._stop = stop
        self._peer_by_link: dict[Link, Peer] = {}
        self._is_dismissing = self._has_failed = False

    def with_role(self, role: str) -> list[Peer]:
        return [peer for peer in self.peers.values() if peer.assignment.role == role]

    def send(self, peer: Peer, message: RoleMessage) -> None:
        if peer.link:
            self._multiplexer.send(peer.link, message)

    def poll(self, timeout: float = 0.0) -> None:
        """Handles every message that has arrived, and waits up to `timeout` seconds for the first."""
        began = time.perf_counter()
        received = self._multiplexer.receive(timeout)
        if timeout:
            self.seconds_waited += time.perf_counter() - began
        while received:
            self._handle(*received)
            received = self._multiplexer.receive()

    def wait_for_all(self, condition: Callable[[Peer], Any]) -> None:
        """Waits at the start of the run until every peer meets the condition."""
        while pending := [peer for peer in self.peers.values() if not condition(peer)]:
            if self._stop.requested:
                raise StoppedAtStartup
            self.wait_briefly(*pending)

    def wait_briefly(self, *needed: Peer) -> None:
        """Polls once. A needed peer that has joined may take any time, since its link shows that it is alive."""
        for peer in needed:
            if not peer.link and time.monotonic() - peer.missing_since > JOIN_TIMEOUT_SECONDS:
                raise PeerLost(f"{peer} did not join the run in {JOIN_TIMEOUT_SECONDS:.0f} s.")
        self.poll(_WAIT_SECONDS)

    def wait_for_reply(self, peer: Peer, reply_type: type[M]) -> M:
        while True:
            if reply := peer.take_reply(reply_type):
                return reply
            if not peer.link:
                raise PeerLost(f"{peer} was lost.")
            self.poll(_WAIT_SECONDS)

    def dismiss(self, *roles: str) -> None:
        """Returns once those roles have closed their environments, or after a time limit."""
        dismissed = [peer for peer in self.peers.values() if peer.assignment.role in roles]
        for peer in dismissed:
            self.send(peer, messages.Dismiss())
        deadline = time.monotonic() + _DISMISSAL_SECONDS
        self._is_dismissing = True
        while any(peer.link for peer in dismissed) and time.monotonic() < deadline:
            self.poll(_WAIT_SECONDS)
        self._is_dismissing = False

    def dismiss_all(self) -> None:
        for roles in _DISMISSAL_ORDER:
            self.dismiss(*roles)

    def _handle(self, link: Link, message: RoleMessage) -> None:
        if isinstance(message, messages.Join):
            if message.name in self.peers and not self._is_dismissing:
                self._attach(self.peers[message.name], link, message)
            else:
                self._multiplexer.send(link, messages.Dismiss())
            return
        peer = self._peer_by_link.get(link)
        if not peer:  # Its sender has been replaced.
            return
        assignment = peer.assignment
        match message:
            case messages.StepsCollected() | messages.StepsStored():
                self.on_steps(peer, message)
            case LinkClosed():
                self._detach(peer)
            case messages.RoleCounters():
                peer.counters = message
                self.send(peer, messages.CountersReceived())
            case messages.Ready():
                peer.ready = message
                self._emit(Log(line=f"{assignment.name} uses {message.backend}."))
                if peer.generation > 1:
                    self._emit(Log(line=f"{peer} has taken the lost one's place."))
            case messages.HostLeaving():
                self._stop.reason = f"The worker on {assignment.host}, which had its {assignment.role}, left the pool."
                self._stop.requested = True
            case messages.RoleFailure():
                if not (self._is_dismissing or self._has_failed):  # A second failure must not interrupt the checkpoint.
                    self._has_failed = True
                    raise _error_for(peer, message)
            case _:
                peer.replies[type(message)].append(message)

    def _attach(self, peer: Peer, link: Link, join: messages.Join) -> None:
        if peer.link:  # The server replaced the earlier process before its link closed.
            self.send(peer, messages.Dismiss())
            self._detach(peer)
        peer.assignment = peer.assignment.model_copy(update={"device": join.device})
        self._emit(Log(line=f"{join.name} is process {join.pid} on {join.device}, over {link.kind}."))
        peer.link, peer.link_kind, peer.endpoint = link, link.kind, join.endpoint
        peer.generation += 1
        self._peer_by_link[link] = peer
        for other in self.peers.values():  # Another role's setup may have been waiting for this endpoint.
            setup = self.setup_for(other) if other.link and not other.has_setup else None
            if setup:
                other.has_setup = True
                self.send(other, setup)

    def _detach(self, peer: Peer) -> None:
        assert peer.link
        del self._peer_by_link[peer.link]
        peer.link, peer.missing_since = None, time.monotonic()
        if self._is_dismissing:
            return
        peer.has_setup, peer.ready, peer.counters = False, None, None
        if peer.assignment.role not in REPLACEABLE_ROLES:
            raise PeerLost(f"{peer} was lost.")
        if not self._stop.requested:
            self._emit(Log(line=f"{peer} was lost. The run goes on while it is replaced.", warning=True))
        self.on_loss(peer)


def _error_for(peer: Peer, failure: messages.RoleFailure) -> Exception:
    """An environment's failure becomes an EnvError, after which the run can still save a checkpoint."""
    reason = f"{failure.reason} (This was {peer}.)"
    error: Exception
    if failure.cause in ("environment", "refused") and peer.assignment.role in REPLACEABLE_ROLES:
        error = EnvError(reason, failure.cause == "refused")
    else:
        error = RemoteRoleFailed(failure.cause, reason)
    error.add_note(failure.traceback)
    return error
