"""Heartbeats and leases. A heartbeat renews its attempts' leases, and the answer repairs whatever Redis lost."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from triga.core import protocol
from triga.core.protocol import Acknowledgement, DeviceLoad, Heartbeat
from triga.webapp.common import broker, bulk, isolation
from triga.webapp.devices import services
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.pool import load_history
from triga.webapp.pool.models import Device, Host


class _LiveAttempt(NamedTuple):
    claimed: datetime | None
    next_state: str
    stored_offsets: dict[str, int]


def store_heartbeats(heartbeats: Mapping[Host, Heartbeat]) -> None:
    """Runs inside a transaction, after the events that came before the heartbeats on their streams."""
    now = timezone.now()
    for host, heartbeat in heartbeats.items():
        host.last_seen, host.closing, host.has_left = now, heartbeat.closing, heartbeat.leaving
    bulk.update(heartbeats.keys(), "last_seen", "closing", "has_left")
    _store_loads({host.pk: heartbeat.loads for host, heartbeat in heartbeats.items()}, now)
    for host, heartbeat in heartbeats.items():
        for key, board in heartbeat.boards.items():
            host.devices.filter(key=key, kind="fpga").update(board=board.model_dump(mode="json"))

    live: dict[int, dict[int, _LiveAttempt]] = defaultdict(dict)  # by host and attempt
    attempts = Attempt.objects.filter(device__host__in=list(heartbeats), ended=None)
    for host_id, attempt_id, *columns in attempts.values_list("device__host", "pk", *_LiveAttempt._fields):
        live[host_id][attempt_id] = _LiveAttempt(*columns)
    renewed = []
    for host, heartbeat in heartbeats.items():
        renewed += [offset.attempt for offset in heartbeat.sent if offset.attempt in live[host.pk]]
    Attempt.objects.filter(pk__in=renewed).update(lease_until=lifecycle.new_lease())
    for host, heartbeat in heartbeats.items():
        if heartbeat.leaving:
            _handle_departure(host)
        else:
            _answer_heartbeat(host, heartbeat, live[host.pk])


def expire() -> None:
    expired = Attempt.objects.filter(ended=None, lease_until__lt=timezone.now())
    if expired.exists():
        with transaction.atomic():
            for attempt in expired.select_for_update(of=["self"]):
                host = attempt.device_name.partition("/")[0]
                reason = f"Its worker on {host} has not been heard from for {protocol.LEASE_SECONDS:.0f} s."
                isolation.run(f"expiring the lease of {attempt}", partial(lifecycle.lose_attempt, attempt, reason))


def _store_loads(loads: Mapping[int, Mapping[str, DeviceLoad]], now: datetime) -> None:
    devices = []
    for device in Device.objects.filter(host__in=list(loads)).only("host", "key").order_by():
        if load := loads[device.host_id].get(device.key):
            for name, value in load:
                setattr(device, name, value)
            devices.append(device)
    bulk.update(devices, *DeviceLoad.model_fields)
    load_history.record(devices, now)


def _handle_departure(host: Host) -> None:
    for attempt in Attempt.objects.filter(device__host=host, ended=None):
        lifecycle.lose_attempt(attempt, f"Its worker on {host.name} was shut down before the run had stopped.")
    if host.temporary:
        services.remove_temporary_host(host)


def _answer_heartbeat(host: Host, heartbeat: Heartbeat, live: Mapping[int, _LiveAttempt]) -> None:
    """Acknowledges the stored events, and repeats each command that has not taken effect."""
    if heartbeat.sent:
        broker.send_on_commit(host.key, protocol.ACKNOWLEDGE, _build_acknowledgement(heartbeat, live).model_dump())
    for attempt_id, attempt in live.items():
        if attempt.claimed is None:
            broker.send_on_commit(host.key, protocol.START, attempt_id)
        elif attempt.next_state:
            broker.send_on_commit(host.key, protocol.STOP, attempt_id)


def _build_acknowledgement(heartbeat: Heartbeat, live: Mapping[int, _LiveAttempt]) -> Acknowledgement:
    acknowledgement = Acknowledgement()
    for sent in heartbeat.sent:
        if sent.attempt not in live:
            acknowledgement.closed.append(sent.attempt)
            continue
        stored = sent.model_copy(update={"sequence": live[sent.attempt].stored_offsets.get(sent.role, 0)})
        acknowledgement.stored.append(stored)
        if stored.sequence < sent.sequence:
            acknowledgement.resend.append(stored)
    return acknowledgement
