"""The Celery tasks through which the server commands a worker. Each hands its work to a thread and returns at once."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kombu.entity import Queue

from triga.core import protocol
from triga.core.celery_app import create_celery_app
from triga.core.protocol import Acknowledgement, LinkBenchmarkRequest, ProbeRequest, ProfileRequest, RecordRequest
from triga.workers.daemon import side_jobs
from triga.workers.daemon.attempts.supervisor import AttemptSupervisor
from triga.workers.daemon.connection.server_client import ServerRefused, ServerUnreachable
from triga.workers.daemon.connection.spool import Spool
from triga.workers.daemon.context import WorkerContext
from triga.workers.daemon.runners.handle import STOP_SECONDS

_COMMAND_THREADS = 8
_MAX_CONCURRENT_PROBES = 2
log = logging.getLogger(__name__)


class _RunningAttempt(NamedTuple):
    supervisor: AttemptSupervisor
    thread: threading.Thread


class CeleryTasks:
    def __init__(self, context: WorkerContext, spool: Spool) -> None:
        self._context = context
        self._server = context.server
        self._spool = spool
        self._lock = threading.Lock()
        self._attempts: dict[int, _RunningAttempt] = {}
        self._probe_slots = threading.Semaphore(_MAX_CONCURRENT_PROBES)
        self._measuring_lock = threading.Lock()
        self._recording_lock = threading.Lock()
        self._pending_recordings: set[int] = set()
        self._is_closing = False

    def start_consumer(self, redis_url: str, host: str) -> threading.Thread:
        """Starts the thread that takes tasks from this host's queue."""
        app = create_celery_app(redis_url)
        queue = protocol.command_queue(host)
        app.conf.update(task_queues=[Queue(queue)], task_default_queue=queue)
        app.set_default()  # Celery's pool threads look their tasks up in the default app.
        handlers = {
            protocol.START: self._start,
            protocol.STOP: self._stop,
            protocol.ACKNOWLEDGE: self._acknowledge,
            protocol.PROBE: self._probe,
            protocol.LIST_ENVIRONMENTS: self._list_environments,
            protocol.BENCHMARK: self._benchmark,
            protocol.PROFILE: self._profile,
            protocol.BENCHMARK_LINK: self._benchmark_link,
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

    def running_attempts(self) -> list[AttemptSupervisor]:
        with self._lock:
            return [attempt.supervisor for attempt in self._attempts.values()]

    def stop_all(self, reason: str) -> None:
        """Accepts no more attempts, and waits for the running ones to save and upload their checkpoints."""
        with self._lock:
            self._is_closing = True
            attempts = list(self._attempts.values())
        if attempts:
            log.info("Saving a checkpoint of each run in progress (%s).", len(attempts))
        for attempt in attempts:
            attempt.supervisor.stop(reason)
        upload_seconds = 80 if self._context.limits.temporary else 10
        deadline = time.monotonic() + STOP_SECONDS + upload_seconds
        for attempt in attempts:
            attempt.thread.join(max(0.0, deadline - time.monotonic()))

    def _start(self, attempt_id: int) -> None:
        supervisor = AttemptSupervisor(attempt_id, self._context, self._spool)

        def run() -> None:
            try:
                supervisor.run()
            finally:
                with self._lock:
                    del self._attempts[attempt_id]

        with self._lock:
            if attempt_id not in self._attempts and not self._is_closing:
                thread = threading.Thread(target=run, daemon=True)
                self._attempts[attempt_id] = _RunningAttempt(supervisor, thread)
                thread.start()

    def _stop(self, attempt_id: int) -> None:
        if attempt := self._attempts.get(attempt_id):
            attempt.supervisor.stop()

    def _acknowledge(self, document: dict[str, Any]) -> None:
        acknowledgement = Acknowledgement.model_validate(document)
        for attempt_id in acknowledgement.closed:
            if attempt := self._attempts.get(attempt_id):
                attempt.supervisor.abandon()
        self._spool.acknowledge(acknowledgement)

    def _probe(self, probe_id: int, document: dict[str, Any]) -> None:
        request = ProbeRequest.model_validate(document)

        def probe() -> None:
            self._server.answer_probe(probe_id, side_jobs.probe(self._context, request, probe_id))

        _run_in_thread(probe, self._probe_slots)

    def _list_environments(self) -> None:
        def list_environments() -> None:
            if environments := side_jobs.probe(self._context, ProbeRequest(spec=None)).environments:
                self._server.report("environments", environments)

        _run_in_thread(list_environments, self._probe_slots)

    def _benchmark(self, device_key: str) -> None:
        def benchmark() -> None:
            self._server.report(f"devices/{device_key}/benchmark", side_jobs.benchmark(self._context, device_key))

        _run_in_thread(benchmark, self._measuring_lock)

    def _profile(self, profile_id: int, device_key: str, document: dict[str, Any]) -> None:
        request = ProfileRequest.model_validate(document)

        def profile() -> None:
            answer = side_jobs.profile(self._context, request, profile_id, device_key)
            self._server.report(f"profiles/{profile_id}", answer)

        _run_in_thread(profile, self._measuring_lock)

    def _benchmark_link(self, benchmark_id: int, document: dict[str, Any]) -> None:
        request = LinkBenchmarkRequest.model_validate(document)
        _run_in_thread(lambda: side_jobs.benchmark_link(self._context, request, benchmark_id), contextlib.nullcontext())

    def _record(self, recording_id: int, document: dict[str, Any]) -> None:
        request = RecordRequest.model_validate(document)

        def record() -> None:
            try:
                answer = side_jobs.record_video(self._context, request, recording_id)
                self._server.report(f"recordings/{recording_id}", answer)
            finally:
                self._pending_recordings.discard(recording_id)

        with self._lock:
            if recording_id not in self._pending_recordings and not self._is_closing:
                self._pending_recordings.add(recording_id)
                _run_in_thread(record, self._recording_lock)


def _run_in_thread(work: Callable[[], None], lock: contextlib.AbstractContextManager[Any]) -> None:
    """Slow work must not occupy Celery's threads, where it would delay a stop command."""

    def run() -> None:
        with lock, contextlib.suppress(ServerRefused, ServerUnreachable):  # The server no longer awaits the answer.
            work()

    threading.Thread(target=run, daemon=True).start()
