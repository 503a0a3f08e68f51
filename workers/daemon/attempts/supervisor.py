"""Supervises one attempt: claims it, downloads its inputs, hands it to a runner, and forwards the runner's events."""

import logging
import math
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from triga.core import files, protocol
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.core.protocol import Claim, DeviceInfo, Ended, Job, Log
from triga.core.units import format_size
from triga.workers.daemon.attempts.checkpoint_transfer import CheckpointTransfer
from triga.workers.daemon.connection.server_client import ServerRefused, ServerUnreachable
from triga.workers.daemon.connection.spool import Spool
from triga.workers.daemon.context import WorkerContext
from triga.workers.daemon.runners.batched_runs import BatchMemberHandle
from triga.workers.daemon.runners.handle import STOP_SECONDS, Runner, RunnerDied
from triga.workers.daemon.runners.messages import RunnerAnswer, with_role_prefix
from triga.workers.plugins.algorithms import load_algorithm

_MAX_DEFERRAL_SECONDS = 4.0  # A run that has had its core for this long sends its events like any other.
_COMPILER_BYTES = 10**9  # A run may exceed its reservation by this much while its kernel is compiled.
_KILL_FACTOR = 1.5  # At this multiple of its memory, a run is killed with no wait for a checkpoint.
_AnyRunner = Runner | BatchMemberHandle
log = logging.getLogger(__name__)


