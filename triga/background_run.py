"""A logged run that never makes its script wait: a thread opens it, sends its points and ends it."""

import functools
import logging
import multiprocessing.util
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from triga.client import Client
from triga.core.errors import BadInput, Unreachable
from triga.point_queue import PointQueue

_SEND_INTERVAL_SECONDS = 1.0
_RETRY_SECONDS = 3.0
_REQUEST_SECONDS = 15.0
_REPEAT_SECONDS = 1.0  # A script that calls `learn` in a loop is back within this time, and its run stays open.
_EXIT_SECONDS = 10.0
_EXIT_SECONDS_IN_OUTAGE = 3.0
_MAX_UNSENT_POINTS = 200_000

logger = logging.getLogger("triga")


class Server(NamedTuple):
    url: str
    token: str
    project: str


class _Ending(NamedTuple):
    period: int
    status: str
    reason: str
    time: float


class BackgroundRun:
    """A run has one or more periods of training, each from `begin` to `end`.

    The script calls those two, adds to `points`, and reads `is_stopped`. Only the sender's thread makes requests.
    """

    def __init__(self, server: Server, description: dict[str, Any], prints_url: bool = False) -> None:
        self.id: int | None = None
        self.points = PointQueue()
        self.is_stopped = False  # Someone has stopped the current period on the dashboard.
        self._server, self._description, self._prints_url = server, description, prints_url
        self._idempotency_key = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._period = 0
        self._ending: _Ending | None = None
        self._progress: Callable[[], tuple[int, int]] | None = None
        self._training: Callable[[], dict[str, Any]] = dict
        self._sent_training: dict[str, Any] = {}
        self._attempted_ending: _Ending | None = None  # The server may have taken it, though no answer came.
        self._ended_period: int | None = None  # the period in which the run ended on the server
        self._has_thinned_out = False

    def begin(self, progress: Callable[[], tuple[int, int]], training: Callable[[], dict[str, Any]]) -> None:
        """The sender's thread calls `progress` for the step and the updates, and `training` for ScriptTraining."""
        with self._lock:
            self._period += 1
            self._ending, self.is_stopped = None, False
            self._progress, self._training = progress, training
        _sender_for(self._server.url, self._server.token, os.getpid()).add(self)

    def end(self, status: str, reason: str = "") -> None:
        training = self._training()
        with self._lock:
            self._progress, self._training = None, lambda: training  # so that the model can be freed
            self._ending = _Ending(self._period, status, reason, time.monotonic())

    @property
    def is_delivered(self) -> bool:
        return self._ended_period == self._period

    def limit_memory(self) -> None:
        if len(self.points) > _MAX_UNSENT_POINTS:
            self.points.thin_out()
            if not self._has_thinned_out:
                logger.warning("Over %d points wait for the dashboard, so some are dropped.", _MAX_UNSENT_POINTS)
            self._has_thinned_out = True

    def synchronise(self, client: Client, is_exiting: bool) -> None:
        """Brings the server up to date. After BadInput or Unreachable, it is safe to call this again."""
        call = functools.partial(client.call, timeout=_REQUEST_SECONDS)
        if self.id is None:
            self._open(call)
        if self._ended_period is not None:
            call("POST", f"logged-runs/{self.id}/reopen")
            self._ended_period = self._attempted_ending = None
        try:
            self._send(call, is_exiting)
        except BadInput:
            status = call("GET", f"runs/{self.id}")["status"]
            if self._attempted_ending and status == self._attempted_ending.status:
                self._ended_period = self._attempted_ending.period
            elif status == "stopped":
                with self._lock:
                    self._ended_period, self.is_stopped = self._period, True
            else:
                raise

    def _open(self, call: Callable[..., Any]) -> None:
        options = {"params": {"project": self._server.project}, "headers": {"Idempotency-Key": self._idempotency_key}}
        try:
            self.id = call("POST", "logged-runs", json=self._description, **options)["id"]
        except BadInput:
            self._idempotency_key = uuid.uuid4().hex  # A key that once met a server error is refused for good.
            raise
        if self._prints_url:
            print(f"This run is at {self._server.url.rstrip('/')}/runs/{self.id}/", file=sys.stderr)

    def _send(self, call: Callable[..., Any], is_exiting: bool) -> None:
        route = f"logged-runs/{self.id}"
        with self._lock:
            ending, progress, training = self._ending, self._progress, self._training()
        if training != self._sent_training:
            call("PUT", f"{route}/training", json=training)
            self._sent_training = training
        waiting = len(self.points)
        if progress and not waiting:  # The answer to this also says whether the run has been stopped.
            call("POST", f"{route}/points", json={"points": [self.points.point_without_values(*progress())]})
        while waiting > 0:
            body, count = self.points.next_request()
            call("POST", f"{route}/points", content=body, headers={"Content-Type": "application/json"})
            self.points.remove_oldest(count)
            waiting -= count
        if ending and ending is self._ending and (is_exiting or time.monotonic() - ending.time >= _REPEAT_SECONDS):
            self._attempted_ending = ending
            reason = ending.reason.encode(errors="replace").decode()
            call("POST", f"{route}/end", json={"status": ending.status, "reason": reason})
            self._ended_period = ending.period


class _Sender:
    """One thread for all of a process's runs on one server. It lives for as long as a run has something to send."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self._client: Client | None = None
        self._lock = threading.Lock()
        self._runs: list[BackgroundRun] = []
        self._thread: threading.Thread | None = None
        self._exiting = threading.Event()
        self._is_failing = self._has_reported = False
        # Unlike atexit, this also runs when a process of multiprocessing ends.
        multiprocessing.util.Finalize(None, self._finish_before_exit, exitpriority=0)

    def add(self, run: BackgroundRun) -> None:
        with self._lock:
            if run not in self._runs:
                self._runs.append(run)
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_sending, name="triga-dashboard", daemon=True)
                self._thread.start()

    def _keep_sending(self) -> None:
        while True:
            is_exiting = self._exiting.is_set()
            self._send_all(is_exiting)
            with self._lock:
                self._runs = [run for run in self._runs if not run.is_delivered]
                if is_exiting or not self._runs:
                    self._close_client()
                    self._thread = None
                    return
            self._exiting.wait(_RETRY_SECONDS if self._is_failing else _SEND_INTERVAL_SECONDS)

    def _send_all(self, is_exiting: bool) -> None:
        runs, has_failed = list(self._runs), False
        for run in runs:
            run.limit_memory()
        for run in runs:
            try:
                self._client = self._client or Client(self._url, self._token)
                run.synchronise(self._client, is_exiting)
            except Exception as error:  # Whatever answers at the address, this thread must go on trying.
                has_failed = True
                self._report(str(error) if isinstance(error, BadInput | Unreachable) else repr(error))
                if isinstance(error, Unreachable):
                    break
        self._is_failing = has_failed

    def _close_client(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _report(self, cause: str) -> None:
        if not self._has_reported:
            self._has_reported = True
            logger.warning(
                "The dashboard is not getting this run. Training goes on, and its points are sent if the server "
                "takes them before this program ends. %s",
                cause,
            )

    def _finish_before_exit(self) -> None:
        self._exiting.set()
        if thread := self._thread:
            thread.join(_EXIT_SECONDS_IN_OUTAGE if self._is_failing else _EXIT_SECONDS)
            if thread.is_alive() and not self._has_reported:
                logger.warning("The dashboard lacks the end of this run, because %s answers too slowly.", self._url)


@functools.cache
def _sender_for(url: str, token: str, process_id: int) -> _Sender:
    """A forked process has none of its parent's threads, so it gets a sender of its own."""
    return _Sender(url, token)
