"""Helpers for all commands: writing a file, printing results, logging and signals."""

import json
import logging
import signal
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from triga.console import PlainConsole, printable
from triga.core.errors import BadInput

console, stderr = PlainConsole(stderr=False), PlainConsole(stderr=True)


def write_new(path: Path, content: bytes) -> None:
    """Refuses to overwrite an existing file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise BadInput.at(str(path), f"{error.strerror}.") from None
    stderr.print(f"Saved in {path}")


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
        if run["status"] == "finished" and run.get("cause"):
            line += f". {printable(run['reason'])}"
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
