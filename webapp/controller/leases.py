"""Who is alive. A heartbeat renews leases, and its answer repairs whatever Redis lost."""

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


class _Held(NamedTuple):
    claimed: datetime | None
    then: str
    stored: dict[str, int]


def store_heartbeats(heartbeats: Mapping[Host, Heartbeat]) -> None:
    """Inside a transaction, after the events that came before them on their streams."""
    now = timezone.now()
    for host, heartbeat in heartbeats.items():
        host.last_seen, host.closing, host.has_left = now, heartbeat.closing, heartbeat.leaving
    bulk.update(heartbeats.keys(), "last_seen", "closing", "has_left")
    _note_loads({host.pk: heartbeat.loads for host, heartbeat in heartbeats.items()}, now)
    for host, heartbeat in heartbeats.items():
        for key, board in heartbeat.boards.items():
            host.devices.filter(key=key, kind="fpga").update(board=board.model_dump(mode="json"))

    current: dict[int, dict[int, _Held]] = defaultdict(dict)
    live = Attempt.objects.filter(device__host__in=list(heartbeats), ended=None)
    for host_id, number, *held in live.values_list("device__host", "pk", *_Held._fields):
        current[host_id][number] = _Held(*held)
    renewed = [mark.attempt for host, it in heartbeats.items() for mark in it.sent if mark.attempt in current[host.pk]]
    Attempt.objects.filter(pk__in=renewed).update(lease_until=lifecycle.new_lease())
    for host, heartbeat in heartbeats.items():
        if heartbeat.leaving:
            _see_off(host)
        else:
            _answer(host, heartbeat, current[host.pk])


def expire() -> None:
    lapsed = Attempt.objects.filter(ended=None, lease_until__lt=timezone.now())
    if lapsed.exists():
        with transaction.atomic():
            for attempt in lapsed.select_for_update(of=["self"]):
                host = attempt.device_name.partition("/")[0]
                reason = f"Its worker on {host} has not been heard from for {protocol.LEASE_SECONDS:.0f} s."
                isolation.run(f"expiring the lease of {attempt}", partial(lifecycle.lose_attempt, attempt, reason))


def _note_loads(loads: Mapping[int, Mapping[str, DeviceLoad]], now: datetime) -> None:
    devices = []
    for device in Device.objects.filter(host__in=list(loads)).only("host", "key").order_by():
        if load := loads[device.host_id].get(device.key):
            for name, value in load:
                setattr(device, name, value)
            devices.append(device)
    bulk.update(devices, *DeviceLoad.model_fields)
    load_history.record(devices, now)


def _see_off(host: Host) -> None:
    for attempt in Attempt.objects.filter(device__host=host, ended=None):
        lifecycle.lose_attempt(attempt, f"Its worker on {host.name} was shut down before the run had stopped.")
    if host.temporary:
        services.remove_temporary_host(host)


def _answer(host: Host, heartbeat: Heartbeat, current: Mapping[int, _Held]) -> None:
    def send(command: str, argument: object) -> None:
        transaction.on_commit(partial(broker.send, host.key, command, argument))

    if heartbeat.sent:
        send(protocol.ACKNOWLEDGE, _receipt(heartbeat, current).model_dump())
    for number, held in current.items():
        if held.claimed is None:
            send(protocol.START, number)
        elif held.then:
            send(protocol.STOP, number)


def _receipt(heartbeat: Heartbeat, current: Mapping[int, _Held]) -> Acknowledgement:
    receipt = Acknowledgement()
    for sent in heartbeat.sent:
        if sent.attempt not in current:
            receipt.closed.append(sent.attempt)
            continue
        stored = sent.model_copy(update={"sequence": current[sent.attempt].stored.get(sent.role, 0)})
        receipt.stored.append(stored)
        if stored.sequence < sent.sequence:
            receipt.resend.append(stored)
    return receipt