class AttemptSupervisor:
    def __init__(self, attempt_id: int, context: WorkerContext, spool: Spool) -> None:
        self._id = attempt_id
        self._context = context
        self._server = context.server
        self._spool = spool
        self._folder = context.attempts_folder / str(int(attempt_id))
        self._transfer = CheckpointTransfer(self._server, attempt_id, self._folder, self._emit)
        self._lock = threading.Lock()
        self._runner: _AnyRunner | None = None
        self._role = FUSED
        self._is_remote_role = False
        self._stop_reason: str | None = None
        self._is_abandoned = False
        self._has_started = False
        self._last_sequence = 0
        self._defers_events_until = 0.0
        self._has_warned_of_slow_upload = False
        self._reserved_memory = 0
        self._memory_error = ""

    def run(self) -> None:
        try:
            claim = self._server.claim(self._id)
        except (ServerRefused, ServerUnreachable) as error:
            # The command was a repeat, or the controller will send it again.
            log.debug("Attempt %s was not claimed: %s", self._id, error)
            return
        self._role = claim.topology.name if claim.topology else FUSED
        self._is_remote_role = claim.coordinator_attempt is not None
        self._reserved_memory = claim.reserved.memory
        if claim.defers_events:
            self._defers_events_until = math.inf
        claimed = self._role if self._is_remote_role else "the run"
        self._emit(Log(line=f"{claim.device_name} has claimed {claimed}."))
        try:
            job = self._prepare_job(claim)
            # Leaving the block waits for the uploads, so the server has a run's files when the run ends.
            with ThreadPoolExecutor(max_workers=1) as uploads:
                ended = self._run_job(job, claim, uploads)
        except ServerUnreachable:  # The attempt was stopped while it waited for the server.
            ended = Ended(state="stopped", reason=self._stop_reason or "")
        except (ServerRefused, BadInput) as error:
            ended = Ended(state="failed", cause="refused", reason=str(error))
        except Exception as error:
            if files.is_disk_full(error):
                ended = Ended(state="failed", cause="disk_full", reason=f"Its host's disk is full: {error}")
            else:
                log.exception("Attempt %s failed.", self._id)
                ended = Ended(state="failed", cause="worker", reason=f"Its worker raised {describe_exception(error)}")
        self._emit(ended)
        shutil.rmtree(self._folder, ignore_errors=True)

    def stop(self, reason: str = "") -> None:
        with self._lock:
            if self._stop_reason is None:
                self._stop_reason = reason
            if self._runner:
                self._runner.stop(STOP_SECONDS)

    def abandon(self) -> None:
        """Kills the runner and drops its events, because the server has closed this attempt."""
        with self._lock:
            self._is_abandoned = True
            if self._runner:
                self._runner.kill()

    def check_memory(self) -> None:
        """Stops a run that exceeds its reserved memory, and kills one that far exceeds it."""
        with self._lock:
            # Saving a checkpoint takes memory too, so a run that is stopping for another reason is left alone.
            is_stopping = self._stop_reason is not None and not self._memory_error
            if not self._runner or self._defers_events or is_stopping:
                return
            limit = self._reserved_memory if self._has_started else self._reserved_memory + _COMPILER_BYTES
            used = self._runner.memory(limit)
            if used <= limit:
                return
            if not self._memory_error:
                usage = f"It used {format_size(used)} of memory, and had reserved {format_size(self._reserved_memory)}."
                self._memory_error = f"{usage} Raise resources.memory."
            self._runner.stop(STOP_SECONDS)
            if self._is_remote_role or used > _KILL_FACTOR * limit:  # A remote role has no checkpoint to save.
                self._runner.kill()

    def _is_wanted(self) -> bool:
        """Whether the attempt has been neither stopped nor abandoned."""
        return not self._is_abandoned and self._stop_reason is None

    def _prepare_job(self, claim: Claim) -> Job:
        route = f"attempts/{self._id}"
        self._folder.mkdir(parents=True, exist_ok=True)
        initial_weights = code = None
        if claim.spec.init_from is not None and not claim.checkpoints and not self._is_remote_role:
            initial_weights = self._folder / "initial.safetensors"
            self._server.download(f"{route}/initial-weights", initial_weights, self._is_wanted)
        if claim.code:
            code = self._context.fetch_code(claim.code, f"{route}/code", self._folder / "code", self._is_wanted)
        is_single_threaded = self._is_remote_role or claim.spec.env_processes or claim.batch_membership
        job = Job(
            **{name: getattr(claim, name) for name in protocol.JobSettings.model_fields},
            device=self._context.devices[claim.device],
            folder=self._folder,
            resume=bool(claim.checkpoints),
            threads=1 if is_single_threaded else max(1, int(_cores_on_host(claim))),
            initial_weights=initial_weights,
            code=code,
            topology=self._add_addresses(claim.topology) if claim.topology else None,
        )
        load_algorithm(job.spec.algorithm)  # The last step depends on the algorithm's settings.
        self._transfer.download(claim.checkpoints, job.last_step, self._is_wanted)
        return job

    def _add_addresses(self, topology: protocol.Topology) -> protocol.Topology:
        """Adds this host's addresses. A remote role also waits here until its coordinator listens."""
        from_server = topology.link_settings.model_dump(include={"secret", "spans_hosts"})
        link_settings = self._context.link_settings.model_copy(update=from_server)
        coordinator = None if topology.is_coordinator else self._server.find_coordinator(self._id, self._is_wanted)
        return topology.model_copy(update={"link_settings": link_settings, "coordinator": coordinator})

    def _acquire_runner(self, job: Job, claim: Claim) -> AbstractContextManager[tuple[_AnyRunner, DeviceInfo]]:
        borrow_runner = partial(
            self._context.borrow_runner,
            job.device,
            cores=_cores_on_host(claim),
            threads=job.threads,
            owner=claim.coordinator_attempt or self._id,
            waits_for_core=claim.waits_for_core,
        )
        if claim.batch_membership:
            member = BatchMemberHandle(self._context.batches, claim.batch_membership, borrow_runner)
            return nullcontext((member, job.device))
        return borrow_runner()

    def _run_job(self, job: Job, claim: Claim, uploads: ThreadPoolExecutor) -> Ended:
        with self._acquire_runner(job, claim) as (runner, device):
            began = time.monotonic()
            self._defers_events_until = min(self._defers_events_until, began + _MAX_DEFERRAL_SECONDS)
            with self._lock:
                self._runner = runner
                answers = runner.request(job.model_copy(update={"device": device}))
                if not self._is_wanted():
                    runner.stop(STOP_SECONDS)
            try:
                ended = self._forward_events(answers, uploads)
            except RunnerDied as death:
                ended = death.to_event()
            finally:
                with self._lock:
                    self._runner = None
                    if self._memory_error:
                        runner.reusable = False
        if claim.waits_for_core:
            ended = ended.model_copy(update={"core_seconds": time.monotonic() - began})
        if self._memory_error and ended.state != "finished":
            return ended.model_copy(update={"state": "failed", "cause": "out_of_memory", "reason": self._memory_error})
        if ended.state == "stopped" and not ended.reason:
            return ended.model_copy(update={"reason": self._stop_reason or ""})
        return ended

    def _forward_events(self, answers: Iterator[RunnerAnswer], uploads: ThreadPoolExecutor) -> Ended:
        for answer in answers:
            match answer:
                case protocol.Saved():
                    uploads.submit(self._upload, answer, 0 if self._defers_events else self._last_sequence)
                case protocol.Listening():
                    uploads.submit(self._server.report, f"attempts/{self._id}/coordinator", answer.endpoint)
                case protocol.Started():
                    self._emit(answer)
                    self._has_started = True
                    self._emit(Log(line=f"The back end is {answer.backend}. {answer.reason}"))
                    self._emit(Log(line=", ".join(f"{name} {version}" for name, version in answer.versions.items())))
                case Log() if self._is_remote_role:
                    self._emit(with_role_prefix(answer, self._role))
                case protocol.Points() | Log() | protocol.RunStatistics() | protocol.Stall():
                    self._emit(answer)
        assert isinstance(answer, Ended)
        return answer

    def _upload(self, saved: protocol.Saved, after_sequence: int) -> None:
        """Uploads a file once the events before it are stored, so that a restart from it leaves no gap in a curve."""
        began = time.monotonic()

        def keep_trying() -> bool:
            if not self._has_warned_of_slow_upload and time.monotonic() - began > STOP_SECONDS:
                self._has_warned_of_slow_upload = True
                line = f"The upload of {saved.name} is delayed: the server is unreachable, or its disk is full."
                self._emit(Log(line=line, warning=True))
            return not self._is_abandoned

        try:
            if after_sequence:
                self._server.wait_until_stored(self._id, after_sequence, keep_trying)
            with suppress(FileNotFoundError):  # Two newer checkpoints have replaced this one.
                self._transfer.upload(saved, keep_trying)
        except (ServerRefused, ServerUnreachable, OSError) as error:
            self._emit(Log(line=f"{saved.name} could not be uploaded. {error}", warning=True))

    @property
    def _defers_events(self) -> bool:
        return time.monotonic() < self._defers_events_until

    def _emit(self, event: protocol.Event) -> None:
        # The server stores events far more cheaply in bulk. So a deferred ending is sent at once only if the cores
        # would otherwise run out of work.
        is_urgent = not self._defers_events or (isinstance(event, Ended) and not self._context.cores.has_backlog)
        with self._lock:
            if not self._is_abandoned:
                self._last_sequence = self._spool.append(self._id, event, self._role, is_urgent)


def _cores_on_host(claim: Claim) -> float:
    return claim.topology.cores_on_host if claim.topology else claim.reserved.cores
