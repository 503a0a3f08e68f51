"""The controller: store, then broadcast, then decide."""

import asyncio
import contextlib
import logging
import os
import secrets
import threading
import time
from functools import partial
from typing import Any

import redis
from channels.layers import get_channel_layer
from django.db import close_old_connections

from triga.core import protocol
from triga.core.protocol import EventReport, Heartbeat, StreamMessage
from triga.webapp.common import broker, isolation
from triga.webapp.controller import garbage_collection, ingest, isolated_ingest, leases
from triga.webapp.controller.isolated_dispatch import Dispatcher
from triga.webapp.experiments.files import recordings
from triga.webapp.experiments.states import ON_DEVICE_STATES
from triga.webapp.metrics import live, storage
from triga.webapp.notifications import webhook_delivery
from triga.webapp.pool.models import Host
from triga.webapp.studies.reconciler import StudyReconciler

_BLOCK_MILLISECONDS = 500
_MESSAGES_PER_READ = 50  # from each host
_DECIDE_SECONDS = 0.5
_PACKING_SECONDS = 0.1
_UPKEEP_SECONDS = 60.0
_LONGEST_REST_SECONDS = 0.25
_LONGEST_PASS_SECONDS = 5.0
_STANDBY_SECONDS = 0.25
LEADER_LOCK = "leading-controller"
_GRANTED = "users-granted"  # vanishes with the users when Redis restarts
log = logging.getLogger(__name__)


class Controller:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()  # one for good, so that the channel layer keeps its connection
        self._listening_since = self._last_pass = self._tidied = time.time()
        self._decided = 0.0
        self._conductor = StudyReconciler()
        self._dispatcher = Dispatcher()
        self._lead = broker.client().lock(LEADER_LOCK, _LONGEST_PASS_SECONDS, thread_local=False)

    def run(self, shutdown: threading.Event) -> None:
        failing = False
        while True:
            last = shutdown.is_set()  # one more pass takes in what workers said as they left
            try:
                began = time.process_time()
                if self._leads():
                    self.run_pass(block=not last)
                else:
                    self._listening_since = time.time()
                    shutdown.wait(_STANDBY_SECONDS)
                failing = False
                # A rest lets others write to the database, and makes the next batch larger and so cheaper.
                shutdown.wait(min(_LONGEST_REST_SECONDS, 2 * (time.process_time() - began)))
            except Exception as error:
                if not failing and isinstance(error, isolation.OUTAGES):
                    log.warning("Waiting for Redis or the database: %s", error)
                elif not failing:
                    log.exception("A pass of the controller failed.")
                failing = True
                self._listening_since = time.time()
                close_old_connections()
                shutdown.wait(0.5)
            if last:
                with contextlib.suppress(redis.RedisError):
                    self._lead.release()
                return

    def _leads(self) -> bool:
        """Others stand by. Two at once, as when one wakes from a long pause, do no harm but repeat the work."""
        with contextlib.suppress(redis.exceptions.LockError):
            return bool(self._lead.reacquire())
        return bool(self._lead.acquire(blocking=False, token=f"{os.getpid()} {secrets.token_hex(8)}"))

    def run_pass(self, block: bool = False) -> None:
        client = broker.client()
        members = Host.objects.filter(revoked=False).only("key", "name", "temporary", "redis_password_digest")
        hosts = {protocol.event_stream(host.key).encode(): host for host in members.order_by()}
        if not client.exists(_GRANTED):
            for host in hosts.values():
                broker.grant(host.key, host.redis_password_digest)
            client.set(_GRANTED, 1)
            self._listening_since = time.time()

        # Entries are deleted once stored, so every read starts at the beginning.
        streams: Any = dict.fromkeys([broker.WAKE_STREAM, *hosts], 0)
        found: Any = client.xread(streams, _MESSAGES_PER_READ, _BLOCK_MILLISECONDS if block else None)
        # A host is known by its stream, never by what it says.
        news = isolated_ingest.store(
            {hosts[stream]: _read(hosts[stream], entries) for stream, entries in found if stream in hosts}
        )
        with client.pipeline(transaction=False) as deletions:
            for stream, entries in found:
                deletions.xdel(stream, *(entry for entry, _ in entries))
            deletions.set(broker.LAST_CONTROLLER_PASS, time.time())
            deletions.execute()
        for run in live.watched_runs(list(news)):
            isolation.run(f"broadcasting run {run}", partial(self._broadcast, news[run]))
        was_woken = any(stream not in hosts for stream, _ in found)
        self._decide(at_once=was_woken or any(each.run.state not in ON_DEVICE_STATES for each in news.values()))

    def _decide(self, at_once: bool) -> None:
        # A pause of ours, such as a laptop's sleep, says nothing about the workers: every lease gets a grace period.
        now = time.time()
        if abs(now - self._last_pass) > _LONGEST_PASS_SECONDS:
            self._listening_since = now
        self._last_pass = now
        if not at_once and abs(now - self._decided) < _DECIDE_SECONDS:
            return
        self._decided = now
        if now - self._listening_since > protocol.LEASE_SECONDS:
            isolation.run("expiring leases", leases.expire)
            if abs(now - self._tidied) > _UPKEEP_SECONDS:
                self._tidied = now
                garbage_collection.collect_garbage()
        self._conductor.reconcile(has_changes=at_once)
        isolation.run("dispatching the queue", self._dispatcher.dispatch)
        isolation.run("dispatching videos", recordings.dispatch)
        isolation.run("sending webhooks", webhook_delivery.send_due)
        isolation.run("packing curves", partial(storage.pack_full_runs, _PACKING_SECONDS))

    def _broadcast(self, news: ingest.News) -> None:
        message = {
            **live.build_update(news.run, storage.rows_to_series(news.rows), news.lines),
            "rewound": news.rewound,
        }
        sending = get_channel_layer().group_send(live.group_name(news.run.pk), {"type": "news", "news": message})
        try:
            self._loop.run_until_complete(sending)
        except redis.RedisError as error:  # the pages notice the gap, and read the database
            log.debug("A broadcast was lost: %s", error)


def _read(host: Host, entries: Any) -> list[EventReport | Heartbeat]:
    messages = []
    for _, fields in entries:
        try:
            messages.append(StreamMessage.validate_json(fields.get(b"message", b"")))
        except ValueError as error:
            log.error("%s sent a message that cannot be read: %.300s", host, error)
    return messages
