"""`triga up`: starts Redis, the web server, the controller and a worker, and restarts any that dies."""

import contextlib
import errno
import os
import signal
import socket
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from triga.cli import terminal
from triga.cli.server import redis_server, services
from triga.cli.server.supervisor import SupervisedProcess
from triga.cli.terminal import console, stderr
from triga.core.errors import BadInput
from triga.core.protocol import Credentials
from triga.webapp.common.installation import REDIS_PORT_OFFSET, Installation

_WORKER_STOP_SECONDS = 50.0  # The worker saves and uploads a checkpoint of each run.
_REDIS_PORTS_TO_TRY = 100


def run(data_dir: Path | None, listen: str, port: int, redis_port: int | None, worker_flags: list[str]) -> int:
    installation = replace(services.installation_in(data_dir), listen=listen, port=port)
    _require_free_port(listen, port, "--port")
    if redis_port:
        _require_free_port(installation.redis_address, redis_port, "--redis-port")
    else:
        redis_port = _default_redis_port(installation.redis_address, port)
    installation = replace(installation, redis_port=redis_port)
    try:
        lock = FileLock(installation.folder() / "up.lock").acquire(timeout=0)
    except Timeout:
        message = f"Triga is already running on {installation.data_dir}; stop it or give another --data-dir."
        raise BadInput.at("", message) from None
    except OSError as error:
        raise BadInput.at("--data-dir", f"Cannot write in {installation.data_dir}: {error.strerror}.") from None

    terminal.configure_logging("triga")
    installation.export()
    os.environ["TRIGA_SUPERVISED"] = "1"
    redis_command = redis_server.command(installation)
    shutdown = terminal.shutdown_on_signal()
    began = datetime.now(UTC)
    children: list[SupervisedProcess] = []  # They are listed in the order in which they stop.
    with lock:
        try:
            children.append(SupervisedProcess("redis", redis_command))
            children.insert(0, _start_service("worker", *worker_flags, seconds_to_stop=_WORKER_STOP_SECONDS))
            with services.django_for(installation):
                services.upgrade(installation)
            children.insert(1, _start_service("web"))
            children.insert(1, _start_service("controller"))
            while not _has_worker_heartbeat(installation, began):
                for child in children:
                    if child.process.poll() is not None:
                        return _report_failed_start(child, installation)
                if shutdown.wait(0.05):
                    return 0
            _announce(installation)
            while not shutdown.wait(0.2):
                for child in children:
                    child.restart_if_dead()
            return 0
        finally:
            _stop(children)


def _start_service(name: str, *flags: str, seconds_to_stop: float = 5.0) -> SupervisedProcess:
    return SupervisedProcess(name, [sys.executable, "-P", "-m", "triga", "serve", name, *flags], seconds_to_stop)


def _require_free_port(address: str, port: int, flag: str) -> None:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use; stop the program that has it, or choose another with {flag}."
            raise BadInput.at("", message) from None
        if error.errno == errno.EACCES:
            raise BadInput.at("", f"Port {port} needs root; choose one above 1023 with {flag}.") from None
        message = f"{address} is not an address of this machine; try 0.0.0.0, with no port."
        raise BadInput.at("--listen", message) from None


def _default_redis_port(address: str, web_port: int) -> int:
    """Picks the same port at every start, because workers that outlive the server keep looking for Redis there."""
    first = web_port + REDIS_PORT_OFFSET
    if first >= 2**16:
        first = web_port - REDIS_PORT_OFFSET
    for port in range(first, first - _REDIS_PORTS_TO_TRY, -1):
        with contextlib.suppress(BadInput):
            _require_free_port(address, port, "--redis-port")
            return port
    raise BadInput.at("", f"Port {first} and those below it are in use; choose one for Redis with --redis-port.")


def _has_worker_heartbeat(installation: Installation, since: datetime) -> bool:
    """The worker of a server that was killed may still be handing over its checkpoints. That one does not count."""
    from triga.webapp.pool.models import Host

    path = installation.folder("worker") / "credentials.json"
    if not path.exists():
        return False
    key = Credentials.model_validate_json(path.read_bytes()).host
    return Host.objects.filter(key=key, last_seen__gt=since, closing=False).exists()


def _report_failed_start(child: SupervisedProcess, installation: Installation) -> int:
    if child.process.returncode == 2:  # The input was bad, and the child has said why.
        return 2
    where = f"in {installation.folder('redis') / 'redis.log'}" if child.name == "redis" else "above"
    stderr.print(f"The {child.name} process ended with status {child.process.returncode}; its reason is {where}.")
    return 1


def _announce(installation: Installation) -> None:
    console.print(f"Triga is up, with its data in {installation.data_dir}. Ctrl-C stops it.")
    if installation.database_url:
        console.print("Its database is the PostgreSQL that DATABASE_URL names.")
    elif installation.is_on_network_file_system():
        console.print("That folder is on a network file system, where SQLite is slower. A local --data-dir is better.")
    if not (installation.on_loopback_only or installation.public_url):
        ports = f"ports {installation.port} and {installation.redis_port}"
        warning = f"Other machines can reach {ports}, without encryption: use a network that you trust."
        console.print(warning, style="yellow")
    if link := services.welcome_link(installation):
        console.print(f"Make the admin account with this one-time link:\n\n    {link}\n", style="bold")
    else:
        console.print(f"\n    {installation.browser_url}/\n", style="bold")


def _stop(children: list[SupervisedProcess]) -> None:
    """The worker stops first, while the others can still take its checkpoints. A second Ctrl-C does not wait."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for child in children:
            child.stop()
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for child in children:
            child.kill()
