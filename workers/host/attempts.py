"""One attempt on this host: claim it, hand it to a runner, and pass on what comes back."""

import contextlib
import logging
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from triga.workers.envs.faults import describe_exception
from triga.workers.host.runners import Runner, RunnerDied, Runners
from triga.workers.host.server import Refused, Server, Unreachable
from triga.workers.host.spool import Spool
from triga.workers.protocol import Device, Ended, Event, Job, Log, ProbeAnswer, Saved, Started

STOP_SECONDS = 30.0
log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, number: int, server: Server, spool: Spool, folder: Path) -> None:
        self._number = number
        self._server = server
        self._spool = spool
        self._folder = folder
        self._lock = threading.Lock()
        self._runner: Runner | None = None
        self._stop_reason: str | None = None
        self._abandoned = False

    def run(self, runners: Runners, devices: dict[str, Device]) -> None:
        try:
            claim = self._server.claim(self._number)
        except (Refused, Unreachable) as error:  # a repeated command, or one that the controller will send again
            log.debug("Attempt %s was not claimed: %s", self._number, error)
            return
        self._emit(Log(line="A worker has claimed the run."))
        try:
            job = Job(
                spec=claim.spec,
                seed=claim.seed,
                device=devices[claim.device],
                folder=self._folder,
                initial_weights=self._fetch_initial_weights() if claim.spec.init_from is not None else None,
            )
            # Leaving the block waits for the uploads, so a run that has ended has its files.
            with ThreadPoolExecutor(max_workers=1) as uploads:
                ended = self._train(job, runners, uploads)
        except (Refused, Unreachable) as error:
            ended = Ended(state="failed", cause="refused", reason=f"init_from: {error}")
        except Exception as error:
            log.exception("Attempt %s broke.", self._number)
            ended = Ended(state="failed", cause="error", reason=f"Its worker raised {describe_exception(error)}")
        self._emit(Log(line=f"The run {ended.state}. {ended.reason}".strip()))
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

    def _fetch_initial_weights(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / "initial.safetensors"
        path.write_bytes(self._server.initial_weights(self._number, lambda: not self._abandoned))
        return path

    def _train(self, job: Job, runners: Runners, uploads: ThreadPoolExecutor) -> Ended:
        with runners.borrow() as runner:
            with self._lock:
                self._runner = runner
                answers = runner.ask(job)
                if self._abandoned or self._stop_reason is not None:
                    runner.stop(STOP_SECONDS)
            try:
                for answer in answers:
                    if isinstance(answer, Saved):
                        uploads.submit(self._upload, answer)
                    elif isinstance(answer, Ended):
                        reason = self._stop_reason if answer.state == "stopped" else answer.reason
                        return answer.model_copy(update={"reason": reason or ""})
                    elif not isinstance(answer, ProbeAnswer):
                        self._emit(answer)
                    if isinstance(answer, Started):
                        self._emit(
                            Log(line=", ".join(f"{name} {version}" for name, version in answer.versions.items()))
                        )
                raise AssertionError("a runner's answers end with Ended")
            except RunnerDied as death:
                return ending_of(death, runner.process.returncode)
            finally:
                with self._lock:
                    self._runner = None

    def _upload(self, saved: Saved) -> None:
        try:
            with contextlib.suppress(FileNotFoundError):  # two newer checkpoints have replaced it
                self._server.upload(self._number, self._folder / saved.name, saved.step, lambda: not self._abandoned)
        except (Refused, Unreachable, OSError) as error:
            self._emit(Log(line=f"{saved.name} could not be uploaded. {error}", warning=True))

    def _emit(self, event: Event) -> None:
        with self._lock:
            if not self._abandoned:
                self._spool.append(self._number, event)


def ending_of(death: RunnerDied, status: int) -> Ended:
    if death.timed_out:
        return Ended(
            state="stopped", reason=f"It did not stop in {STOP_SECONDS:.0f} s, and was killed without a checkpoint."
        )
    hint = " The system does that when memory runs out." if status == -signal.SIGKILL else ""
    return Ended(state="failed", cause="crashed", reason=f"Its process {death}.{hint}", traceback=death.output)
