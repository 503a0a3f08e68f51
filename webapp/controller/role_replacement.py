"""Replaces a lost actor or evaluator while its run goes on."""

from collections.abc import Sequence

from triga.core import protocol
from triga.core.errors import BadInput
from triga.webapp.common import broker
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Attempt, Execution
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.runs.allocations import read_allocations
from triga.webapp.experiments.states import State
from triga.webapp.pool.models import Device
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.feasibility import matches_pin
from triga.webapp.scheduling.resources import PoolHost, ResourceRequest

_COPIED_FIELDS = ("run_id", "coordinator_id", "role", "kind", "overtook", "guaranteed", *lifecycle.RESERVATION_FIELDS)


def replace_lost_roles(hosts: Sequence[PoolHost]) -> None:
    """Runs in dispatch's transaction before the queue is scheduled, so that a lost role's resources are still free."""
    attempts = Attempt.objects.filter(needs_replacement=True)
    attempts.exclude(coordinator__ended=None, coordinator__next_state="").update(needs_replacement=False)
    capacity = None
    for lost in attempts.select_related("run__experiment__project", "run__execution", "device", "coordinator"):
        capacity = capacity or FreeCapacity.after(hosts, read_allocations())
        if grant := capacity.find_grant(_build_request(lost, hosts)):
            capacity = None  # It is read again, with the new attempt.
            _start_replacement(lost, Device.objects.select_related("host").get(pk=grant.devices[0]))
        elif _is_essential(lost):
            reason = f"Its {lost.role} was lost, and no device had room for another."
            lifecycle.interrupt(lost.run_id, State.QUEUED, reason)


def _build_request(lost: Attempt, hosts: Sequence[PoolHost]) -> ResourceRequest:
    """Requests any device that the role's pin allows. It prefers the same device, unless its host was lost."""
    experiment = lost.run.experiment
    placed = next(role for role in lost.run.execution.roles if role.name == lost.role)
    constraint = experiment.spec.constraint_for(placed.role)
    previous = [device for host in hosts for device in host.devices if device.id == lost.device_id]
    own_pins = [pin for pin in constraint.instance_pins if any(matches_pin(device, pin) for device in previous)]
    pins = own_pins or constraint.instance_pins or [constraint.pin]
    try:
        hosts = profiles.hosts_with_software(experiment, hosts)
    except BadInput:
        hosts = []
    assert lost.coordinator
    if not lost.coordinator.spans_hosts:  # The coordinator has opened no port.
        hosts = [host for host in hosts if host.name == placed.host]
    devices = frozenset(
        device.id
        for host in hosts
        for device in host.devices
        if device.kind == lost.kind
        and placed.backend in ("auto", *device.backends)
        and any(pin == "auto" or matches_pin(device, pin) for pin in pins)
    )
    preferred = devices - {lost.device_id} if lost.outcome == State.LOST else devices & {lost.device_id}
    return ResourceRequest(lost.resources, devices, preferred)


def _start_replacement(lost: Attempt, device: Device) -> None:
    Attempt.objects.filter(pk=lost.pk).update(needs_replacement=False)
    fields = {name: getattr(lost, name) for name in _COPIED_FIELDS}
    new = Attempt.objects.create(device=device, device_name=device.name, lease_until=lifecycle.new_lease(), **fields)
    execution = Execution.objects.get(run=lost.run_id)
    for stored, placed in zip(execution.placement["roles"], execution.roles, strict=True):
        if placed.name == lost.role:
            stored["device"] = device.name
    execution.save(update_fields=["placement"])
    broker.send_on_commit(device.host.key, protocol.START, new.pk)


def _is_essential(lost: Attempt) -> bool:
    """An off-policy run goes on with its other actors until there is capacity for a replacement."""
    actors = Attempt.objects.filter(coordinator=lost.coordinator_id, ended=None, role__startswith="actor")
    return lost.role == "evaluator" or lost.run.experiment.workload.shapes.is_on_policy or not actors.exists()
