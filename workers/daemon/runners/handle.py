"""The worker's side of its runners. One is kept started, so that a launch is instant."""

import contextlib
import io
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from triga.core import malloc
from triga.core.error_text import describe_exit
from triga.core.protocol import Job, Log, RecordRequest, Stall
from triga.workers.daemon.runners import process_tree, stalls
from triga.workers.daemon.runners.messages import (
    ANSWER,
    LastAnswer,
    RunnerAnswer,
    RunnerRequest,
    StopCommand,
    needs_exit_after,
)
from triga.workers.daemon.runners.process_tree import ProcessTree
from triga.workers.envs import call_tracking

_MOST_IDLE, _MOST_WARM = 2, 16
_MOST_OUTPUT_LINES = 2000
_LONGEST_LINE = 8192
_MOST_WAITING_ANSWERS = 10_000
_REPEAT_STALL_SECONDS = 5.0


class RunnerDied(Exception):
    def __init__(self, status: int, output: str, timed_out: bool) -> None:
        super().__init__("gave no answer in time, and was killed" if timed_out else describe_exit(status))
        self.status = status
        self.output = output
        self.timed_out = timed_out


class RunnerStalled(RunnerDied):
    """It was killed, because a call to its environment did not return."""

    def __init__(self, status: int, call: stalls.StalledCall) -> None:
        super().__init__(status, call.stack, timed_out=False)
        self.args = (f"was killed, because the environment's {call.method}() did not return",)
        self.call = call


class Runner:
    def __init__(self, preload: str, modules: list[str], variables: Mapping[str, str] = {}) -> None:
        self.reusable = not modules
        self._exits_after_answering = bool(modules)
        self._deadline: float | None = None
        self._lines = 0
        self._last_output: deque[str] = deque(maxlen=40)
        self._answers: queue.Queue[RunnerAnswer | None] = queue.Queue(_MOST_WAITING_ANSWERS)  # None once it has exited
        self._folder = stalls.make_folder()
        earlier_processes = psutil.pids()
        reading, writing = os.pipe()
        # One thread each, or every BLAS in every runner starts one for each core.
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "triga.workers.daemon.runners.main", str(writing), preload, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[writing],
            start_new_session=True,
            env={**threads, **os.environ, **variables, call_tracking.FOLDER_VARIABLE: str(self._folder)},
        )
        os.close(writing)
        self._tree = ProcessTree(self.process.pid, self._folder, earlier_processes)
        self._guard = _start_guard(self.process.pid, self._folder)
        self._readers = [
            threading.Thread(target=self._read_answers, args=(reading,), daemon=True),
            threading.Thread(target=self._read_output, daemon=True),
        ]
        for thread in (*self._readers, threading.Thread(target=self._await_exit, daemon=True)):
            thread.start()

    def request(self, request: RunnerRequest, seconds: float | None = None) -> Iterator[RunnerAnswer]:
        """Send a request. The result yields its answers; the last is a LastAnswer."""
        self._exits_after_answering |= needs_exit_after(request)
        self.reusable &= not self._exits_after_answering
        self._lines = 0
        self._last_output.clear()
        self._deadline = seconds and time.monotonic() + seconds
        self._tree.members()  # It forgets the processes that have ended meanwhile, whose ids may be used again.
        self._send(request)
        if isinstance(request, Job | RecordRequest):
            return self._answers_until_last(stalls.StallMonitor(self._folder, request.spec.resources.stall_seconds))
        return self._answers_until_last(None)

    def stop(self, seconds: float) -> None:
        """Ask for a checkpoint and an end. It is killed if that takes longer than `seconds`."""
        if self._deadline is None:
            self._deadline = time.monotonic() + seconds
            self._send(StopCommand())

    def stop_member(self, member: int) -> None:
        self._send(StopCommand(member=member))

    def memory(self, limit: int = 0) -> int:
        """With its subprocesses. Within `limit` it may be only an upper bound."""
        return self._tree.memory(limit)

    def kill(self) -> None:
        self.reusable = False
        if self.process.returncode is None:
            self._kill_processes()

    def _answers_until_last(self, monitor: stalls.StallMonitor | None) -> Iterator[RunnerAnswer]:
        last, timed_out, overdue = None, False, None
        reporter, polled = _StallReporter(), time.monotonic()
        while True:
            if self._deadline and time.monotonic() > self._deadline and not timed_out:
                timed_out = True
                self.kill()
            if monitor and not (overdue or timed_out) and time.monotonic() - polled > stalls.POLL_SECONDS:
                self._tree.members()  # A child is easiest to recognise while its parent lives.
                stall, polled = monitor.poll(), time.monotonic()
                if not (stall and stall.is_overdue):
                    yield from reporter.events(stall)
                elif stall.method == "close" and not stall.outlasts_interruption:  # The run's result is still good.
                    self.reusable = False
                    self.process.send_signal(call_tracking.INTERRUPT_SIGNAL)
                else:
                    overdue = stall
                    self.kill()
            try:
                answer = self._answers.get(timeout=0.25)
            except queue.Empty:
                continue
            if answer is None:
                break
            if not isinstance(answer, LastAnswer):
                yield answer
            elif not self._exits_after_answering:
                # The environment's module may count on what it left running, so the runner is not used again either.
                if self._tree.descendants():
                    self.kill()
                yield answer
                return
            else:
                last = answer  # it is about to exit, and its last output may still be on the way
        if last is None and overdue:
            raise RunnerStalled(self.process.returncode, overdue)
        if last is None:
            raise RunnerDied(self.process.returncode, "\n".join(self._last_output), timed_out)
        yield last

    def _send(self, request: RunnerRequest) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # it has exited, which its answers will show
            self.process.stdin.write(request.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()

    def _read_answers(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):  # or it died while writing
                    self._answers.put(ANSWER.validate_json(line))

    def _read_output(self) -> None:
        assert self.process.stdout
        # A progress bar's carriage returns do not end its line.
        with io.TextIOWrapper(self.process.stdout, "utf-8", errors="replace", newline="\n") as output:
            while line := output.readline(_LONGEST_LINE):
                text = line.rstrip()
                self._last_output.append(text)
                self._lines += 1
                if self._lines <= _MOST_OUTPUT_LINES:
                    self._answers.put(Log(line=text))
                elif self._lines == _MOST_OUTPUT_LINES + 1:
                    self._answers.put(Log(line=f"Output after {_MOST_OUTPUT_LINES:,} lines is left out.", warning=True))

    def _await_exit(self) -> None:
        self.process.wait()
        self.reusable = False
        self._kill_processes()  # whatever the environment started
        for reader in self._readers:
            reader.join(timeout=2)
        for pipe in (self.process.stdin, self._guard.stdin):
            assert pipe
            with contextlib.suppress(OSError):
                pipe.close()
        self._answers.put(None)

    def _kill_processes(self) -> None:
        self._tree.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._guard.kill()
        self._guard.wait()


def _start_guard(runner: int, folder: Path) -> subprocess.Popen[bytes]:
    """A process that kills the runner and its descendants once this process has died, which closes its input.

    A runner ends itself then, but not while native code holds its GIL. A waiting shell costs almost no memory.
    """
    kill = [sys.executable, "-P", "-m", process_tree.__name__, str(runner), str(folder)]
    command = ["/bin/sh", "-c", 'read -r _; exec "$@"', "triga-runner-guard", *kill]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)


