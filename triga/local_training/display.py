"""Where a local run shows its messages and its progress."""

import time
from typing import Protocol

from rich.console import Console
from rich.progress import Progress, TaskID

_PLAIN_PROGRESS_SECONDS = 10.0  # Without a terminal, a line of progress is printed this often.


class Display(Protocol):
    def say(self, text: str, style: str | None = None) -> None:
        """The style is one of Rich's: `yellow` for a warning, `red` for a failure and `dim` for a detail."""

    def show_progress(self, seed: int, step: int, total: int, note: str) -> None: ...

    def end_progress(self, seed: int) -> None: ...


class TerminalDisplay:
    def __init__(self, console: Console, bars: Progress) -> None:
        self._console = console
        self._bars = bars
        self._tasks: dict[int, TaskID] = {}
        self._printed_at: dict[int, float] = {}

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style)

    def show_progress(self, seed: int, step: int, total: int, note: str) -> None:
        now = time.monotonic()
        if seed not in self._tasks:
            self._tasks[seed] = self._bars.add_task(f"seed {seed}", total=total, completed=step, note=note)
            self._printed_at[seed] = now
        self._bars.update(self._tasks[seed], completed=step, note=note)
        if self._bars.disable and now - self._printed_at[seed] > _PLAIN_PROGRESS_SECONDS:
            self._printed_at[seed] = now
            self.say(f"seed {seed}: {step:,}/{total:,}, {note}")

    def end_progress(self, seed: int) -> None:
        if seed in self._tasks:
            self._bars.remove_task(self._tasks.pop(seed))
