"""The worker's handle on one runner process: it sends requests, reads answers, and kills a runner that hangs."""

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

from triga.core.error_text import describe_exit
from triga.core.protocol import Ended, Job, Log, RecordRequest
from triga.workers.daemon.runners import messages, process_tree, stalls
from triga.workers.daemon.runners.stall_events import StallReporter
from triga.workers.envs import current_call

STOP_SECONDS = 30.0  # the time that a run has to save its checkpoint
_MAIN_MODULE = "triga.workers.daemon.runners.main"
_MAX_OUTPUT_LINES = 2000
_MAX_LINE_LENGTH = 8192
_MAX_QUEUED_ANSWERS = 10_000
# Without these, each BLAS library in each runner starts a thread for every core.
_ONE_BLAS_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class RunnerDied(Exception):
    """A runner exited before its last answer. The message completes a sentence such as "Its process ..."."""

    def __init__(self, status: int, output: str, timed_out: bool) -> None:
        super().__init__("gave no answer in time, and was killed" if timed_out else describe_exit(status))
        self.status = status
        self.output = output
        self.timed_out = timed_out

    def to_event(self) -> Ended:
        """Returns the ending of the run that the runner was training."""
        if self.timed_out:
            reason = f"It did not stop in {STOP_SECONDS:.0f} s, and was killed without a checkpoint."
            return Ended(state="stopped", reason=reason)
        if self.status == -signal.SIGKILL:
            reason = f"Its process {self}. The system does that when memory runs out."
            return Ended(state="failed", cause="killed", reason=reason, traceback=self.output)
        return Ended(state="failed", cause="crashed", reason=f"Its process {self}.", traceback=self.output)


class RunnerStalled(RunnerDied):
    """A runner was killed because a call to its environment did not return."""

    def __init__(self, status: int, call: stalls.StalledCall) -> None:
        super().__init__(status, call.stack, timed_out=False)
        self.args = (f"was killed, because the environment's {call.method}() did not return",)
        self.call = call

    def to_event(self) -> Ended:
        return Ended(state="failed", cause="stalled", reason=self.call.reason, traceback=self.call.stack)


