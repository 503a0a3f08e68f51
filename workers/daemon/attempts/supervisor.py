"""One attempt on this host: claim it, fetch what it starts from, hand it to a runner, and pass on what comes back."""

import contextlib
import logging
import math
import shutil
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from triga.core import files
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import (
    FUSED,
    Claim,
    DeviceInfo,
    Ended,
    Event,
    Job,
    Listening,
    Log,
    Points,
    RunStatistics,
    Saved,
    Stall,
    Started,
    Topology,
)
from triga.core.units import format_size
from triga.workers.daemon.attempts.checkpoint_transfer import CheckpointTransfer
from triga.workers.daemon.connection.server_client import ServerRefused, ServerUnreachable
from triga.workers.daemon.connection.spool import Spool
from triga.workers.daemon.context import WorkerContext
from triga.workers.daemon.runners.batched_runs import BatchMemberHandle
from triga.workers.daemon.runners.handle import Runner, RunnerDied, RunnerStalled

STOP_SECONDS = 30.0
_BRIEF_SECONDS = 4.0  # after which a run is not so brief after all
_STARTING_BYTES = 10**9  # beyond its reservation, for the kernel's compiler
_PAST_SAVING = 1.5  # of its memory: it is killed, with no wait for a checkpoint
log = logging.getLogger(__name__)


