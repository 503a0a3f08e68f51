"""The controller: store, then broadcast, then decide."""

import asyncio
import logging
import threading
import time
from typing import Any

import redis
from channels.layers import get_channel_layer
from django.db import InterfaceError, OperationalError, close_old_connections, transaction

from triga.webapp import broker
from triga.webapp.controller import dispatch, ingest, leases
from triga.webapp.metrics import live
from triga.webapp.pool.models import Host
from triga.workers import protocol
from triga.workers.protocol import Heartbeat, Report, StreamMessage

_BLOCK_MILLISECONDS = 500
_MESSAGES_PER_READ = 100
_DECIDE_SECONDS = 0.5
_LONGEST_PASS_SECONDS = 5.0
_GRANTED = "users-granted"  # vanishes with the users when Redis restarts
_OUTAGES = (redis.RedisError, OperationalError, InterfaceError)
log = logging.getLogger(__name__)


class Controller:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()  # one for good, so that the channel layer keeps its connection
        self._listening_since = self._last_pass = time.time()
        self._decided = 0.0

    def run(self, shutdown: threading.Event) -> None:
        failing = False
        while True:
            last = shutdown.is_set()  # one more pass takes in what workers said as they left
            try:
                self.pass_once(block=not last)
                failing = False
            except _OUTAGES as error:
                if not failing:
                    log.warning("Waiting for Redis or the database: %s", error)
                failing = True
                self._listening_since = time.time()
                close_old_connections()
                shutdown.wait(0.5)
            if last:
                return

    def pass_once(self, block: bool = False) -> None:
        client = broker.client()
        hosts = {protocol.event_stream(host.key): host for host in Host.objects.defer("algorithms", "environments")}
        if not client.exists(_GRANTED):
            for host in hosts.values():
                broker.grant(host.key, host.redis_password_digest)
            client.set(_GRANTED, 1)
            self._listening_since = time.time()

        # Entries are deleted once stored, so every read starts at the beginning.
        streams: Any = dict.fromkeys([broker.WAKE_STREAM, *hosts], 0)
        found: Any = client.xread(streams, _MESSAGES_PER_READ, _BLOCK_MILLISECONDS if block else None)
        changed = False
        for stream, entries in found:
            sender = hosts.get(stream.decode())
            changed |= self._receive(sender, [fields.get(b"message", b"") for _, fields in entries]) if sender else True
            client.xdel(stream, *(entry for entry, _ in entries))

        # A pause of ours, such as a laptop's sleep, says nothing about the workers: every lease gets a grace period.
        now = time.time()
        if now - self._last_pass > _LONGEST_PASS_SECONDS:
            self._listening_since = now
        self._last_pass = now
        if changed or abs(now - self._decided) >= _DECIDE_SECONDS:
            self._decided = now
            if now - self._listening_since > protocol.LEASE_SECONDS:
                leases.expire()
            dispatch.dispatch()

    def _receive(self, host: Host, texts: list[bytes]) -> bool:
        """Whether a run ended, which frees a slot. A host is known by its stream, never by what it says."""
        messages = []
        for text in texts:
            try:
                messages.append(StreamMessage.validate_json(text))
            except ValueError as error:
                log.error("%s sent a message that cannot be read: %.300s", host, error)
        envelopes = [envelope for message in messages if isinstance(message, Report) for envelope in message.envelopes]
        heartbeats = [message for message in messages if isinstance(message, Heartbeat)]
        try:
            with transaction.atomic():
                news = ingest.store(host, envelopes) if envelopes else {}
                if heartbeats:
                    leases.hear(host, heartbeats[-1])
        except _OUTAGES:
            raise
        except Exception:  # one host's nonsense must not stall the others
            log.exception("What %s sent could not be stored.", host)
            return False
        for run, message in news.items():
            self._broadcast(run, message)
        return any(envelope.event.kind == "ended" for envelope in envelopes)

    def _broadcast(self, run: int, news: dict[str, Any]) -> None:
        try:
            self._loop.run_until_complete(
                get_channel_layer().group_send(live.group(run), {"type": "news", "news": news})
            )
        except redis.RedisError as error:  # the pages notice the gap, and read the database
            log.debug("A broadcast was lost: %s", error)