class _StallReporter:
    """Turns what a StallMonitor finds at each poll into a run's events."""

    def __init__(self) -> None:
        self._reported: stalls.StalledCall | None = None

    def events(self, stall: stalls.StalledCall | None) -> Iterator[Log | Stall]:
        reported = self._reported
        if stall is None:
            if reported:
                self._reported = None
                yield Log(line="The environment's call has returned.")
                yield Stall(is_over=True)
            return
        if reported is None:
            yield Log(line=f"{stall.reason} It is at:\n{stall.stack}")
        # The server keeps one stall for a run, which another role's recovery clears. So a lasting one is repeated.
        if reported is None or abs(stall.seconds - reported.seconds) >= _REPEAT_STALL_SECONDS:
            self._reported = stall
            yield Stall(seconds=stall.seconds, reason=stall.reason, stack=stall.stack)


class RunnerPool:
    def __init__(self, preload: str, modules: list[str], variables: Mapping[str, str], cores: int = 1) -> None:
        malloc.use_one_arena()  # threads come and go with each runner and attempt
        self._most_idle = _MOST_IDLE + min(cores, _MOST_WARM)  # short runs end together, and the next need them all
        self._preload = preload
        self._variables = variables
        self._modules = modules
        self._lock = threading.Lock()
        self._idle: list[Runner] = []
        self._busy: set[Runner] = set()

    @contextlib.contextmanager
    def borrow(self, variables: Mapping[str, str] | None = None) -> Iterator[Runner]:
        """Drivers read their variables once, so other ones than the usual need a runner of their own."""
        with self._lock:
            self._idle = [runner for runner in self._idle if runner.process.returncode is None]
            if variables is None or variables == self._variables:
                runner = self._idle.pop() if self._idle else self._start()
            else:
                runner = Runner("", self._modules, variables)
                runner.reusable = False
            self._busy.add(runner)
            # With an operator's modules, a launch uses up two: one for its probe and one for its run.
            while len(self._idle) < (_MOST_IDLE if self._modules else 1):
                self._idle.insert(0, self._start())
        try:
            yield runner
        except BaseException:
            runner.kill()
            raise
        finally:
            with self._lock:
                self._busy.discard(runner)
                if runner.reusable and len(self._idle) < self._most_idle:
                    self._idle.append(runner)
                else:
                    runner.kill()

    def close(self) -> None:
        with self._lock:
            for runner in (*self._idle, *self._busy):
                runner.kill()
                runner.process.wait()

    def _start(self) -> Runner:
        return Runner(self._preload, self._modules, self._variables)