class AttemptSupervisor:
    def __init__(self, number: int, premises: WorkerContext, spool: Spool) -> None:
        self._number = number
        self._premises = premises
        self._server = premises.server
        self._spool = spool
        self._folder = premises.folder / "attempts" / str(int(number))
        self._transfer = CheckpointTransfer(self._server, number, self._folder, self._emit)
        self._lock = threading.Lock()
        self._runner: Runner | BatchMemberHandle | None = None
        self._stop_reason: str | None = None
        self._abandoned = False
        self._role, self._is_part = FUSED, False
        self._emitted = 0
        self._quiet_until = 0.0
        self._has_started = self._said_it_waits = False
        self._memory = 0
        self._excess = ""

    def run(self) -> None:
        try:
            claim = self._server.claim(self._number)
        except (
            ServerRefused,
            ServerUnreachable,
        ) as error:  # a repeated command, or one that the controller will send again
            log.debug("Attempt %s was not claimed: %s", self._number, error)
            return
        self._role, self._is_part = (
            claim.topology.name if claim.topology else FUSED,
            claim.coordinator_attempt is not None,
        )
        self._quiet_until = math.inf if claim.waits_for_core else 0
        what = "the run" if claim.coordinator_attempt is None else self._role
        self._emit(Log(line=f"{claim.device_name} has claimed {what}."))
        self._memory = claim.reserved.memory
        try:
            job = self._prepare(claim)
            # Leaving the block waits for the uploads, so a run that has ended has its files.
            with ThreadPoolExecutor(max_workers=1) as uploads:
                ended = self._train(job, claim, uploads)
        except ServerUnreachable:  # it was told to stop while it waited for the server
            ended = Ended(state="stopped", reason=self._stop_reason or "")
        except (ServerRefused, BadInput) as error:
            ended = Ended(state="failed", cause="refused", reason=str(error))
        except Exception as error:
            if files.is_disk_full(error):
                ended = Ended(state="failed", cause="disk_full", reason=f"Its host's disk is full: {error}")
            else:
                log.exception("Attempt %s broke.", self._number)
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
        """The server no longer wants anything of it."""
        with self._lock:
            self._abandoned = True
            if self._runner:
                self._runner.kill()

    def check_memory(self) -> None:
        """Saving a checkpoint takes memory too, so a run that was asked for one is left alone."""
        with self._lock:
            if not self._runner or self._is_quiet or (self._stop_reason is not None and not self._excess):
                return
            limit = self._memory + (0 if self._has_started else _STARTING_BYTES)
            used = self._runner.memory(limit)
            if used > limit:
                self._excess = self._excess or (
                    f"It used {format_size(used)} of memory, and had reserved {format_size(self._memory)}. "
                    "Raise resources.memory."
                )
                self._runner.stop(STOP_SECONDS)
            if used > (1 if self._is_part else _PAST_SAVING) * limit:  # a part has no checkpoint to save
                self._runner.kill()

    def _prepare(self, claim: Claim) -> Job:
        def wanted() -> bool:
            return not self._abandoned and self._stop_reason is None

        route, initial_weights = f"attempts/{self._number}", None
        self._folder.mkdir(parents=True, exist_ok=True)
        if claim.spec.init_from is not None and not claim.checkpoints and claim.coordinator_attempt is None:
            initial_weights = self._folder / "initial.safetensors"
            self._server.download(f"{route}/initial-weights", initial_weights, wanted)
        cores = claim.topology.cores_on_host if claim.topology else claim.reserved.cores
        takes_threads = claim.coordinator_attempt is None and not (claim.spec.env_processes or claim.batch_membership)
        job = Job(
            spec=claim.spec,
            seed=claim.seed,
            device=self._premises.devices[claim.device],
            folder=self._folder,
            resume=bool(claim.checkpoints),
            threads=max(1, int(cores)) if takes_threads else 1,
            initial_weights=initial_weights,
            code=claim.code and self._premises.fetch_code(claim.code, f"{route}/code", self._folder / "code", wanted),
            fastest_backend=claim.fastest_backend,
            halt_at=claim.halt_at,
            only_evaluates=claim.only_evaluates,
            skips_duplicate_best=claim.waits_for_core,
            skips_last_checkpoint=claim.skips_last_checkpoint,
            topology=claim.topology and self._wired(claim.topology, wanted),
        )
        self._transfer.download(claim.checkpoints, job.last_step, wanted)
        return job

    def _wired(self, cast: Topology, wanted: Callable[[], bool]) -> Topology:
        wiring = self._premises.wiring.model_copy(
            update=cast.link_settings.model_dump(include={"secret", "spans_hosts"})
        )
        lead = None if cast.is_coordinator else self._server.find_lead(self._number, wanted)
        return cast.model_copy(update={"link_settings": wiring, "lead": lead})

    def _train(self, job: Job, claim: Claim, uploads: ThreadPoolExecutor) -> Ended:
        cores, run = (
            job.topology.cores_on_host if job.topology else claim.reserved.cores,
            claim.coordinator_attempt or self._number,
        )
        borrow = partial(self._premises.runner_for, job.device, cores, job.threads, run, claim.waits_for_core)
        place: contextlib.AbstractContextManager[tuple[Runner | BatchMemberHandle, DeviceInfo]]
        if claim.batch_membership:
            place = contextlib.nullcontext(
                (BatchMemberHandle(self._premises.convoys, claim.batch_membership, borrow), job.device)
            )
        else:
            place = borrow()
        with place as (runner, device):
            began = time.monotonic()
            self._quiet_until = min(self._quiet_until, began + _BRIEF_SECONDS)
            with self._lock:
                self._runner = runner
                answers = runner.request(job.model_copy(update={"device": device}))
                if self._abandoned or self._stop_reason is not None:
                    runner.stop(STOP_SECONDS)
            try:
                for answer in answers:
                    if isinstance(answer, Saved):
                        uploads.submit(self._upload, answer, 0 if self._is_quiet else self._emitted)
                    elif isinstance(answer, Listening):
                        uploads.submit(self._server.report, f"attempts/{self._number}/lead", answer.endpoint)
                    elif isinstance(answer, Log) and claim.coordinator_attempt is not None:
                        self._emit(with_role_prefix(answer, self._role))
                    elif isinstance(answer, Started | Points | Log | RunStatistics | Stall):
                        self._emit(answer)
                    if isinstance(answer, Started):
                        self._has_started = True
                        self._emit(Log(line=", ".join(" ".join(each) for each in answer.versions.items())))
                assert isinstance(ended := answer, Ended)
            except RunnerDied as death:
                ended = ended_event_for(death)
            finally:
                with self._lock:
                    self._runner = None
                    runner.reusable &= not self._excess
        ended = ended.model_copy(update={"core_seconds": time.monotonic() - began}) if claim.waits_for_core else ended
        if self._excess and ended.state != "finished":
            return ended.model_copy(update={"state": "failed", "cause": "out_of_memory", "reason": self._excess})
        if ended.state == "stopped" and not ended.reason:
            return ended.model_copy(update={"reason": self._stop_reason or ""})
        return ended

    def _upload(self, saved: Saved, events_before: int) -> None:
        """After the points before it are stored, so that a restart from it leaves no gap in a curve."""
        began = time.monotonic()

        def wanted() -> bool:
            if not self._said_it_waits and time.monotonic() - began > STOP_SECONDS:
                self._said_it_waits = True
                line = f"{saved.name} has had to wait on its worker: the server was away, or its disk is full."
                self._emit(Log(line=line, warning=True))
            return not self._abandoned

        try:
            if events_before:
                self._server.await_stored(self._number, events_before, wanted)
            with contextlib.suppress(FileNotFoundError):  # two newer checkpoints have replaced it
                self._transfer.upload(saved, wanted)
        except (ServerRefused, ServerUnreachable, OSError) as error:
            self._emit(Log(line=f"{saved.name} could not be uploaded. {error}", warning=True))

    @property
    def _is_quiet(self) -> bool:
        return time.monotonic() < self._quiet_until

    def _emit(self, event: Event) -> None:
        """The server's work costs far less in batches, so a brief run's news waits while the cores have work."""
        is_urgent = not self._is_quiet or (isinstance(event, Ended) and not self._premises.cores.has_work_in_hand)
        with self._lock:
            if not self._abandoned:
                self._emitted = self._spool.append(self._number, event, self._role, is_urgent)


def with_role_prefix(log: Log, name: str) -> Log:
    return Log(line=f"{name}: {log.line}", warning=log.warning)


def ended_event_for(death: RunnerDied) -> Ended:
    if isinstance(death, RunnerStalled):
        return Ended(state="failed", cause="stalled", reason=death.call.reason, traceback=death.call.stack)
    if death.timed_out:
        return Ended(
            state="stopped", reason=f"It did not stop in {STOP_SECONDS:.0f} s, and was killed without a checkpoint."
        )
    if death.status == -signal.SIGKILL:
        reason = f"Its process {death}. The system does that when memory runs out."
        return Ended(state="failed", cause="killed", reason=reason, traceback=death.output)
    return Ended(state="failed", cause="crashed", reason=f"Its process {death}.", traceback=death.output)
