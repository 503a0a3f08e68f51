"""Turns a placement into the resource requests that the scheduler takes."""

from collections.abc import Mapping

from triga.core.placement_constraints import FUSED
from triga.webapp.scheduling.feasibility import resources_on
from triga.webapp.scheduling.placement.types import Placement, Workload
from triga.webapp.scheduling.resources import MILLI, ResourceRequest


def requests_for_placement(
    placement: Placement, workload: Workload, device_ids: Mapping[str, int]
) -> list[ResourceRequest]:
    """Returns a request for each role, which names its one device. `device_ids` is by the devices' names."""
    replay, working = workload.footprint
    shards = sum(placed.role == "replay" for placed in placement.roles)
    requests = []
    for placed in placement.roles:
        if placed.role == "replay":
            array_bytes = replay // shards
        elif placed is placement.roles[0] and not shards:
            array_bytes = working + replay
        else:
            array_bytes = working
        spec = workload.spec if placed.role in (FUSED, "learner") else None
        resources = resources_on(placed.kind, round(MILLI * placed.cores), placed.memory, array_bytes, spec)
        requests.append(ResourceRequest(resources, frozenset([device_ids[placed.device]])))
    return requests
