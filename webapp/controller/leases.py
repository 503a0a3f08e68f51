"""Who is alive. A heartbeat renews leases, and its answer repairs whatever Redis lost."""

from functools import partial

from django.db import transaction
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.states import State
from triga.webapp.metrics import storage
from triga.webapp.pool.models import Host
from triga.workers import protocol
from triga.workers.protocol import Heartbeat, Receipt


def hear(host: Host, heartbeat: Heartbeat) -> None:
    """Inside a transaction, after the events that came before it on the stream."""
    Host.objects.filter(pk=host.pk).update(last_seen=timezone.now(), has_left=heartbeat.leaving)
    for key, load in heartbeat.loads.items():
        host.devices.filter(key=key).update(busy=load.busy, memory_used=load.memory_used)

    current = Attempt.objects.filter(device__host=host, ended=None).select_related("run").in_bulk()
    if heartbeat.leaving:
        for attempt in current.values():
            _give_up(attempt, f"Its worker on {host.name} was shut down before the run had stopped.")
        return
    held = {mark.attempt for mark in heartbeat.sent}
    Attempt.objects.filter(pk__in=held & current.keys()).update(lease_until=services.new_lease())

    def send(command: str, argument: object) -> None:
        transaction.on_commit(partial(broker.send, host.key, command, argument))

    if held:
        send(protocol.RECEIPT, _receipt(heartbeat, current).model_dump())
    for attempt in current.values():
        if attempt.claimed is None:
            send(protocol.START, attempt.pk)
        elif attempt.run.state == State.STOPPING:
            send(protocol.STOP, attempt.pk)


def expire() -> None:
    lapsed = Attempt.objects.filter(ended=None, lease_until__lt=timezone.now())
    if lapsed.exists():
        with transaction.atomic():
            for attempt in lapsed.select_for_update(of=["self"]).select_related("device__host"):
                host = attempt.device.host.name
                _give_up(attempt, f"Its worker on {host} has not been heard from for {protocol.LEASE_SECONDS:.0f} s.")


def _receipt(heartbeat: Heartbeat, current: dict[int, Attempt]) -> Receipt:
    receipt = Receipt()
    for sent in heartbeat.sent:
        if sent.attempt not in current:
            receipt.closed.append(sent.attempt)
            continue
        stored = sent.model_copy(update={"sequence": current[sent.attempt].stored.get(sent.role, 0)})
        receipt.stored.append(stored)
        if stored.sequence < sent.sequence:
            receipt.resend.append(stored)
    return receipt


def _give_up(attempt: Attempt, reason: str) -> None:
    if attempt.claimed is None:  # nothing has begun, so another device can have it
        services.transition(attempt.run_id, State.QUEUED, reason, device_name="")
    elif services.transition(attempt.run_id, State.LOST, reason):
        storage.pack_run(attempt.run_id)
