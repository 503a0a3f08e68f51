"""Child processes that are restarted when they die, and never outlive their parent."""

import contextlib
import ctypes
import logging
import os
import signal
import subprocess
import sys
import time

_PR_SET_PDEATHSIG = 1
_STEADY_SECONDS = 10.0
log = logging.getLogger(__name__)


class SupervisedProcess:
    def __init__(self, name: str, command: list[str], seconds_to_stop: float = 5.0) -> None:
        self.name = name
        self._command = command
        self._seconds_to_stop = seconds_to_stop
        self._delay = 0.0
        self._restart_at: float | None = None
        self._start()

    def restart_if_dead(self) -> None:
        """Restarts at once after a steady run, and with a growing delay while the process keeps dying."""
        now = time.monotonic()
        status = self.process.poll()
        if status is None:
            return
        if self._restart_at is None:
            self._delay = 0.0 if now - self._started > _STEADY_SECONDS else min(_STEADY_SECONDS, 2 * self._delay + 0.25)
            self._restart_at = now + self._delay
            log.warning("%s ended with status %s, and is being restarted.", self.name, status)
        if now >= self._restart_at:
            self._restart_at = None
            self._start()

    def stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(self._seconds_to_stop)
        self.kill()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _start(self) -> None:
        self._started = time.monotonic()
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops its children in order.
            preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)) if prctl else None,
        )
