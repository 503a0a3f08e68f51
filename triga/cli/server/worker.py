"""`triga worker`: adds this host to a pool."""

import contextlib
import dataclasses
import logging
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from triga.cli import terminal
from triga.cli.local import fpga
from triga.client import validate_url
from triga.core.errors import BadInput
from triga.webapp.common.installation import Installation
from triga.workers.daemon.connection.server_client import ServerUnreachable
from triga.workers.daemon.devices import discovery
from triga.workers.daemon.resource_limits import ResourceLimits
from triga.workers.daemon.worker import Worker

_LOCAL_TIMEOUT_SECONDS = 120.0
log = logging.getLogger(__name__)


def join_local(limits: ResourceLimits, with_emulator: bool) -> None:
    """Runs the worker on the server's own host. It stays as long as the server does, even in a batch job."""
    installation = Installation.from_environment()
    limits = dataclasses.replace(limits, temporary=False, leave_at=None)
    folder = installation.folder("worker")
    join(installation.url, installation.local_join_token, folder, limits, _LOCAL_TIMEOUT_SECONDS, with_emulator)


def join(
    url: str, token: str, folder: Path | None, limits: ResourceLimits, timeout: float = 5.0, with_emulator: bool = False
) -> None:
    status = 0
    try:
        with contextlib.ExitStack() as stack:
            if limits.temporary and not folder:  # Several batch jobs may share a node.
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="triga-worker-")))
            if with_emulator:
                fpga.offer_emulator()
            _serve(url, token, folder, limits, timeout)
    except BadInput as error:
        print(error, file=sys.stderr)
        status = 2
    sys.stdout.flush()
    os._exit(status)  # Celery's threads cannot be stopped while they wait for Redis.


def _serve(url: str, token: str, folder: Path | None, limits: ResourceLimits, timeout: float) -> None:
    url = validate_url(url, "--join")
    if not (token.isascii() and token.isprintable()):
        raise BadInput.at("--token", "That is not a token. Copy the line that the Devices page shows.")
    # Hosts in a lab often share one home folder.
    name = re.sub(r"[^\w.-]+", "_", f"{socket.gethostname()}-{url.partition('://')[2]}")
    folder = (folder or platformdirs.user_data_path("triga") / "workers" / name).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A worker whose server was killed keeps the lock until it has handed its checkpoints to the next server.
        lock = FileLock(folder / ".lock").acquire(timeout=timeout)
    except Timeout:
        raise BadInput.at("", f"A worker for {url} is already running here, from {folder}.") from None
    except OSError as error:
        raise BadInput.at("--data-dir", f"Cannot write in {folder}: {error.strerror}.") from None

    terminal.configure_logging("worker")
    with lock:
        devices = discovery.find_devices()
        if problem := devices[0].problems.get("opencl"):
            log.warning("Runs will train on torch, which is much slower. %s", problem)
        try:
            Worker(url, folder, devices, limits).serve(token.strip(), timeout, terminal.shutdown_on_signal)
        except ServerUnreachable as error:
            raise BadInput.at("--join", str(error)) from None
