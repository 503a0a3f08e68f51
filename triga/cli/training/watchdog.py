"""The process that watches `triga train`, which calls its environment in its own process and so cannot watch itself.

It reports a call that stalls, ends one that passes its limit, and kills what the environment leaves running.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path

from triga.workers.daemon.runners.process_tree import ProcessTree
from triga.workers.daemon.runners.stalls import POLL_SECONDS, StalledCall, StallMonitor
from triga.workers.envs.current_call import INTERRUPT_SIGNAL

VERDICT_FILE = "verdict.json"  # It holds the fields of the call that passed its limit.
_SHOW_CURSOR = "\x1b[?25h"  # The progress bars hide it.


def watch(trainer: int, folder: Path, limit: float | None, earlier_children: list[int]) -> None:
    tree, monitor = ProcessTree(trainer, folder, earlier_children), StallMonitor(folder, limit)
    reported = interrupted = None
    while os.getppid() == trainer:
        # Standard input closes as the trainer exits, which ends this wait early.
        if select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            time.sleep(0.02)
        tree.members()  # A child is easiest to recognise while its parent lives.
        stall = monitor.poll()
        if stall is None:
            continue
        call = (stall.pid, stall.number)
        if reported != call:
            reported = call
            _report(f"{stall.reason} It is at:\n{stall.stack}")
        if stall.is_overdue and interrupted != call:
            interrupted = call
            _interrupt(stall, trainer, folder)
        elif stall.outlasts_interruption:
            _report(f"{stall.reason} It cannot be interrupted, so it is killed. --resume uses the last checkpoint.")
            tree.kill()
            if sys.stderr.isatty():
                _report(_SHOW_CURSOR)
    tree.kill()
    shutil.rmtree(folder, ignore_errors=True)


def _interrupt(stall: StalledCall, trainer: int, folder: Path) -> None:
    """Interrupts the trainer, or kills its subprocess. It then saves a checkpoint, as for any environment error."""
    with contextlib.suppress(OSError):
        (folder / VERDICT_FILE).write_text(json.dumps(stall))
    with contextlib.suppress(ProcessLookupError):
        os.kill(stall.pid, INTERRUPT_SIGNAL if stall.pid == trainer else signal.SIGKILL)


def _report(text: str) -> None:
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    watch(settings["trainer"], Path(settings["folder"]), settings["limit"], settings["earlier_children"])
