"""What an operator does to hosts and devices."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from django.db import transaction
from django.utils import timezone

from triga.core import protocol
from triga.core.errors import BadInput, shorten
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import User
from triga.webapp.common import broker
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.launching.pinning import devices_in, pins_in
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import State
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device, Host
from triga.webapp.scheduling.feasibility import matches_pin

MAX_LABELS = 20
MAX_WATTS = 100_000


@transaction.atomic
def set_labels(device: Device, labels: Iterable[str], by: User) -> None:
    access.require_operator(by)
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > MAX_LABELS:
        raise BadInput.at("labels", f"A device can have up to {MAX_LABELS}.")
    for label in distinct:
        if not re.fullmatch(r"[\w.:=-]{1,40}", label):
            raise BadInput.at("labels", f"{shorten(label)} must be 1 to 40 letters, digits or any of _ . : = -")
    if distinct != device.labels:
        _update_devices(device, by, f"labelled {device} {', '.join(distinct) or 'with nothing'}", labels=distinct)


@transaction.atomic
def set_rated_watts(device: Device, watts: float | None, by: User) -> None:
    """The rating is the device's power at full load."""
    access.require_operator(by)
    if watts is not None and not 0 < watts <= MAX_WATTS:
        raise BadInput.at("rated_watts", f"Must be a number of watts, above 0 and up to {MAX_WATTS:,}.")
    if watts != device.rated_watts:
        action = f"rated {device} at {watts:g} W" if watts else f"cleared the power rating of {device}"
        _update_devices(device, by, action, rated_watts=watts)


@transaction.atomic
def enable(target: Device | Host, by: User) -> None:
    """Enabling also ends a drain and a quarantine."""
    _update_devices(target, by, f"enabled {target}", enabled=True, draining=False, quarantine="", failed_experiments=[])


@transaction.atomic
def disable(target: Device | Host, by: User) -> None:
    """A disabled device finishes its runs and takes no more."""
    _update_devices(target, by, f"disabled {target}", enabled=False, draining=False)


@transaction.atomic
def drain(target: Device | Host, move: bool, by: User) -> None:
    """A draining device takes no more runs. With `move`, its runs save a checkpoint and go back to the queue."""
    manner = "moving its runs" if move else "letting its runs finish"
    _update_devices(target, by, f"drained {target}, {manner}", draining=True)
    if move:
        for attempt, reason in _attempts_to_interrupt(target, f"{by} drained {target}."):
            lifecycle.interrupt(attempt.run_id, State.QUEUED, reason)


@transaction.atomic
def benchmark(device: Device, by: User) -> None:
    access.require_operator(by)
    if not device.online:
        raise Conflict(f"{device} is offline.")
    if device.attempts.filter(ended=None).exists():
        raise Conflict(f"{device} has runs, which would spoil the figures. Drain it first.")
    _update_devices(device, by, f"benchmarked {device}", benchmark_requested=timezone.now())
    broker.send_on_commit(device.host.key, protocol.BENCHMARK, device.key)


@transaction.atomic
def revoke(host: Host, by: User) -> None:
    access.require_operator(by)
    _revoke_access(host, f"{by} revoked {host}.")
    audit.record(by, f"revoked the credentials of {host}")


@transaction.atomic
def remove(target: Device | Host, by: User) -> None:
    access.require_operator(by)
    if isinstance(target, Host):
        _revoke_access(target, f"{by} removed {target}.")
    elif target.present:
        raise Conflict(f"Its worker still offers {target}. Disable it, or restart that worker with --gpus.")
    for attempt, reason in _attempts_to_interrupt(target, f"{by} removed {target}."):
        lifecycle.revoke_attempt(attempt, reason)
    audit.record(by, f"removed {target}")
    target.delete()


@transaction.atomic
def remove_temporary_host(host: Host) -> None:
    """The host must have no runs."""
    audit.record(audit.SYSTEM, f"removed the temporary host {host}, which had gone")
    transaction.on_commit(partial(broker.revoke, host.key))
    host.delete()


def _revoke_access(host: Host, cause: str) -> None:
    if host.is_local and host.online:
        raise Conflict(f"{host} is the server's own worker, which would join again. Drain it instead.")
    Host.objects.filter(pk=host.pk).update(revoked=True, revoked_at=timezone.now())
    for attempt, reason in _attempts_to_interrupt(host, cause):
        lifecycle.revoke_attempt(attempt, reason)
    transaction.on_commit(partial(broker.revoke, host.key))


def _attempts_to_interrupt(target: Device | Host, cause: str) -> Iterator[tuple[Attempt, str]]:
    """Yields each live attempt with its reason. A run is not said to have moved if its pins allow it nowhere else."""
    leaving = _device_ids(target)
    for attempt in Attempt.objects.filter(device__in=leaving, ended=None):
        pins = pins_in(attempt.run.experiment.document.get("placement", "auto"))
        others = [device for device in devices_in(selectors.read_hosts()) if device.id not in leaving] if pins else []
        can_move = all(any(matches_pin(device, pin) for device in others) for pin in pins)
        yield attempt, f"Moved: {cause}" if can_move else f"Interrupted: {cause}"


def _device_ids(target: Device | Host) -> list[int]:
    return [device.pk for device in target.devices.all()] if isinstance(target, Host) else [target.pk]


def _update_devices(target: Device | Host, by: User, action: str, **fields: object) -> None:
    """`action` goes into the audit log."""
    access.require_operator(by)
    Device.objects.filter(pk__in=_device_ids(target)).update(**fields)
    audit.record(by, action)
    transaction.on_commit(broker.wake_controller)
