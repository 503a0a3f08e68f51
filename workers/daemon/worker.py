"""A host's worker: it joins the pool, takes commands from Celery, and supervises runners."""

import contextlib
import hashlib
import logging
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import redis
from kombu.entity import Queue

from triga import __version__
from triga.core import protocol
from triga.core.celery_app import create_celery_app
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import (
    Acknowledgement,
    DeviceInfo,
    HostCatalogue,
    LinkBenchmarkRequest,
    ProbeRequest,
    ProfileRequest,
    RecordAnswer,
    RecordRequest,
)
from triga.workers.daemon.attempts.supervisor import STOP_SECONDS, AttemptSupervisor
from triga.workers.daemon.connection import link_addresses, registration
from triga.workers.daemon.connection.event_publisher import EventPublisher
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused, ServerUnreachable
from triga.workers.daemon.connection.spool import Spool
from triga.workers.daemon.context import WorkerContext
from triga.workers.daemon.resource_limits import ResourceLimits

_COMMAND_THREADS = 8
_PROBES_AT_ONCE = 2
_WATCH_SECONDS = 0.5
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, url: str, folder: Path, devices: list[DeviceInfo], lending: ResourceLimits) -> None:
        self._server = ServerClient(url)
        self._folder = folder
        self._lending = lending
        self._devices = lending.offered_devices(devices)
        self._premises = WorkerContext(self._server, folder, self._devices, lending)
        self._lock = threading.Lock()
        self._attempts: dict[int, tuple[AttemptSupervisor, threading.Thread]] = {}
        self._probing = threading.Semaphore(_PROBES_AT_ONCE)
        self._benchmarking = threading.Lock()
        self._recording = threading.Lock()
        self._videos_asked: set[int] = set()
        self._closing = False

    def serve(self, join_token: str, patience: float, await_signal: Callable[[], threading.Event]) -> None:
        """Until its term ends or a signal comes, which is caught only once there may be runs to save.

        `patience` is how long to wait for a server that does not answer at first.
        """
        with contextlib.closing(self._premises.runners):
            credentials, welcome = registration.register(
                self._server, self._folder, join_token, self._catalogue(), patience
            )
            redis_url = registration.redis_url(self._server, credentials, welcome, self._folder)
            _require_redis(redis_url, welcome.redis_port)
            self._premises.wiring = link_addresses.wiring_of(credentials.host, self._server.url, welcome, self._lending)
            shutil.rmtree(self._folder / "attempts", ignore_errors=True)
            self._spool = Spool(self._folder / "spool.sqlite3")
            uplink = EventPublisher(redis_url, credentials.host, self._spool, self._devices)
            shutdown = await_signal()
            consumer = self._consume(redis_url, credentials.host)
            uplink.thread.start()
            for device in self._devices:
                if device.kind == "gpu" and "torch" in device.problems:
                    log.warning("torch cannot use %s (%s). %s", device.key, device.name, device.problems["torch"])
            log.info("%s is in the pool at %s.", welcome.name, self._server.url)
            self._watch(shutdown, consumer, uplink)
            uplink.announce_closing()
            self._stop_all(f"The worker on {welcome.name} left the pool.")
            uplink.close()

    def _watch(self, shutdown: threading.Event, consumer: threading.Thread, uplink: EventPublisher) -> None:
        idle_since = time.monotonic()
        while not shutdown.wait(_WATCH_SECONDS):
            # Redis also refuses for a moment after it restarts, so only the server can say.
            if uplink.is_refused or self._server.was_turned_away or not consumer.is_alive():
                registration.require_standing(self._server)
            if not (consumer.is_alive() and uplink.thread.is_alive()):
                raise RuntimeError("The worker lost one of its threads.")
            if uplink.is_connected:
                with contextlib.suppress(OSError):
                    (self._folder / protocol.LIVENESS_FILE).touch()
            for attempt, _ in list(self._attempts.values()):
                attempt.check_memory()
                idle_since = time.monotonic()
            if reason := self._lending.reason_to_leave(idle_since):
                log.info("Leaving the pool. %s", reason)
                return

    def _catalogue(self) -> HostCatalogue:
        answer = self._premises.probe(ProbeRequest(spec=None))
        if not (answer.environments and answer.plugins):
            raise BadInput.at("--env-module", answer.problems[0][1])
        for problem in answer.plugins.problems:
            log.warning("A plug-in is left out. %s", problem)
        return HostCatalogue(
            version=__version__,
            code_digest=_code_digest(),
            devices=self._devices,
            plugins=answer.plugins,
            environments=answer.environments,
            code_projects=list(self._lending.code_projects),
            temporary=self._lending.temporary,
        )

    def _consume(self, redis_url: str, host: str) -> threading.Thread:
        app = create_celery_app(redis_url)
        queue = protocol.command_queue(host)
        app.conf.update(task_queues=[Queue(queue)], task_default_queue=queue)
        app.set_default()  # the pool's threads look their tasks up there
        handlers = {
            protocol.START: self._start,
            protocol.STOP: self._stop,
            protocol.ACKNOWLEDGE: self._settle,
            protocol.PROBE: self._probe,
            protocol.LIST_ENVIRONMENTS: self._list_environments,
            protocol.BENCHMARK: self._benchmark,
            protocol.PROFILE: self._profile,
            protocol.BENCHMARK_LINK: self._gauge,
            protocol.RECORD: self._record,
        }
        for name, handler in handlers.items():
            app.task(name=name, shared=False)(handler)
        ready = threading.Event()
        controller = app.WorkController(
            pool_cls="threads",
            concurrency=_COMMAND_THREADS,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            ready_callback=lambda _: ready.set(),
        )
        thread = threading.Thread(target=controller.start, daemon=True)
        thread.start()
        ready.wait(10)
        return thread

    def _start(self, number: int) -> None:
        attempt = AttemptSupervisor(number, self._premises, self._spool)

        def run() -> None:
            try:
                attempt.run()
            finally:
                with self._lock:
                    del self._attempts[number]

        with self._lock:
            if number not in self._attempts and not self._closing:
                self._attempts[number] = (attempt, thread := threading.Thread(target=run, daemon=True))
                thread.start()

    def _stop(self, number: int) -> None:
        if held := self._attempts.get(number):
            held[0].stop()

    def _settle(self, document: dict[str, Any]) -> None:
        receipt = Acknowledgement.model_validate(document)
        for number in receipt.closed:
            if held := self._attempts.get(number):
                held[0].abandon()
        self._spool.acknowledge(receipt)

    def _probe(self, number: int, document: dict[str, Any]) -> None:
        request = ProbeRequest.model_validate(document)
        _aside(self._probing, lambda: self._server.answer_probe(number, self._premises.probe(request, number)))

    def _list_environments(self) -> None:
        def report() -> None:
            if environments := self._premises.probe(ProbeRequest(spec=None)).environments:
                self._server.report("environments", environments)

        _aside(self._probing, report)

    def _benchmark(self, key: str) -> None:
        _aside(
            self._benchmarking, lambda: self._server.report(f"devices/{key}/benchmark", self._premises.benchmark(key))
        )

    def _profile(self, number: int, key: str, document: dict[str, Any]) -> None:
        request, route = ProfileRequest.model_validate(document), f"profiles/{number}"
        _aside(self._benchmarking, lambda: self._server.report(route, self._premises.profile(number, key, request)))

    def _gauge(self, number: int, document: dict[str, Any]) -> None:
        request, answer = (
            LinkBenchmarkRequest.model_validate(document),
            partial(self._server.report, f"routes/{number}"),
        )
        _aside(contextlib.nullcontext(), lambda: self._premises.gauge(request, answer))

    def _record(self, number: int, document: dict[str, Any]) -> None:
        request = RecordRequest.model_validate(document)

        def record() -> None:
            try:
                self._server.report(f"recordings/{number}", self._recorded(number, request))
            finally:
                self._videos_asked.discard(number)

        with self._lock:
            if number not in self._videos_asked and not self._closing:
                self._videos_asked.add(number)
                _aside(self._recording, record)

    def _recorded(self, number: int, request: RecordRequest) -> RecordAnswer:
        """The server sends this host no other video until it has this one's outcome, so a fault must give one too."""
        if not request.spec.evaluation.videos:
            return RecordAnswer(problem="Videos are off: evaluation.videos is 0.")
        try:
            return self._premises.record(number, request)
        except ServerUnreachable:
            raise  # The server asks again once it is back.
        except ServerRefused as refusal:
            return RecordAnswer(problem=f"The server refused its worker. {refusal}")
        except Exception as error:
            log.exception("Recording %s broke.", number)
            return RecordAnswer(problem=f"Its worker raised {describe_exception(error)}")

    def _stop_all(self, reason: str) -> None:
        with self._lock:
            self._closing = True
            held = list(self._attempts.values())
        if held:
            log.info("Saving a checkpoint of each run in progress (%s).", len(held))
        for attempt, _ in held:
            attempt.stop(reason)
        deadline = time.monotonic() + STOP_SECONDS + (80 if self._lending.temporary else 10)
        for _, thread in held:
            thread.join(max(0.0, deadline - time.monotonic()))


def _code_digest() -> str:
    """When it changes, what was measured here is measured again."""
    libraries = ("gymnasium", "numpy", "pyopencl", "torch")
    digest = hashlib.sha256(
        repr([each.version for name in libraries for each in metadata.distributions(name=name)]).encode()
    )
    for package in ("triga.kernels", "triga.workers"):
        for path in sorted(Path(str(resources.files(package))).rglob("*.[pc][yl]")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _aside(turn: contextlib.AbstractContextManager[Any], errand: Callable[[], None]) -> None:
    """In a thread of its own, so that it holds up no Stop."""

    def run() -> None:
        with turn, contextlib.suppress(ServerRefused, ServerUnreachable):  # nobody is waiting any longer
            errand()

    threading.Thread(target=run, daemon=True).start()


def _require_redis(url: str, port: int) -> None:
    try:
        with redis.Redis.from_url(url, socket_connect_timeout=5) as client:
            client.ping()
    except redis.RedisError as error:
        raise ServerUnreachable(
            f"The server answers, but its Redis does not ({error}). Is port {port} open to this host?"
        ) from None
