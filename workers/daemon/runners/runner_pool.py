"""Keeps idle runners started, so that a run does not wait for Python to import a back end."""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from triga.core import malloc
from triga.workers.daemon.runners.handle import Runner

_RUNNERS_PER_LAUNCH = 2  # With --env-module no runner is reused, so a launch needs one to probe and one to train.
_MAX_IDLE_FOR_CORES = 16  # Each core adds one to the limit of idle runners, up to this many.


class RunnerPool:
    def __init__(self, preload: str, modules: list[str], variables: Mapping[str, str], cores: int = 1) -> None:
        malloc.use_one_arena()  # Threads come and go with each runner and attempt.
        self._min_idle = _RUNNERS_PER_LAUNCH if modules else 1
        # Runs on all cores may end at once, and the runs that follow need all their runners.
        self._max_idle = _RUNNERS_PER_LAUNCH + min(cores, _MAX_IDLE_FOR_CORES)
        self._preload = preload
        self._variables = variables
        self._modules = modules
        self._lock = threading.Lock()
        self._idle: list[Runner] = []
        self._busy: set[Runner] = set()

    @contextlib.contextmanager
    def borrow(self, variables: Mapping[str, str] | None = None) -> Iterator[Runner]:
        """Drivers read their environment variables once, so other `variables` than the pool's need a new runner."""
        with self._lock:
            self._idle = [runner for runner in self._idle if runner.process.returncode is None]
            if variables is None or variables == self._variables:
                runner = self._idle.pop() if self._idle else self._start_runner()
            else:
                runner = Runner("", self._modules, variables)
                runner.reusable = False
            self._busy.add(runner)
            while len(self._idle) < self._min_idle:
                self._idle.insert(0, self._start_runner())
        try:
            yield runner
        except BaseException:
            runner.kill()
            raise
        finally:
            with self._lock:
                self._busy.discard(runner)
                if runner.reusable and len(self._idle) < self._max_idle:
                    self._idle.append(runner)
                else:
                    runner.kill()

    def close(self) -> None:
        with self._lock:
            for runner in (*self._idle, *self._busy):
                runner.kill()
                runner.process.wait()

    def _start_runner(self) -> Runner:
        return Runner(self._preload, self._modules, self._variables)
