"""What a placement's roles reserve, for the scheduler."""

from collections.abc import Mapping

from triga.webapp.planning.composer.views import Placed, Placement, Workload
from triga.webapp.planning.suitability import demand_on
from triga.webapp.planning.views import WHOLE, Ask, Demand


def demand_of(seat: Placed, workload: Workload, placement: Placement) -> Demand:
    replay, working = workload.footprint
    shards, is_lead = sum(each.role == "replay" for each in placement.roles), seat is placement.roles[0]
    held = replay // shards if seat.role == "replay" else working + replay * (is_lead and not shards)
    spec = workload.spec if seat.role in ("fused", "learner") else None
    return demand_on(seat.kind, round(WHOLE * seat.cores), seat.memory, held, spec)


def asks_of(placement: Placement, workload: Workload, ids: Mapping[str, int]) -> list[Ask]:
    """One for each role, on its one device. `ids` are by the devices' names."""
    return [Ask(demand_of(seat, workload, placement), frozenset([ids[seat.device]])) for seat in placement.roles]
