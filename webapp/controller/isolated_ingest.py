"""Stores what the hosts sent in one pass, so that one run's faulty events cost no other run anything."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from django.db import transaction

from triga.core.protocol import Envelope, EventReport, Heartbeat
from triga.webapp.common import isolation
from triga.webapp.controller import ingest, leases
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.pool.models import Host

_TRIES = 3  # to store an attempt's events, which its worker sends again until they are stored
_NOT_STORED = "The controller could not store what it reported. The server's log has the error."
log = logging.getLogger(__name__)

Inbox = Mapping[Host, list[EventReport | Heartbeat]]


def store(inbox: Inbox) -> dict[int, ingest.News]:
    """Uses one transaction. If that fails, it uses one for each attempt and each heartbeat."""
    if not inbox:
        return {}
    envelopes = {
        host.pk: [
            envelope for message in messages if isinstance(message, EventReport) for envelope in message.envelopes
        ]
        for host, messages in inbox.items()
    }
    heartbeats = {host: it for host, messages in inbox.items() for it in messages if isinstance(it, Heartbeat)}
    try:
        return _store_together(envelopes, heartbeats)
    except isolation.OUTAGES:
        raise
    except Exception as error:
        log.debug("The events are stored attempt by attempt, after %r.", error)

    by_attempt = defaultdict(list)
    for host_id, sent in envelopes.items():
        for envelope in sent:
            by_attempt[host_id, envelope.attempt].append(envelope)
    news: dict[int, ingest.News] = {}
    for (host_id, attempt), sent in by_attempt.items():
        name = f"storing the events of attempt {attempt} from host {host_id}"
        is_stored = isolation.run(name, partial(_store_attempt, host_id, sent, news))
        if not is_stored and isolation.failures_in_a_row(name) >= _TRIES:
            isolation.run(f"giving up attempt {attempt}", partial(_give_up, host_id, attempt))
    for host, heartbeat in heartbeats.items():
        isolation.run(f"storing the heartbeat of {host}", partial(_store_together, {}, {host: heartbeat}))
    return news


@transaction.atomic
def _store_together(
    envelopes: Mapping[int, list[Envelope]], heartbeats: Mapping[Host, Heartbeat]
) -> dict[int, ingest.News]:
    news = ingest.store(envelopes)
    if heartbeats:
        leases.store_heartbeats(heartbeats)
    return news


def _store_attempt(host: int, envelopes: list[Envelope], news: dict[int, ingest.News]) -> None:
    news.update(_store_together({host: envelopes}, {}))


@transaction.atomic
def _give_up(host: int, number: int) -> None:
    """The run restarts from its checkpoint. Otherwise it would keep its device, and be shown as running for ever."""
    for attempt in Attempt.objects.filter(pk=number, device__host=host, ended=None):
        lifecycle.lose_attempt(attempt, _NOT_STORED)
