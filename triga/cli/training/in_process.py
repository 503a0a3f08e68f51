"""Trains in the command's own process, under a watchdog."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from triga.cli.training import watchdog
from triga.core.protocol import Ended, Event, Job
from triga.workers.daemon.runners import stalls
from triga.workers.envs import current_call
from triga.workers.training import jobs
from triga.workers.training.progress import StopRequest


def start_watchdog(limit: float | None) -> None:
    """Call this before a user's code is imported, since that may start processes. It lasts until this process exits."""
    folder = stalls.make_folder()
    # The watchdog spares these. A shell's process substitution is one, and must live to read the last of the output.
    earlier_children = [child.pid for child in psutil.Process().children(recursive=True)]
    settings = {"trainer": os.getpid(), "folder": str(folder), "limit": limit, "earlier_children": earlier_children}
    read_end, _write_end = os.pipe()  # The write end closes when this process exits, which the watchdog notices.
    # These signals reach the whole process group. The watchdog inherits the mask, and so outlasts them.
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        command = [sys.executable, "-P", "-m", watchdog.__name__, json.dumps(settings)]
        subprocess.Popen(command, stdin=read_end, stdout=subprocess.DEVNULL)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)
        os.close(read_end)
    os.environ[current_call.FOLDER_VARIABLE] = str(folder)
    current_call.allow_interruption()


def train(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """If the watchdog ended the run, the result names the stall as its cause."""
    ended = jobs.run_job(job, emit, stop)
    verdict = Path(os.environ[current_call.FOLDER_VARIABLE], watchdog.VERDICT_FILE)
    if not verdict.exists():
        return ended
    stall = stalls.StalledCall(*json.loads(verdict.read_text()))
    verdict.unlink()
    if ended.state != "failed":  # Only close() hung, or the environment caught the interruption and went on.
        return ended
    return ended.model_copy(update={"cause": "stalled", "reason": stall.reason, "traceback": stall.stack})
