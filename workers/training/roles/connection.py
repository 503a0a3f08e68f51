"""A role's tie to its lead: arriving, reporting how busy it is, and ending when told to or cut off."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from triga.core.errors import PeerLost
from triga.core.protocol import REPLACEABLE_ROLES, Ended, Endpoint, Event, Job, Log
from triga.workers.training import error_classification
from triga.workers.training.progress import StopRequest
from triga.workers.training.transport.interfaces import Link
from triga.workers.training.transport.multiplexer import GONE, Multiplexer
from triga.workers.training.transport.packets import Packet

_TALLY_SECONDS = 0.25


class RoleReleased(Exception):
    def __init__(self, ended: Ended) -> None:
        self.ended = ended


class CoordinatorConnection:
    def __init__(self, job: Job, emit: Callable[[Event], None], stop: StopRequest, cleanup: ExitStack) -> None:
        assert job.topology
        assert job.topology.coordinator
        self.job, self.cast, self.seat, self.cleanup = job, job.topology, job.topology.assignment, cleanup
        self.work = 0  # steps, updates, samples or episodes
        self._emit = emit
        self._stop = stop
        self.exchange = cleanup.enter_context(Multiplexer(job.topology.link_settings))
        self._vital: dict[Link, str] = {}
        self.lead = self.dial(job.topology.coordinator, "the learner")
        self._waited = self._tallied = 0.0
        self._tally_was_read = True  # or they would pile up while the lead evaluates
        self._has_asked_to_leave = False

    def dial(self, endpoint: Endpoint, name: str) -> Link:
        """To a role without which this one cannot go on."""
        self._vital[link := self.exchange.connect(endpoint)] = name
        return link

    def arrive(self, listens: bool = False) -> Packet:
        """Returns the lead's brief."""
        endpoint = self.exchange.listen().model_dump() if listens else None
        self.tell("arrive", name=self.seat.name, device=self.seat.device, process=os.getpid(), endpoint=endpoint)
        return self.next()[1]

    def tell(self, kind: str, **facts: Any) -> None:
        self.exchange.send(self.lead, Packet(kind, facts))

    def warn(self, line: str | None) -> None:
        if line:
            self._emit(Log(line=line, warning=True))

    def next(self) -> tuple[Link, Packet]:
        while not (arrival := self.poll(_TALLY_SECONDS)):
            pass
        return arrival

    def poll(self, seconds: float = 0.0) -> tuple[Link, Packet] | None:
        """Raises once this role is to end."""
        if (began := time.perf_counter()) - self._tallied > _TALLY_SECONDS and self._tally_was_read:
            self._tallied, self._tally_was_read = began, False
            self.tell("tally", work=self.work, waited=self._waited, seconds=began, cpu=time.process_time())
        if self._stop.requested and not self._has_asked_to_leave:
            self._leave()
        arrival = self.exchange.receive(seconds)
        self._waited += time.perf_counter() - began if seconds else 0
        if not arrival:
            return None
        link, parcel = arrival
        if parcel.kind == "dismiss":
            raise RoleReleased(Ended(state="finished"))
        if parcel.kind == GONE and link in self._vital:
            raise PeerLost(f"Its link to {self._vital[link]} was cut.")
        self._tally_was_read |= parcel.kind == "noted"
        return self.poll() if parcel.kind in (GONE, "noted") else arrival

    def fail(self, error: Exception) -> NoReturn:
        """The lead ends the run, with this cause."""
        self.tell("fault", **error_classification.classify_error(error, self.job.device))
        while True:
            self.next()

    def _leave(self) -> None:
        if self.seat.role in REPLACEABLE_ROLES:
            raise RoleReleased(Ended(state="stopped"))
        self._has_asked_to_leave = True
        self.tell("leaving")


def run_role(
    duty: Callable[[CoordinatorConnection], None], job: Job, emit: Callable[[Event], None], stop: StopRequest
) -> Ended:
    try:
        with ExitStack() as cleanup:
            post = CoordinatorConnection(job, emit, stop, cleanup)
            try:
                duty(post)
            except (RoleReleased, PeerLost):
                raise
            except Exception as error:
                with suppress(PeerLost):
                    post.fail(error)
                raise
    except RoleReleased as released:
        return released.ended
    except Exception as error:
        return Ended(**error_classification.classify_error(error, job.device))
    raise AssertionError("a duty goes on until its role is released")
