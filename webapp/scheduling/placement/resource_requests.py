"""What the roles of a placement reserve: their host memory, and their resource requests for the scheduler."""

from collections import Counter
from collections.abc import Mapping, Sequence

from triga.core.placement_constraints import FUSED
from triga.webapp.scheduling.feasibility import DRIVER_BYTES, ENV_PROCESS_BYTES, estimate_memory, resources_on
from triga.webapp.scheduling.placement.types import Placement, RoleInstances, Workload
from triga.webapp.scheduling.resources import MILLI, ResourceRequest

REMOTE_ROLE_BYTES = 10**9  # Python, a back end and an ordinary environment, in a role that saves no checkpoint
_MIN_PROCESS_BYTES = 400 * 10**6
_SHARD_COPIES = 2  # The second covers its priorities, and the blocks that it sends to a checkpoint.


def allocate_memory(roles: Sequence[RoleInstances], workload: Workload) -> list[int] | None:
    """Returns the bytes for one instance of each role, or None if a host cannot hold its roles' minimums.

    On a host that cannot hold the estimates, every role gives up the same share of its slack.
    """
    spec, (replay, working) = workload.spec, workload.footprint
    shards = sum(instances.role == "replay" for instances in roles)
    ranges: list[tuple[int, int]] = []  # the minimum and the estimate
    host_minimum, host_estimate = Counter[str](), Counter[str]()
    for role, target, size in roles:
        if not ranges:  # The coordinator is first. To save a remote replay, it holds the priorities and the order.
            array_bytes = working + (replay // 2 if shards else 2 * replay)
            estimate = estimate_memory(spec, workload.footprint, "cpu")
        elif role in ("learner", "actor"):
            array_bytes, estimate = working, REMOTE_ROLE_BYTES + 2 * working
        else:
            array_bytes = _SHARD_COPIES * replay // shards if role == "replay" else 0
            estimate = REMOTE_ROLE_BYTES + array_bytes
        if role == "actor":
            estimate += spec.env_processes * ENV_PROCESS_BYTES
        if target.device.kind != "cpu":
            estimate += DRIVER_BYTES
        minimum = spec.resources.memory or _MIN_PROCESS_BYTES + array_bytes
        estimate = spec.resources.memory or estimate
        ranges.append((minimum, estimate))
        host_minimum[target.host] += size * minimum
        host_estimate[target.host] += size * estimate

    allocated = []
    for (_, target, _), (minimum, estimate) in zip(roles, ranges, strict=True):
        spare = target.profiled.memory - host_minimum[target.host]
        if spare < 0:
            return None
        slack_kept = min(1.0, spare / max(1, host_estimate[target.host] - host_minimum[target.host]))
        allocated.append(int(minimum + slack_kept * (estimate - minimum)))
    return allocated


def requests_for_placement(placement: Placement, workload: Workload, ids: Mapping[str, int]) -> list[ResourceRequest]:
    """Returns a request for each role, which names its one device. `ids` has each device's id, by its name."""
    replay, working = workload.footprint
    shards = sum(placed.role == "replay" for placed in placement.roles)
    requests = []
    for placed in placement.roles:
        if placed.role == "replay":
            array_bytes = replay // shards
        elif placed is placement.roles[0] and not shards:
            array_bytes = workload.footprint.on_accelerator(workload.spec)
        else:
            array_bytes = working
        spec = workload.spec if placed.role in (FUSED, "learner") else None
        resources = resources_on(placed.kind, round(MILLI * placed.cores), placed.memory, array_bytes, spec)
        requests.append(ResourceRequest(resources, frozenset([ids[placed.device]])))
    return requests
