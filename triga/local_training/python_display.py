"""What `triga.train` shows in a script or a notebook: a progress bar, and warnings through `logging`."""

import contextlib
import html
import logging
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

from triga.console import PlainConsole, printable, progress_bars
from triga.local_training.display import Display, TerminalDisplay

log = logging.getLogger("triga")
_REFRESH_SECONDS = 0.25
# The messages that `triga.train` shares with the command name its flags.
_PYTHON_TERMS = {
    "name its module with --env-module": "pass it as env",
    "Name its module with --env-module": "Give env as module:Id",
    "--allow-changes": "allow_changes=True",
    "--resume": "resume=True",
    "--threads": "threads",
    "--out": "out",
}


def in_python_terms(text: str) -> str:
    return re.sub(rf"(?<!\S)(?:{'|'.join(_PYTHON_TERMS)})\b", lambda match: _PYTHON_TERMS[match[0]], text)


@contextlib.contextmanager
def open_display(shows_progress: bool) -> Iterator[Display]:
    if not shows_progress:
        yield _PythonDisplay(None)
    elif _is_in_notebook():
        yield _PythonDisplay(_NotebookDisplay())
    else:
        console = PlainConsole(stderr=True)
        with progress_bars(console, redirect_stdout=sys.stdout.isatty()) as bars:
            yield _PythonDisplay(TerminalDisplay(console, bars))


class _PythonDisplay:
    """Details and failures are logged at the level INFO. A failure also reaches the caller, as an exception."""

    def __init__(self, progress: Display | None) -> None:
        self._progress = progress

    def say(self, text: str, style: str | None = None) -> None:
        text = "\n".join(map(printable, in_python_terms(text).split("\n")))
        if style is None and self._progress:
            self._progress.say(text)
        else:
            log.log(logging.WARNING if style == "yellow" else logging.INFO, "%s", text)

    def show_progress(self, seed: int, step: int, total: int, note: str) -> None:
        if self._progress:
            self._progress.show_progress(seed, step, total, note)

    def end_progress(self, seed: int) -> None:
        if self._progress:
            self._progress.end_progress(seed)


class _NotebookDisplay:
    """Each seed's bar is one output that is updated in place, which needs no widget extension."""

    def __init__(self) -> None:
        self._outputs: dict[int, Any] = {}
        self._latest: dict[int, tuple[int, int, str]] = {}
        self._drawn_at: dict[int, float] = {}

    def say(self, text: str, style: str | None = None) -> None:
        print(text)

    def show_progress(self, seed: int, step: int, total: int, note: str) -> None:
        self._latest[seed] = step, total, note
        if seed not in self._drawn_at or time.monotonic() - self._drawn_at[seed] > _REFRESH_SECONDS:
            self._draw(seed)

    def end_progress(self, seed: int) -> None:
        if seed in self._latest:
            self._draw(seed)

    def _draw(self, seed: int) -> None:
        step, total, note = self._latest[seed]
        text = f"seed {seed}: {step:,}/{total:,} {note}"
        bar = f'<progress value="{step}" max="{total}"></progress> {html.escape(text)}'
        content = {"text/plain": text, "text/html": bar}
        if seed in self._outputs:
            self._outputs[seed].update(content, raw=True)
        else:
            self._outputs[seed] = sys.modules["IPython"].display.display(content, raw=True, display_id=True)
        self._drawn_at[seed] = time.monotonic()


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))
