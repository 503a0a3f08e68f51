"""A host's worker: it joins the pool, serves until it is told to leave, and then saves its runs."""

import contextlib
import hashlib
import logging
import shutil
import time
from collections.abc import Callable
from importlib import metadata, resources
from pathlib import Path
from threading import Event, Thread

import redis

from triga import __version__
from triga.core import protocol
from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo, HostCatalogue, ProbeRequest
from triga.workers.daemon import side_jobs
from triga.workers.daemon.celery_tasks import CeleryTasks
from triga.workers.daemon.connection import registration
from triga.workers.daemon.connection.event_publisher import EventPublisher
from triga.workers.daemon.connection.server_client import ServerClient, ServerUnreachable
from triga.workers.daemon.connection.spool import SPOOL_FILE, Spool
from triga.workers.daemon.context import WorkerContext
from triga.workers.daemon.resource_limits import ResourceLimits

_WATCH_SECONDS = 0.5
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, url: str, folder: Path, devices: list[DeviceInfo], limits: ResourceLimits) -> None:
        self._server = ServerClient(url)
        self._folder = folder
        self._limits = limits
        self._devices = limits.offered_devices(devices)
        self._context = WorkerContext(self._server, folder, self._devices, limits)

    def serve(self, join_token: str, connect_seconds: float, catch_signals: Callable[[], Event]) -> None:
        """Serves until its time is up or a signal arrives.

        It waits `connect_seconds` for a server that does not answer at first. Signals are caught only once there may
        be runs to save.
        """
        server, context = self._server, self._context
        with contextlib.closing(context.runners):
            catalogue = self._build_catalogue()
            credentials, answer = registration.register(server, self._folder, join_token, catalogue, connect_seconds)
            redis_url = registration.redis_url(server, credentials, answer, self._folder)
            _require_redis(redis_url, answer.redis_port)
            context.link_settings = registration.find_link_settings(credentials.host, server.url, answer, self._limits)
            shutil.rmtree(context.attempts_folder, ignore_errors=True)
            spool = Spool(self._folder / SPOOL_FILE)
            publisher = EventPublisher(redis_url, credentials.host, spool, self._devices)
            tasks = CeleryTasks(context, spool)
            shutdown = catch_signals()
            consumer = tasks.start_consumer(redis_url, credentials.host)
            publisher.thread.start()
            for device in self._devices:
                if device.kind == "gpu" and "torch" in device.problems:
                    log.warning("torch cannot use %s (%s). %s", device.key, device.name, device.problems["torch"])
            log.info("%s is in the pool at %s.", answer.name, server.url)
            self._watch(shutdown, tasks, consumer, publisher)
            publisher.announce_closing()
            tasks.stop_all(f"The worker on {answer.name} left the pool.")
            publisher.close()

    def _watch(self, shutdown: Event, tasks: CeleryTasks, consumer: Thread, publisher: EventPublisher) -> None:
        idle_since = time.monotonic()
        while not shutdown.wait(_WATCH_SECONDS):
            # Redis also refuses for a moment after it restarts, so only the server knows whether the host is revoked.
            if publisher.is_refused or self._server.was_rejected or not consumer.is_alive():
                registration.require_still_registered(self._server)
            if not (consumer.is_alive() and publisher.thread.is_alive()):
                raise RuntimeError("The worker lost one of its threads.")
            if publisher.is_connected:
                with contextlib.suppress(OSError):
                    (self._folder / protocol.LIVENESS_FILE).touch()
            for attempt in tasks.running_attempts():
                attempt.check_memory()
                idle_since = time.monotonic()
            if reason := self._limits.reason_to_leave(idle_since):
                log.info("Leaving the pool. %s", reason)
                return

    def _build_catalogue(self) -> HostCatalogue:
        answer = side_jobs.probe(self._context, ProbeRequest(spec=None))
        if not (answer.environments and answer.plugins):
            _, message = answer.problems[0]
            raise BadInput.at("--env-module", message)
        for problem in answer.plugins.problems:
            log.warning("A plug-in is left out. %s", problem)
        return HostCatalogue(
            version=__version__,
            code_digest=_compute_code_digest(),
            devices=self._devices,
            plugins=answer.plugins,
            environments=answer.environments,
            code_projects=list(self._limits.code_projects),
            temporary=self._limits.temporary,
        )


def _compute_code_digest() -> str:
    """When this digest changes, the server has the host's devices profiled again."""
    libraries = ("gymnasium", "numpy", "pyopencl", "torch")
    versions = [installed.version for name in libraries for installed in metadata.distributions(name=name)]
    digest = hashlib.sha256(repr(versions).encode())
    for package in ("triga.core", "triga.kernels", "triga.workers"):
        for path in sorted(Path(str(resources.files(package))).rglob("*")):
            if path.suffix in (".py", ".cl"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _require_redis(url: str, port: int) -> None:
    try:
        with redis.Redis.from_url(url, socket_connect_timeout=5) as client:
            client.ping()
    except redis.RedisError as error:
        message = f"The server answers, but its Redis does not ({error}). Is port {port} open to this host?"
        raise ServerUnreachable(message) from None
