"""Lets another process see which call to an environment this process is in, even while native code holds the GIL.

A supervisor names a folder in FOLDER_VARIABLE. Each process that calls an environment then keeps these files there:

    PID.call     two 64-bit integers: the number of the current call, or 0, and the id of the reporting thread
    PID.stack    the number of a call that took long, and then its Python stack
    PID.threads  every thread's stack, which faulthandler appends when the process receives DUMP_SIGNAL
"""

import contextlib
import faulthandler
import functools
import itertools
import mmap
import os
import signal
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import ParamSpec, TypeVar

FOLDER_VARIABLE = "TRIGA_SUPERVISOR_FOLDER"
DUMP_SIGNAL = signal.SIGURG  # Processes ignore it unless they have a handler.
INTERRUPT_SIGNAL = signal.SIGVTALRM  # Batch systems use SIGUSR1 and SIGUSR2, and PoCL's LLVM takes over SIGXCPU.
RECORD = struct.Struct("qq")
METHODS = ("__init__", "reset", "step", "close", "set_level", "compute_reward", "compute_terminated")
WRAPPER_NAME = "call_environment"
_REPORT_SECONDS = 0.25
_MAX_STACK_FRAMES = 100
P = ParamSpec("P")
S = TypeVar("S")
A = TypeVar("A")
T = TypeVar("T")

_record = memoryview(bytearray(RECORD.size)).cast("q")  # It stays private to this process unless there is a supervisor.
_sharing_lock = threading.Lock()
_is_shared = False


class CallTimedOut(Exception):
    """A call to the environment took longer than resources.stall_seconds."""


def tracked(method: Callable[P, T]) -> Callable[P, T]:
    """Publishes each call of one of METHODS. A call's number, modulo their count, says which method it is."""
    numbers = itertools.count(len(METHODS) + METHODS.index(method.__name__), len(METHODS))
    is_constructor = method.__name__ == "__init__"

    @functools.wraps(method)
    def call_environment(*arguments: P.args, **keywords: P.kwargs) -> T:
        if is_constructor:
            _share_record()
        _record[0] = next(numbers)
        try:
            return method(*arguments, **keywords)
        finally:
            _record[0] = 0

    return call_environment


def tracked_step(step: Callable[[S, A], T]) -> Callable[[S, A], T]:
    """Does what `tracked` does. Passing on *arguments would cost a fiftieth of a fast environment's training speed."""
    numbers = itertools.count(len(METHODS) + METHODS.index("step"), len(METHODS))

    @functools.wraps(step)
    def call_environment(self: S, action: A) -> T:
        _record[0] = next(numbers)
        try:
            return step(self, action)
        finally:
            _record[0] = 0

    return call_environment


def allow_interruption() -> None:
    """Makes INTERRUPT_SIGNAL raise CallTimedOut inside the call in progress. Call this from the main thread."""

    def interrupt(signal_number: int, frame: object) -> None:
        if _record[0]:
            raise CallTimedOut("the call passed resources.stall_seconds")

    signal.signal(INTERRUPT_SIGNAL, interrupt)


def method_of(call: int) -> str:
    return METHODS[call % len(METHODS)]


def _share_record() -> None:
    global _record, _is_shared
    with _sharing_lock:
        folder = os.environ.get(FOLDER_VARIABLE)
        if _is_shared or not folder:
            return
        _is_shared = True
        stem = Path(folder, str(os.getpid()))
        try:
            with stem.with_suffix(".call").open("w+b", buffering=0) as file:
                file.write(bytes(RECORD.size))
                _record = memoryview(mmap.mmap(file.fileno(), RECORD.size)).cast("q")
            faulthandler.register(DUMP_SIGNAL, stem.with_suffix(".threads").open("ab"), all_threads=True, chain=True)
        except OSError as error:
            print(f"A hang of the environment would not be noticed: {error}", file=sys.stderr)
        else:
            threading.Thread(target=_report_long_calls, args=(stem.with_suffix(".stack"),), daemon=True).start()


def _report_long_calls(path: Path) -> None:
    """Writes the stack of each slow call. It uses no signal, which could make the environment's system call fail."""
    _record[1] = threading.get_native_id()
    previous = 0
    while True:
        time.sleep(_REPORT_SECONDS)
        call = _record[0]
        if call and call == previous:
            with contextlib.suppress(OSError):
                partial = path.with_suffix(".partial")
                partial.write_text(f"{call}\n{_stack_of_call()}", encoding="utf-8", errors="replace")
                partial.replace(path)
        previous = call


def _stack_of_call() -> str:
    """Returns the frames below the wrapper, outermost first."""
    for innermost in sys._current_frames().values():
        frames: list[tuple[FrameType, int]] = []
        for frame, line in traceback.walk_stack(innermost):
            if frame.f_code.co_name == WRAPPER_NAME:
                return "".join(traceback.StackSummary.extract(reversed(frames[:_MAX_STACK_FRAMES])).format())
            frames.append((frame, line))
    return ""
