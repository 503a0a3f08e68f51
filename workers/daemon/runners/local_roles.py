"""The other roles of a split run, on this host and with no server. A lost actor or evaluator is replaced."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Self

from triga.core.protocol import (
    MAX_REPLACEMENTS,
    REPLACEABLE_ROLES,
    DeviceInfo,
    Ended,
    Endpoint,
    Event,
    Job,
    Listening,
    Log,
    RoleAssignment,
)
from triga.workers.daemon.attempts.supervisor import ended_event_for, with_role_prefix
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.training.progress import StopRequest


class LocalRoles:
    def __init__(
        self,
        lead: Job,
        devices: Mapping[str, DeviceInfo],
        modules: list[str],
        emit: Callable[[Event], None],
        stop: StopRequest,
    ) -> None:
        assert lead.topology
        self.runners = {seat.name: Runner("", modules) for seat in lead.topology.assignments[1:]}
        self.failure: Ended | None = None  # of a role that the run could not do without
        self._lead, self._cast, self._devices, self._modules = lead, lead.topology, devices, modules
        self._emit = emit
        self.stop = StopRequest()  # the lead's own, so that a failure here stops no later seed
        self._lock = threading.RLock()
        self._is_over = False
        threading.Thread(target=self._pass_on, args=(stop,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._is_over = True
            for runner in self.runners.values():
                runner.kill()
                runner.process.wait()

    def __call__(self, event: Event) -> None:
        """Takes the lead's events."""
        if isinstance(event, Listening):
            for seat in self._cast.assignments[1:]:
                threading.Thread(target=self._keep, args=(seat, event.endpoint), daemon=True).start()
        with self._lock:
            self._emit(event)

    def with_root_cause(self, ended: Ended) -> Ended:
        """The lead's ending, with the cause if another role brought it about."""
        if not self.failure or ended.state not in ("stopped", "lost"):
            return ended
        return ended.model_copy(update=self.failure.model_dump(include={"state", "cause", "reason", "traceback"}))

    def _pass_on(self, stop: StopRequest) -> None:
        while not (self._is_over or stop.requested):
            time.sleep(0.05)
        self.stop.requested = True

    def _keep(self, seat: RoleAssignment, lead: Endpoint) -> None:
        cast = self._cast.model_copy(update={"name": seat.name, "lead": lead})
        job = self._lead.model_copy(update={"topology": cast, "device": self._devices[seat.device], "threads": 1})
        for replaced in range(MAX_REPLACEMENTS + 1):
            ended = self._follow(self.runners[seat.name], job, seat)
            with self._lock:
                if self._is_over or ended.state == "finished" or ended.cause == "peer" or self.stop.requested:
                    return
                if seat.role not in REPLACEABLE_ROLES or ended.cause == "stalled" or replaced == MAX_REPLACEMENTS:
                    self.failure = ended.model_copy(update={"reason": f"{seat.name}: {ended.reason}"})
                    self.stop.requested = True
                    return
                self.runners[seat.name].kill()
                self.runners[seat.name] = Runner("", self._modules)

    def _follow(self, runner: Runner, job: Job, seat: RoleAssignment) -> Ended:
        try:
            for answer in runner.request(job):
                if isinstance(answer, Log):
                    self(with_role_prefix(answer, seat.name))
        except RunnerDied as death:
            return ended_event_for(death)
        assert isinstance(answer, Ended)
        return answer
