"""The controller's loop. Each pass stores the workers' messages, broadcasts them, and then makes its decisions."""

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
from triga.webapp.controller.isolated_dispatch import IsolatedDispatcher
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
_GARBAGE_COLLECTION_SECONDS = 60.0
_MAX_REST_SECONDS = 0.25
_MAX_PASS_SECONDS = 5.0
_STANDBY_SECONDS = 0.25
LEADER_LOCK = "leading-controller"
_USERS_GRANTED_KEY = "users-granted"  # It vanishes with the hosts' users when Redis restarts.
log = logging.getLogger(__name__)


class Controller:
    def __init__(self) -> None:
        self._event_loop = asyncio.new_event_loop()  # It is kept, so that the channel layer keeps its connection.
        self._listening_since = self._last_pass = self._last_collection = time.time()
        self._last_decision = 0.0
        self._reconciler = StudyReconciler()
        self._dispatcher = IsolatedDispatcher()
        self._leader_lock = broker.client().lock(LEADER_LOCK, _MAX_PASS_SECONDS, thread_local=False)

    def run(self, shutdown: threading.Event) -> None:
        is_failing = False
        while True:
            is_last_pass = shutdown.is_set()  # It stores what workers sent as they left.
            try:
                cpu_start = time.process_time()
                if self._is_leader():
                    self.run_pass(block=not is_last_pass)
                else:
                    self._listening_since = time.time()
                    shutdown.wait(_STANDBY_SECONDS)
                is_failing = False
                # A rest lets others write to the database, and makes the next batch larger and so cheaper.
                shutdown.wait(min(_MAX_REST_SECONDS, 2 * (time.process_time() - cpu_start)))
            except Exception as error:
                if not is_failing and isinstance(error, isolation.OUTAGES):
                    log.warning("Waiting for Redis or the database: %s", error)
                elif not is_failing:
                    log.exception("A pass of the controller failed.")
                is_failing = True
                self._listening_since = time.time()
                close_old_connections()
                shutdown.wait(0.5)
            if is_last_pass:
                with contextlib.suppress(redis.RedisError):
                    self._leader_lock.release()
                return

    def _is_leader(self) -> bool:
        """Other controllers stand by. Two leaders, as when one wakes from a long pause, only repeat the work."""
        with contextlib.suppress(redis.exceptions.LockError):
            return bool(self._leader_lock.reacquire())
        return bool(self._leader_lock.acquire(blocking=False, token=f"{os.getpid()} {secrets.token_hex(8)}"))

    def run_pass(self, block: bool = False) -> None:
        client = broker.client()
        members = Host.objects.filter(revoked=False).only("key", "name", "temporary", "redis_password_digest")
        hosts = {protocol.event_stream(host.key).encode(): host for host in members.order_by()}
        if not client.exists(_USERS_GRANTED_KEY):
            for host in hosts.values():
                broker.grant(host.key, host.redis_password_digest)
            client.set(_USERS_GRANTED_KEY, 1)
            self._listening_since = time.time()

        # Entries are deleted once stored, so every read starts at the beginning.
        streams: Any = dict.fromkeys([broker.WAKE_STREAM, *hosts], 0)
        batches: Any = client.xread(streams, _MESSAGES_PER_READ, _BLOCK_MILLISECONDS if block else None)
        # A message's sender is identified by its stream, never by its content.
        updates = isolated_ingest.store_messages(
            {hosts[stream]: _parse_messages(hosts[stream], entries) for stream, entries in batches if stream in hosts}
        )
        with client.pipeline(transaction=False) as deletions:
            for stream, entries in batches:
                deletions.xdel(stream, *(entry for entry, _ in entries))
            deletions.set(broker.LAST_CONTROLLER_PASS, time.time())
            deletions.execute()
        for run in live.watched_runs(list(updates)):
            isolation.run(f"broadcasting run {run}", partial(self._broadcast, updates[run]))
        was_woken = any(stream not in hosts for stream, _ in batches)
        self._decide(at_once=was_woken or any(update.run.state not in ON_DEVICE_STATES for update in updates.values()))

    def _decide(self, at_once: bool) -> None:
        """Runs the periodic jobs, such as dispatch. Unless `at_once` is set, it does so only twice a second."""
        # After the controller has paused, as in a laptop's sleep, every lease gets a grace period.
        now = time.time()
        if abs(now - self._last_pass) > _MAX_PASS_SECONDS:
            self._listening_since = now
        self._last_pass = now
        if not at_once and abs(now - self._last_decision) < _DECIDE_SECONDS:
            return
        self._last_decision = now
        if now - self._listening_since > protocol.LEASE_SECONDS:
            isolation.run("expiring leases", leases.expire)
            if abs(now - self._last_collection) > _GARBAGE_COLLECTION_SECONDS:
                self._last_collection = now
                garbage_collection.collect_garbage()
        self._reconciler.reconcile(has_changes=at_once)
        isolation.run("dispatching the queue", self._dispatcher.dispatch)
        isolation.run("dispatching videos", recordings.dispatch)
        isolation.run("sending webhooks", webhook_delivery.send_due)
        isolation.run("packing curves", partial(storage.pack_full_runs, _PACKING_SECONDS))

    def _broadcast(self, update: ingest.RunUpdate) -> None:
        series = storage.rows_to_series(update.rows)
        message = {**live.build_update(update.run, series, update.lines), "rewound": update.rewound}
        sending = get_channel_layer().group_send(live.group_name(update.run.pk), {"type": "update", "update": message})
        try:
            self._event_loop.run_until_complete(sending)
        except redis.RedisError as error:  # The pages notice the gap, and read the database.
            log.debug("A broadcast was lost: %s", error)


def _parse_messages(host: Host, entries: Any) -> list[EventReport | Heartbeat]:
    messages = []
    for _, fields in entries:
        try:
            messages.append(StreamMessage.validate_json(fields.get(b"message", b"")))
        except ValueError as error:
            log.error("%s sent a message that cannot be read: %.300s", host, error)
    return messages
