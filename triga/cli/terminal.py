"""Helpers for all commands: reading a spec file, progress bars, results, logging and signals."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from triga.core import documents
from triga.core.errors import BadInput
from triga.core.experiment_names import without_automatic_name


class _PlainConsole(Console):
    """Prints users' names and messages as text, never as Rich's markup or as terminal escape sequences."""

    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


console, stderr = _PlainConsole(stderr=False), _PlainConsole(stderr=True)


def read_document(path: Path, max_bytes: int = documents.MAX_BYTES) -> bytes:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            return file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput.at(str(path), f"{error.strerror}.") from None


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def write_new(path: Path, content: bytes) -> None:
    """Refuses to overwrite an existing file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise BadInput.at(str(path), f"{error.strerror}.") from None
    stderr.print(f"Saved in {path}")


def read_spec(path: Path, overrides: Iterable[str]) -> Any:
    read = documents.read_json if path.suffix.lower() == ".json" else documents.read_yaml
    return documents.with_overrides(without_automatic_name(read(read_document(path))), overrides)


def progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        refresh_per_second=4,
        transient=True,
        disable=not stderr.is_terminal,
    )


def print_results(runs: Iterable[Mapping[str, Any]], as_json: bool, **extra: Any) -> None:
    if as_json:
        print(json.dumps({"runs": list(runs), **extra}))
        return
    for run in runs:
        line = f"seed {run['seed']}: {run['status']} at step {run['steps']:,}"
        if run["train_seconds"]:
            line += f", {run['steps'] / run['train_seconds']:,.0f} steps/s"
            if run["backend"]:
                line += f" on {run['backend']}"
            if run.get("emulated"):
                line += " (on the FPGA emulator, so not a board's speed)"
        if run["eval_mean"] is not None:
            line += f", final evaluation {run['eval_mean']:.5g}"
        console.print(line)


def configure_logging(name: str) -> None:
    logging.basicConfig(format=f"[{name}] %(message)s", level=logging.WARNING)
    logging.getLogger("triga").setLevel(logging.INFO)
    # Celery's consumer prints a traceback at every attempt to reconnect.
    logging.getLogger("celery.worker.consumer").setLevel(logging.CRITICAL)


def shutdown_on_signal() -> threading.Event:
    shutdown = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, lambda *_: shutdown.set())
    return shutdown
