"""A remote role's connection to its coordinator: joining the run, reporting counters, and ending."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn, TypeVar

from triga.core.errors import PeerLost
from triga.core.protocol import REPLACEABLE_ROLES, Ended, Endpoint, Event, Job, Log
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import choose_backend, create_with_fallback
from triga.workers.envs.instances import EnvInstances
from triga.workers.training import env_setup, messages
from triga.workers.training.error_classification import classify_error
from triga.workers.training.progress import StopRequest
from triga.workers.training.transport.interfaces import Link
from triga.workers.training.transport.multiplexer import LinkClosed, Multiplexer
from triga.workers.training.transport.packets import M, RoleMessage, expect

T = TypeVar("T")
_COUNTERS_SECONDS = 0.25


class RoleReleased(Exception):
    """Ends a role that was dismissed, or that was asked to stop and can be replaced."""

    def __init__(self, ended: Ended) -> None:
        self.ended = ended


class CoordinatorConnection:
    def __init__(self, job: Job, emit: Callable[[Event], None], stop: StopRequest, cleanup: ExitStack) -> None:
        assert job.topology
        assert job.topology.coordinator
        self.job = job
        self.assignment = job.topology.assignment
        self._cleanup = cleanup
        self.work = 0  # The role adds to this, for RoleCounters.
        self._emit = emit
        self._stop = stop
        self.multiplexer = cleanup.enter_context(Multiplexer(job.topology.link_settings))
        self._required_links: dict[Link, str] = {}
        self.link = self.connect(job.topology.coordinator, "the learner")
        self._seconds_waited = self._counters_sent_at = 0.0
        self._counters_were_received = True  # Otherwise they would pile up while the coordinator evaluates.
        self._has_announced_leaving = False

    def connect(self, endpoint: Endpoint, name: str) -> Link:
        """Opens a link to a role that this one cannot work without."""
        link = self.multiplexer.connect(endpoint)
        self._required_links[link] = name
        return link

    def join(self, setup_type: type[M], listens: bool = False) -> M:
        """Joins the run, and returns the coordinator's setup message."""
        endpoint = self.multiplexer.listen() if listens else None
        self.send(messages.Join(self.assignment.name, self.assignment.device, os.getpid(), endpoint))
        return expect(setup_type, self.receive())

    def send(self, message: RoleMessage) -> None:
        self.multiplexer.send(self.link, message)

    def open_environment(self, spec: Spec, spaces: Spaces, role_number: int = 0) -> tuple[EnvInstances, AgentConfig]:
        """The environment must have the coordinator's `spaces`. It is closed when the role ends."""
        return env_setup.open_environment(spec, self.job.seed, self._cleanup, self._warn, role_number, spaces)

    def create_on_backend(self, config: AgentConfig, create: Callable[[Backend], T]) -> tuple[Backend, T]:
        """Calls `create` with the role's back end. One that only the composer chose is replaced if it cannot run."""
        assigned, device = self.assignment.backend, self.job.device
        if assigned != "auto" and self.job.spec.constraint_for(self.assignment.role).backend == "auto":
            choice = choose_backend("auto", config, device, fastest=assigned)
        else:
            choice = choose_backend(assigned, config, device)
        choice, created = create_with_fallback(choice, config, device, create)
        if choice.backend.name == "torch" and assigned != "torch":
            self._emit(Log(line=choice.reason))
        return choice.backend, created

    def _warn(self, line: str | None) -> None:
        if line:
            self._emit(Log(line=line, warning=True))

    def receive(self) -> RoleMessage:
        _, message = self.receive_with_link()
        return message

    def receive_with_link(self) -> tuple[Link, RoleMessage]:
        received = None
        while not received:
            received = self.poll(_COUNTERS_SECONDS)
        return received

    def poll(self, timeout: float = 0.0) -> tuple[Link, RoleMessage] | None:
        """Returns the next message for the role, if any. Raises RoleReleased or PeerLost once the role must end."""
        began = time.perf_counter()
        if began - self._counters_sent_at > _COUNTERS_SECONDS and self._counters_were_received:
            self._counters_sent_at, self._counters_were_received = began, False
            self.send(messages.RoleCounters(self.work, self._seconds_waited, time.process_time(), began))
        if self._stop.requested and not self._has_announced_leaving:
            self._leave()
        received = self.multiplexer.receive(timeout)
        if timeout:
            self._seconds_waited += time.perf_counter() - began
        if not received:
            return None
        link, message = received
        match message:
            case messages.Dismiss():
                raise RoleReleased(Ended(state="finished"))
            case LinkClosed():
                if link in self._required_links:
                    raise PeerLost(f"Its link to {self._required_links[link]} was cut.")
            case messages.CountersReceived():
                self._counters_were_received = True
            case _:
                return received
        return self.poll()

    def report_failure(self, error: Exception) -> NoReturn:
        """Tells the coordinator, which ends the run with this cause, and waits to be dismissed."""
        ended = Ended(**classify_error(error, self.job.device))
        self.send(messages.RoleFailure(ended.cause, ended.reason, ended.traceback))
        while True:
            self.receive()

    def _leave(self) -> None:
        if self.assignment.role in REPLACEABLE_ROLES:
            raise RoleReleased(Ended(state="stopped"))
        self._has_announced_leaving = True
        self.send(messages.HostLeaving())
