"""Starts runs: creates an attempt for each role, and sends its worker the command after the commit."""

import itertools
import secrets
from collections.abc import Mapping

from triga.core import protocol
from triga.core.placement_constraints import FUSED
from triga.webapp.common import broker
from triga.webapp.controller.queue_placement import PlacedRun, Reservation
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.pool.models import Device
from triga.webapp.scheduling.resources import Resources


def start_runs(placed_runs: dict[int, PlacedRun], batched_with: Mapping[int, list[int]]) -> None:
    batch_keys: dict[int, int] = {}
    for first in batched_with.keys() & placed_runs.keys():
        # The first run holds the resources of the whole batch, and the others hold none.
        held = placed_runs[first].reservations[0]
        empty = PlacedRun([Reservation(Resources(0, 0, held.resources.kind), held.grant)])
        placed_runs = placed_runs | dict.fromkeys(batched_with[first], empty)
        # A batch's key is random, and never 0, which means no batch.
        batch_keys |= dict.fromkeys([first, *batched_with[first]], 1 + secrets.randbits(52))
    device_ids = {held.grant.devices[0] for placed in placed_runs.values() for held in placed.reservations}
    devices = Device.objects.select_related("host").only("key", "host__key", "host__name").in_bulk(device_ids)
    attempts = [_build_attempts(run, placed, devices, batch_keys.get(run)) for run, placed in placed_runs.items()]

    placements = {run: placed.placement.model_dump() for run, placed in placed_runs.items() if placed.placement}
    lifecycle.start_attempts([coordinator for coordinator, *_ in attempts], placements)
    for coordinator, *remote_roles in attempts:  # The coordinators have ids only now.
        for attempt in remote_roles:
            attempt.coordinator = coordinator
    Attempt.objects.bulk_create(attempt for _, *remote_roles in attempts for attempt in remote_roles)
    for attempt in itertools.chain(*attempts):
        assert attempt.device
        broker.send_on_commit(attempt.device.host.key, protocol.START, attempt.pk)


def _build_attempts(run: int, placed: PlacedRun, devices: Mapping[int, Device], batch_key: int | None) -> list[Attempt]:
    """The coordinator's attempt is first."""
    attempts = [
        Attempt(
            run_id=run,
            device=devices[grant.devices[0]],
            device_name=devices[grant.devices[0]].name,
            role=placed.placement.roles[index].name if placed.placement else FUSED,
            overtook=sorted(grant.overtook),
            guaranteed=guaranteed,
            lease_until=lifecycle.new_lease(),
            batch_key=batch_key,
            kind=resources.kind,
            **{name: getattr(resources, name) for name in lifecycle.RESERVATION_FIELDS},
        )
        for index, (resources, grant, guaranteed) in enumerate(placed.reservations)
    ]
    if len(attempts) > 1:
        attempts[0].secret = protocol.new_secret()
        attempts[0].spans_hosts = len({held.grant.host for held in placed.reservations}) > 1
    return attempts
