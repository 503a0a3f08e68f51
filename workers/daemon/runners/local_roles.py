"""Runs the remote roles of a split run on this host, for `triga train`. A lost actor or evaluator is replaced."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Self

from triga.core import protocol
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.messages import with_role_prefix
from triga.workers.training.progress import StopRequest


class LocalRoles:
    """Call it with each of the coordinator's events. It starts the roles once the coordinator listens."""

    def __init__(
        self,
        coordinator_job: protocol.Job,
        devices: Mapping[str, protocol.DeviceInfo],
        modules: list[str],
        emit: Callable[[protocol.Event], None],
        stop: StopRequest,
    ) -> None:
        assert coordinator_job.topology
        self.stop = StopRequest()  # The coordinator has its own request, so that a failure here stops no later seed.
        self._callers_stop = stop
        self._coordinator_job = coordinator_job
        self._topology = coordinator_job.topology
        self._devices = devices
        self._modules = modules
        self._emit = emit
        self._runners = {assignment.name: Runner("", modules) for assignment in self._topology.assignments[1:]}
        self._failure: protocol.Ended | None = None  # the ending of a role that could not be replaced
        self._lock = threading.RLock()
        self._is_closed = False
        threading.Thread(target=self._forward_stop, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._is_closed = True
            for runner in self._runners.values():
                runner.kill()
                runner.process.wait()

    def __call__(self, event: protocol.Event) -> None:
        if isinstance(event, protocol.Listening):
            for assignment in self._topology.assignments[1:]:
                threading.Thread(target=self._supervise, args=(assignment, event.endpoint), daemon=True).start()
        with self._lock:
            self._emit(event)
            self.stop.finish_reason = self._callers_stop.finish_reason  # A listener may have finished the run.

    def with_root_cause(self, ended: protocol.Ended) -> protocol.Ended:
        """If a role's failure ended the coordinator, returns the coordinator's ending with that role's cause."""
        if not self._failure or ended.state not in ("stopped", "lost"):
            return ended
        return ended.model_copy(update=self._failure.model_dump(include={"state", "cause", "reason", "traceback"}))

    def _forward_stop(self) -> None:
        while not (self._is_closed or self._callers_stop.requested):
            time.sleep(0.05)
        self.stop.reason, self.stop.requested = self._callers_stop.reason, True

    def _supervise(self, assignment: protocol.RoleAssignment, coordinator: protocol.Endpoint) -> None:
        name = assignment.name
        topology = self._topology.model_copy(update={"name": name, "coordinator": coordinator})
        device = self._devices[assignment.device]
        job = self._coordinator_job.model_copy(update={"topology": topology, "device": device, "threads": 1})
        for replacements in range(protocol.MAX_REPLACEMENTS + 1):
            ended = self._run_role(name, job)
            with self._lock:
                if self._is_closed or ended.state == "finished" or ended.cause == "peer" or self.stop.requested:
                    return
                is_replaceable = assignment.role in protocol.REPLACEABLE_ROLES and ended.cause != "stalled"
                if not is_replaceable or replacements == protocol.MAX_REPLACEMENTS:
                    self._failure = ended.model_copy(update={"reason": f"{name}: {ended.reason}"})
                    self.stop.requested = True
                    return
                self._runners[name].kill()
                self._runners[name] = Runner("", self._modules)

    def _run_role(self, name: str, job: protocol.Job) -> protocol.Ended:
        try:
            for answer in self._runners[name].request(job):
                if isinstance(answer, protocol.Log):
                    self(with_role_prefix(answer, name))
        except RunnerDied as death:
            return death.to_event()
        assert isinstance(answer, protocol.Ended)
        return answer
