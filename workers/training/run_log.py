"""Builds the log lines and metric points that a run emits."""

import math
import time
from collections.abc import Callable

from triga.core.protocol import Event, Log, Points
from triga.workers.training.progress import Progress


class RunLog:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit
        self._warned: set[str] = set()

    def info(self, line: str) -> None:
        self.emit(Log(line=line))

    def warn(self, line: str | None) -> None:
        """Emit a warning, unless it is empty or has been emitted already."""
        if line and line not in self._warned:
            self._warned.add(line)
            self.emit(Log(line=line, warning=True))

    def points(
        self, progress: Progress, seconds: float, values: dict[str, float], seconds_left: float = math.inf
    ) -> None:
        step, updates, left = progress.step, progress.updates, seconds_left if seconds_left < math.inf else None
        self.emit(
            Points(step=step, updates=updates, seconds=seconds, time=time.time(), values=values, seconds_left=left)
        )
