"""Runs a Python program that trains only during its turns, and whose clock stands still between them.

The arguments are a socket's descriptor, the seconds of a turn, the method that trains as `module:Class.method`, and
then the program as `python` takes it. It runs as a script in any environment, so it uses only the standard library.
"""

import functools
import pkgutil
import runpy
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any


class TurnTaker:
    def __init__(self, connection: socket.socket, turn_seconds: float) -> None:
        self._connection, self._turn_seconds = connection, turn_seconds
        self._real_clock = time.perf_counter
        self._waited = 0.0

    def clock(self) -> float:
        """Returns the time without the waits. A turn can end within this call, which then reads the time again."""
        while True:
            waited = self._waited
            now = self._real_clock()
            if waited == self._waited:
                return now - waited

    def in_turns(self, train: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(train)
        def train_in_turns(*arguments: Any, **keywords: Any) -> Any:
            signal.signal(signal.SIGALRM, lambda *_: self._wait_for_turn())
            self._wait_for_turn()
            try:
                return train(*arguments, **keywords)
            finally:
                signal.signal(signal.SIGALRM, signal.SIG_IGN)

        return train_in_turns

    def _wait_for_turn(self) -> None:
        began = self._real_clock()
        self._connection.sendall(b".")
        if not self._connection.recv(1):
            raise SystemExit("The benchmark has ended.")
        self._waited += self._real_clock() - began
        signal.setitimer(signal.ITIMER_REAL, self._turn_seconds)


def main(descriptor: str, turn_seconds: str, method: str, *program: str) -> None:
    turn_taker = TurnTaker(socket.socket(fileno=int(descriptor)), float(turn_seconds))
    time.perf_counter = turn_taker.clock
    class_name, _, method_name = method.rpartition(".")
    owner = pkgutil.resolve_name(class_name)
    setattr(owner, method_name, turn_taker.in_turns(getattr(owner, method_name)))
    if program[0] == "-m":
        sys.argv = list(program[1:])
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = list(program)
        runpy.run_path(program[0], run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
