"""What a placement's roles reserve, for the scheduler."""

from collections.abc import Mapping

from triga.webapp.scheduling.feasibility import resources_on
from triga.webapp.scheduling.placement.types import PlacedRole, Placement, Workload
from triga.webapp.scheduling.resources import MILLI, ResourceRequest, Resources


def demand_of(seat: PlacedRole, workload: Workload, placement: Placement) -> Resources:
    replay, working = workload.footprint
    shards, is_lead = sum(each.role == "replay" for each in placement.roles), seat is placement.roles[0]
    held = replay // shards if seat.role == "replay" else working + replay * (is_lead and not shards)
    spec = workload.spec if seat.role in ("fused", "learner") else None
    return resources_on(seat.kind, round(MILLI * seat.cores), seat.memory, held, spec)


def requests_for_placement(placement: Placement, workload: Workload, ids: Mapping[str, int]) -> list[ResourceRequest]:
    """One for each role, on its one device. `ids` are by the devices' names."""
    return [
        ResourceRequest(demand_of(seat, workload, placement), frozenset([ids[seat.device]])) for seat in placement.roles
    ]
