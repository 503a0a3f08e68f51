"""Replacing a lost actor or evaluator while its run goes on."""

from collections.abc import Sequence
from functools import partial

from django.db import transaction

from triga.core import protocol
from triga.core.errors import BadInput
from triga.webapp.common import broker
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Attempt, Run
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import State
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.feasibility import matches_pin
from triga.webapp.scheduling.resources import PoolHost, ResourceRequest


def fill(hosts: Sequence[PoolHost]) -> None:
    """Inside dispatch's transaction, and before the queue, so that the room it held is still its own."""
    vacant = Attempt.objects.filter(is_vacant=True)
    vacant.exclude(lead__ended=None, lead__then="").update(is_vacant=False)
    room = None
    for lost in vacant.select_related("run__experiment__project", "device", "lead"):
        room = room or FreeCapacity.after(hosts, selectors.read_allocations())
        if grant := room.find_grant(_ask(lost, hosts)):
            room = None
            _replace(lost, Device.objects.select_related("host").get(pk=grant.devices[0]))
        elif _is_needed(lost):
            lifecycle.interrupt(
                lost.run_id, State.QUEUED, f"Its {lost.role} was lost, and no device had room for another."
            )


def _ask(lost: Attempt, hosts: Sequence[PoolHost]) -> ResourceRequest:
    """Where it was, unless that host has failed it, and else wherever its pin allows."""
    experiment, seats = lost.run.experiment, lost.run.seats
    seat = next(seat for seat in seats if seat.name == lost.role)
    wish = experiment.spec.constraint_for(seat.role)
    was_on = [it for host in hosts for it in (host.cpu, *host.accelerators) if it.id == lost.device_id]
    own = [pin for pin in wish.instance_pins if any(matches_pin(device, pin) for device in was_on)]
    pins = own or wish.instance_pins or [wish.pin]
    try:
        able = profiles.hosts_with_software(experiment, hosts)
    except BadInput:
        able = []
    assert lost.lead
    suited = [
        device
        for host in able
        if lost.lead.spans_hosts or host.name == seat.host  # or else its lead has opened no port
        for device in (host.cpu, *host.accelerators)
        if device.kind == lost.kind
        and seat.backend in ("auto", *device.backends)
        and any(pin == "auto" or matches_pin(device, pin) for pin in pins)
    ]
    stays = lost.outcome != State.LOST
    preferred = frozenset(device.id for device in suited if (device.id == lost.device_id) == stays)
    return ResourceRequest(lost.demand, frozenset(device.id for device in suited), preferred)


def _replace(lost: Attempt, device: Device) -> None:
    Attempt.objects.filter(pk=lost.pk).update(is_vacant=False)
    kept = ("run_id", "lead_id", "role", "kind", "cores", "memory", "share", "accelerator_memory", "overtook", "asked")
    fields = {name: getattr(lost, name) for name in kept}
    new = Attempt.objects.create(device=device, device_name=device.name, lease_until=lifecycle.new_lease(), **fields)
    run = Run.objects.get(pk=lost.run_id)
    for stored, seat in zip(run.placement["roles"], run.seats, strict=True):
        stored["device"] = device.name if seat.name == lost.role else seat.device
    run.save(update_fields=["placement"])
    transaction.on_commit(partial(broker.send, device.host.key, protocol.START, new.pk))


def _is_needed(lost: Attempt) -> bool:
    """Off-policy, a run goes on with its other actors until there is room."""
    others = Attempt.objects.filter(lead=lost.lead_id, ended=None, role__startswith="actor")
    return lost.role == "evaluator" or lost.run.experiment.traits.shapes.is_on_policy or not others.exists()
