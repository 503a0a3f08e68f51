"""Stores what the hosts sent in one pass, so that one run's faulty events affect no other run."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from django.db import transaction

from triga.core.protocol import Envelope, EventReport, Heartbeat
from triga.webapp.common import isolation
from triga.webapp.controller import ingest, leases
from triga.webapp.controller.ingest import RunUpdate
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.pool.models import Host

_MAX_TRIES = 3  # to store an attempt's events, which its worker sends again until they are stored
_NOT_STORED = "The controller could not store what it reported. The server's log has the error."
log = logging.getLogger(__name__)


def store_messages(messages_by_host: Mapping[Host, list[EventReport | Heartbeat]]) -> dict[int, RunUpdate]:
    """Uses one transaction. If that fails, it uses one for each attempt and each heartbeat."""
    if not messages_by_host:
        return {}
    envelopes: dict[int, list[Envelope]] = defaultdict(list)
    heartbeats = {}
    for host, messages in messages_by_host.items():
        for message in messages:
            if isinstance(message, Heartbeat):
                heartbeats[host] = message
            else:
                envelopes[host.pk] += message.envelopes
    try:
        return _store(envelopes, heartbeats)
    except isolation.OUTAGES:
        raise
    except Exception as error:
        log.debug("The events are stored attempt by attempt, after %r.", error)

    updates: dict[int, RunUpdate] = {}
    for (host_id, attempt), sent in ingest.group_by_attempt(envelopes).items():
        name = f"storing the events of attempt {attempt} from host {host_id}"
        is_stored = isolation.run(name, partial(_store_attempt, host_id, sent, updates))
        if not is_stored and isolation.failures_in_a_row(name) >= _MAX_TRIES:
            isolation.run(f"giving up attempt {attempt}", partial(_abandon_attempt, host_id, attempt))
    for host, heartbeat in heartbeats.items():
        isolation.run(f"storing the heartbeat of {host}", partial(_store, {}, {host: heartbeat}))
    return updates


@transaction.atomic
def _store(envelopes: Mapping[int, list[Envelope]], heartbeats: Mapping[Host, Heartbeat]) -> dict[int, RunUpdate]:
    updates = ingest.store_events(envelopes)
    if heartbeats:
        leases.store_heartbeats(heartbeats)
    return updates


def _store_attempt(host_id: int, envelopes: list[Envelope], updates: dict[int, RunUpdate]) -> None:
    updates.update(_store({host_id: envelopes}, {}))


@transaction.atomic
def _abandon_attempt(host_id: int, attempt_id: int) -> None:
    """The run restarts from its checkpoint. Otherwise it would keep its device, and be shown as running for ever."""
    for attempt in Attempt.objects.filter(pk=attempt_id, device__host=host_id, ended=None):
        lifecycle.lose_attempt(attempt, _NOT_STORED)