class Runner:
    def __init__(self, preload: str, modules: list[str], variables: Mapping[str, str] = {}) -> None:
        """`preload` names a back end to import ahead of the first request. `modules` are the --env-module values."""
        self.reusable = not modules
        self._exits_after_answering = bool(modules)
        self._deadline: float | None = None
        self._output_lines = 0
        self._last_output: deque[str] = deque(maxlen=40)
        self._answers = queue.Queue[messages.RunnerAnswer | None](_MAX_QUEUED_ANSWERS)  # None marks the exit.
        self._folder = stalls.make_folder()
        earlier_processes = psutil.pids()
        read_end, write_end = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", _MAIN_MODULE, str(write_end), preload, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[write_end],
            start_new_session=True,
            env={**_ONE_BLAS_THREAD, **os.environ, **variables, current_call.FOLDER_VARIABLE: str(self._folder)},
        )
        os.close(write_end)
        self._tree = process_tree.ProcessTree(self.process.pid, self._folder, earlier_processes)
        self._guard = _start_guard(self.process.pid, self._folder)
        self._readers = [
            threading.Thread(target=self._read_answers, args=(read_end,), daemon=True),
            threading.Thread(target=self._read_output, daemon=True),
        ]
        for reader in self._readers:
            reader.start()
        threading.Thread(target=self._clean_up_after_exit, daemon=True).start()

    def request(self, request: messages.RunnerRequest, seconds: float | None = None) -> Iterator[messages.RunnerAnswer]:
        """Sends a request at once. The iterator yields its answers up to a LastAnswer, or raises RunnerDied."""
        if messages.needs_exit_after(request):
            self._exits_after_answering = True
            self.reusable = False
        self._output_lines = 0
        self._last_output.clear()
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self._tree.members()  # This forgets the processes that have ended meanwhile, whose ids may be used again.
        self._send(request)
        if isinstance(request, Job | RecordRequest):
            return self._answers_until_last(stalls.StallMonitor(self._folder, request.spec.resources.stall_seconds))
        return self._answers_until_last(monitor=None)

    def stop(self, seconds: float) -> None:
        """Asks the run to save a checkpoint and end. The runner is killed if that takes longer than `seconds`."""
        if self._deadline is None:
            self._deadline = time.monotonic() + seconds
            self._send(messages.StopCommand())

    def stop_member(self, member: int) -> None:
        self._send(messages.StopCommand(member=member))

    def memory(self, limit: int = 0) -> int:
        """Returns the bytes that the runner and its subprocesses use. A result within `limit` may be an upper bound."""
        return self._tree.memory(limit)

    def kill(self) -> None:
        self.reusable = False
        if self.process.returncode is None:
            self._kill_processes()

    def _answers_until_last(self, monitor: stalls.StallMonitor | None) -> Iterator[messages.RunnerAnswer]:
        last_answer = fatal_stall = None
        timed_out = False
        reporter, polled_at = StallReporter(), time.monotonic()
        while True:
            if self._deadline and time.monotonic() > self._deadline and not timed_out:
                timed_out = True
                self.kill()
            if monitor and not (fatal_stall or timed_out) and time.monotonic() - polled_at > stalls.POLL_SECONDS:
                self._tree.members()  # A child is easiest to recognise while its parent lives.
                stall = monitor.poll()
                polled_at = time.monotonic()
                if not (stall and stall.is_overdue):
                    yield from reporter.events(stall)
                elif stall.method == "close" and not stall.outlasts_interruption:  # The run's result is still good.
                    self.reusable = False
                    self.process.send_signal(current_call.INTERRUPT_SIGNAL)
                else:
                    fatal_stall = stall
                    self.kill()
            try:
                answer = self._answers.get(timeout=0.25)
            except queue.Empty:
                continue
            if answer is None:
                break
            if not isinstance(answer, messages.LastAnswer):
                yield answer
            elif self._exits_after_answering:
                last_answer = answer  # It is held back until the exit, since output may still be on the way.
            else:
                # The environment's module may rely on the processes that it left, so the runner is killed with them.
                if self._tree.descendants():
                    self.kill()
                yield answer
                return
        if last_answer is not None:
            yield last_answer
        elif fatal_stall:
            raise RunnerStalled(self.process.returncode, fatal_stall)
        else:
            raise RunnerDied(self.process.returncode, "\n".join(self._last_output), timed_out)

    def _send(self, request: messages.RunnerRequest) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # The runner has exited, which reading its answers will show.
            self.process.stdin.write(request.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()

    def _read_answers(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):  # Otherwise the runner died while it wrote this line.
                    self._answers.put(messages.ANSWER.validate_json(line))

    def _read_output(self) -> None:
        assert self.process.stdout
        # A progress bar's carriage returns do not end its line.
        with io.TextIOWrapper(self.process.stdout, "utf-8", errors="replace", newline="\n") as output:
            while line := output.readline(_MAX_LINE_LENGTH):
                text = line.rstrip()
                self._last_output.append(text)
                self._output_lines += 1
                if self._output_lines <= _MAX_OUTPUT_LINES:
                    self._answers.put(Log(line=text))
                elif self._output_lines == _MAX_OUTPUT_LINES + 1:
                    self._answers.put(Log(line=f"Output after {_MAX_OUTPUT_LINES:,} lines is left out.", warning=True))

    def _clean_up_after_exit(self) -> None:
        self.process.wait()
        self.reusable = False
        self._kill_processes()  # The environment may have started some.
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


def _start_guard(runner_pid: int, folder: Path) -> subprocess.Popen[bytes]:
    """Starts a process that kills the runner and its descendants when this process dies, and so closes its input.

    A runner ends itself then, but cannot while native code holds its GIL. A waiting shell costs almost no memory.
    """
    kill = [sys.executable, "-P", "-m", process_tree.__name__, str(runner_pid), str(folder)]
    command = ["/bin/sh", "-c", 'read -r _; exec "$@"', "triga-runner-guard", *kill]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
