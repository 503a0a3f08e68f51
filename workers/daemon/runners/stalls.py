"""Notices from outside a process that a call to its environment does not return.

Only time inside one call counts. A long evaluation, a compilation, a checkpoint or a wait for a peer is never a stall.
"""

import contextlib
import math
import os
import struct
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from triga.core.units import format_duration
from triga.workers.envs import current_call

POLL_SECONDS = 0.5
_WARNING_SECONDS, _WARNING_FACTOR = 30.0, 3  # The factors multiply the slowest call that has returned.
_LIMIT_SECONDS, _LIMIT_FACTOR = 600.0, 10
_MAX_POLL_SECONDS = 2.0  # A longer gap means that the host slept, or that the monitor was suspended too.
_GRACE_SECONDS = 5.0
_STACK_WAIT_SECONDS = 2.0
_DEBUGGERS = ("bdb.py", "pydevd")
_SHARED_MEMORY = Path("/dev/shm")


class StalledCall(NamedTuple):
    pid: int
    number: int  # identifies the call, and encodes its method
    seconds: float
    limit: float
    stack: str

    @property
    def is_overdue(self) -> bool:
        return self.seconds >= self.limit

    @property
    def outlasts_interruption(self) -> bool:
        return self.seconds >= self.limit + _GRACE_SECONDS

    @property
    def method(self) -> str:
        return current_call.method_of(self.number)

    @property
    def reason(self) -> str:
        call = f"The environment's {self.method}()"
        if self.is_overdue:
            return f"{call} did not return in {self._limit_text}. If it is only slow, raise resources.stall_seconds."
        if self.limit == math.inf:
            return f"{call} has not returned. The run keeps its cores until it does, or is stopped."
        outcome = "It is interrupted" if self.method == "close" else "The run fails"
        return f"{call} has not returned. {outcome} if this call takes {self._limit_text}."

    @property
    def _limit_text(self) -> str:
        """A limit that a user has set is not rounded to minutes."""
        return f"{self.limit:,.0f} s" if self.limit > 60 and self.limit % 60 else format_duration(self.limit)


@dataclass
class _CurrentCall:
    number: int
    seconds: float = 0.0
    stack: str | None = None
    is_overdue: bool = False


def make_folder() -> Path:
    """Makes the folder for current_call.FOLDER_VARIABLE, in memory if possible, since every step writes to it."""
    parent = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
    return Path(tempfile.mkdtemp(prefix="triga-supervisor-", dir=parent))


class StallMonitor:
    def __init__(self, folder: Path, limit: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        """`limit` is the spec's resources.stall_seconds."""
        self._folder = folder
        self._limit = limit
        self._clock = clock
        self._polled_at = clock()
        self._calls: dict[int, _CurrentCall] = {}
        self._slowest: dict[str, float] = defaultdict(float)
        self._has_had_overdue_call = False

    def poll(self) -> StalledCall | None:
        """Returns the stalled call that is nearest to its limit, if any. Call this about every POLL_SECONDS."""
        now = self._clock()
        elapsed = min(now - self._polled_at, _MAX_POLL_SECONDS)
        self._polled_at = now
        stalls = []
        for path in self._folder.glob("*.call"):
            try:
                if stall := self._poll_process(int(path.stem), elapsed):
                    stalls.append(stall)
            except psutil.NoSuchProcess:
                for leftover in self._folder.glob(f"{path.stem}.*"):
                    leftover.unlink(missing_ok=True)
            except (OSError, struct.error):  # The file is still being made, or the folder is being removed.
                pass
        return min(stalls, key=lambda stall: stall.limit - stall.seconds, default=None)

    def _poll_process(self, pid: int, elapsed: float) -> StalledCall | None:
        number, thread = current_call.RECORD.unpack((self._folder / f"{pid}.call").read_bytes())
        status = psutil.Process(pid).status()
        call = self._calls.setdefault(pid, _CurrentCall(0))
        if call.number != number:
            if call.is_overdue:
                self._has_had_overdue_call = True
            else:
                method = current_call.method_of(call.number)
                self._slowest[method] = max(self._slowest[method], call.seconds)
            self._calls[pid] = _CurrentCall(number)
            return None
        if not number or status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE):
            return None
        call.seconds += elapsed
        method = current_call.method_of(number)
        limit = self._limit_for(method)
        if call.seconds < min(limit / 2, max(_WARNING_SECONDS, _WARNING_FACTOR * self._slowest[method])):
            return None
        if call.stack is None:
            call.stack = _wait_for(lambda: self._reported_stack(pid, number)) or self._dumped_stack(pid, thread)
        if any(debugger in call.stack for debugger in _DEBUGGERS):  # A person is at a breakpoint.
            limit = math.inf
        call.is_overdue = call.seconds >= limit
        return StalledCall(pid, number, call.seconds, limit, call.stack)

    def _limit_for(self, method: str) -> float:
        """Returns the seconds after which a call of this method ends the run."""
        if self._limit is None:
            limit = max(_LIMIT_SECONDS, _LIMIT_FACTOR * self._slowest[method])
        else:
            limit = self._limit or math.inf  # A setting of 0 means no limit.
        if method == "close" and self._has_had_overdue_call:  # An environment that has hung may well hang here too.
            return min(limit, _GRACE_SECONDS)
        return limit

    def _reported_stack(self, pid: int, number: int) -> str:
        """Returns the stack that the process has written for this call, or an empty string."""
        with contextlib.suppress(FileNotFoundError):
            reported, _, stack = (self._folder / f"{pid}.stack").read_text(encoding="utf-8").partition("\n")
            return stack if reported == str(number) else ""
        return ""

    def _dumped_stack(self, pid: int, thread: int) -> str:
        """Has faulthandler dump the stack. This works while native code holds the GIL, and no Python thread runs."""
        path = self._folder / f"{pid}.threads"
        start = path.stat().st_size

        def read_dump() -> str:
            for block in path.read_bytes()[start:].decode(errors="replace").split("\n\n"):
                frames = block.splitlines()[1:]  # These are innermost first, after a heading.
                for depth, frame in enumerate(frames):
                    if frame.endswith(f" in {current_call.WRAPPER_NAME}"):
                        return "".join(f"{inner}\n" for inner in reversed(frames[:depth]))
            return ""

        # Linux delivers the signal to the thread whose id is given, so the native code is not interrupted.
        os.kill(thread if thread and sys.platform == "linux" else pid, current_call.DUMP_SIGNAL)
        return _wait_for(read_dump) or "The process did not report its stack."


def _wait_for(read: Callable[[], str]) -> str:
    deadline = time.monotonic() + _STACK_WAIT_SECONDS
    text = read()
    while not text and time.monotonic() < deadline:
        time.sleep(0.05)
        text = read()
    return text
