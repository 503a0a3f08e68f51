"""The memory that each role of an arrangement reserves on its host."""

from collections import defaultdict

from triga.webapp.scheduling import feasibility
from triga.webapp.scheduling.placement.types import Arrangement, Target, Workload

PART_BYTES = 10**9  # Python, a back end and an ordinary environment, in a role that saves no checkpoint
_LEAST_BYTES = 400 * 10**6
_SHARD_COPIES = 2  # for its priorities, and the blocks that it sends to a checkpoint


def allot(arrangement: Arrangement, workload: Workload) -> list[int] | None:
    """For one role at each of its spots. Estimates give up their slack to fit. None if that is not enough."""
    spec, (replay, working) = workload.spec, workload.footprint
    lead, shards = arrangement.learners[0], max(1, len(arrangement.replays))
    # To save a replay that is elsewhere, the learner holds its priorities and the order of its rows.
    held = replay // 2 if arrangement.replays else 2 * replay
    needs: list[tuple[Target, int, int, int]] = [
        (lead, 1, feasibility.estimate_memory(spec, workload.footprint, "cpu"), held + working)
    ]
    needs += [(spot, 1, PART_BYTES + 2 * working, working) for spot in arrangement.learners[1:]]
    each = PART_BYTES + 2 * working + spec.env_processes * feasibility.ENV_PROCESS_BYTES
    needs += [(spot, count, each, working) for spot, count in arrangement.actors]
    rows = _SHARD_COPIES * replay // shards
    needs += [(spot, 1, PART_BYTES + rows, rows) for spot in arrangement.replays]
    needs += [(spot, 1, PART_BYTES, 0) for spot in arrangement.spots[len(needs) :]]

    wanted: dict[str, int] = defaultdict(int)
    least: dict[str, int] = defaultdict(int)
    pairs = []
    for spot, count, estimate, bare in needs:
        estimate += feasibility.DRIVER_BYTES * (spot.profiled.device.kind != "cpu")
        pairs.append(pair := (spec.resources.memory or estimate, spec.resources.memory or _LEAST_BYTES + bare))
        wanted[spot.profiled.host] += count * pair[0]
        least[spot.profiled.host] += count * pair[1]
    allotted = []
    for (spot, *_), (estimate, bare) in zip(needs, pairs, strict=True):
        host, free = spot.profiled.host, spot.profiled.memory
        if least[host] > free:
            return None
        slack = min(1.0, (free - least[host]) / max(1, wanted[host] - least[host]))
        allotted.append(int(bare + slack * (estimate - bare)))
    return allotted
