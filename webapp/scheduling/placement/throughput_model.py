"""How fast an arrangement would run. Every time here is in seconds for each environment step."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from triga.core import work_sizes
from triga.core.protocol import LinkSpeed, PrimitiveTimes
from triga.webapp.scheduling.placement.types import Arrangement, LinkSpeeds, Target, Workload

_THREADED_LAUNCH = 5e-5  # PoCL's, where the fused loop makes one for each step
_TEAM_PHASE = 4e-4  # Python's part of sharing out one phase of an update


class Forecast(NamedTuple):
    step_seconds: float
    bottleneck: str
    loads: Mapping[str, float]  # each role's own time
    cores: Mapping[str, float]  # to reserve, by host


class _Costs(NamedTuple):
    critical: float  # with cores enough
    loads: dict[str, float]
    processor: dict[str, float]  # by host
    burst: float = 0  # the cores that one actor needs in its turn, where the roles take turns


class _Pace(NamedTuple):
    """Of the actors on one spot."""

    spot: Target
    number: int
    wall: float
    busy: float
    handing: float  # the learner's time
    wire: float
    cycle: float  # the least that its orders' round trips allow


def acting(primitives: PrimitiveTimes, workload: Workload) -> tuple[float, float]:
    """The wall time of one actor's step, and the part of it that needs a core."""
    spec = workload.spec
    if primitives.native_step is not None and spec.native_env is not False and not spec.env_processes:
        return primitives.native_step, primitives.native_step
    wall = primitives.inference + primitives.env_step / max(1, spec.env_processes)
    return wall, primitives.inference + primitives.env_busy


def forecast(
    arrangement: Arrangement, workload: Workload, links: LinkSpeeds, most_cores: float, prefetch: bool = True
) -> Forecast:
    """Without `prefetch` it is PEARL's model, in which the learner waits for each sample."""
    split = _Split(arrangement, workload, links, prefetch) if arrangement.actors else None
    costs = split.costs() if split else _fused(arrangement, workload)
    cores = _share_out(arrangement, costs, cores_for_threads(arrangement, workload), most_cores)
    crowded = max(seconds / cores[host] for host, seconds in costs.processor.items())
    bottleneck = "cores" if crowded > 1.05 * costs.critical else max(costs.loads, key=costs.loads.__getitem__)
    return Forecast(max(costs.critical, crowded, 1e-12), bottleneck, costs.loads, cores)


def cores_for_threads(arrangement: Arrangement, workload: Workload) -> int:
    """On the learner's host. Its threads meet many times in an update, so a role beside them needs a core apart."""
    if arrangement.threads == 1:
        return 0
    has_company = any(spot.profiled.host == arrangement.learners[0].profiled.host for spot in arrangement.feeders)
    return arrangement.threads + (has_company and not workload.shapes.takes_turns)


def _fused(arrangement: Arrangement, workload: Workload) -> _Costs:
    (spot,), threads, shapes = arrangement.learners, arrangement.threads, workload.shapes
    primitives = spot.costs.alone
    wall, busy = acting(primitives, workload)
    if threads > 1 and spot.backend == "opencl" and wall != primitives.native_step:
        wall += _THREADED_LAUNCH / shapes.envs
    assert primitives.learn_with_replay is not None
    learn = shapes.updates_per_step * primitives.learn_with_replay / spot.costs.speedups.get(threads, 1)
    return _Costs(wall + learn, {"actor": wall, "learner": learn}, {spot.profiled.host: busy + threads * learn})


def _share_out(arrangement: Arrangement, costs: _Costs, for_threads: int, most: float) -> dict[str, float]:
    """Whole cores, as many as each host would keep busy, as far as the hosts and the run's budget have them."""
    free = {spot.profiled.host: spot.profiled.cores for spot in arrangement.spots}
    wanted = {
        host: max(1, math.ceil(costs.processor.get(host, 0) / max(costs.critical, 1e-12) - 1e-9)) for host in free
    }
    lead = arrangement.learners[0].profiled.host
    wanted[lead] = max(wanted[lead], for_threads)
    for spot, count in arrangement.actors:
        wanted[spot.profiled.host] = max(wanted[spot.profiled.host], math.ceil(costs.burst * count - 1e-9))
    cores = {host: float(min(wanted[host], free[host])) for host in free}
    while sum(cores.values()) > most and cores[largest := max(cores, key=cores.__getitem__)] >= 2:
        cores[largest] -= 1
    scale = min(1.0, most / sum(cores.values()))
    return {host: max(0.001, math.floor(1000 * each * scale + 1e-6) / 1000) for host, each in cores.items()}


class _Split:
    def __init__(self, arrangement: Arrangement, workload: Workload, links: LinkSpeeds, prefetch: bool) -> None:
        self._arrangement, self._workload, self._links, self._prefetch = arrangement, workload, links, prefetch
        self._shapes = shapes = workload.shapes
        self._lead = lead = arrangement.learners[0]
        self._learning_on = Counter(spot.profiled.device.id for spot in arrangement.learners)
        self._others_on = {spot.profiled.device.id for spot in arrangement.feeders if not shapes.takes_turns}
        self._processor: dict[str, float] = defaultdict(float)
        self._wire = 0.0
        self._ahead = work_sizes.max_steps_ahead(
            workload.spec.steps, workload.footprint.replay // shapes.transition_bytes
        )
        self._own = self._primitives(lead, is_learner=True)

    def costs(self) -> _Costs:
        shapes, ratio = self._shapes, self._shapes.updates_per_step
        learn = self._update()
        playing, handing, stall, cores_each = self._actors(ratio * learn)
        loads = {"actor": playing, "learner": ratio * learn + handing}
        self._processor[self._lead.profiled.host] += handing
        unfetched = 0.0
        if self._arrangement.replays:
            sample, upkeep, fetching, patience = self._replay(learn)
            loads["replay"], loads["learner"] = ratio * sample + upkeep, loads["learner"] + fetching
            stall = max(stall, patience)
            if not self._prefetch:
                unfetched = ratio * sample + self._wire + max(upkeep, loads["learner"])
        loads["link"] = max(self._wire, stall)
        critical = sum(loads.values()) if shapes.takes_turns else max(*loads.values(), unfetched)
        return _Costs(critical, loads, self._processor, cores_each * shapes.takes_turns)

    def _primitives(self, spot: Target, is_learner: bool = False) -> PrimitiveTimes:
        device = spot.profiled.device.id
        if is_learner:
            return spot.primitives(device in self._others_on or self._learning_on[device] > 1)
        return spot.primitives(device in self._learning_on and not self._shapes.takes_turns)

    def _link(self, first: Target, second: Target) -> LinkSpeed:
        return self._links.between(first.profiled, second.profiled)

    def _update(self) -> float:
        """The seconds of one."""
        arrangement, shapes, lead = self._arrangement, self._shapes, self._lead
        if len(arrangement.learners) == 1:
            whole = self._own.learn if arrangement.replays else self._own.learn_with_replay
            assert whole is not None
            if arrangement.threads > 1:  # its speed-up was measured with the cores that it fills
                whole *= lead.costs.alone.learn / max(self._own.learn, 1e-12) / lead.costs.speedups[arrangement.threads]
            self._processor[lead.profiled.host] += shapes.updates_per_step * whole * arrangement.threads
            return whole
        seconds = 1 / sum(1 / max(1e-12, self._primitives(it, is_learner=True).learn) for it in arrangement.learners)
        seconds += shapes.phases * _TEAM_PHASE
        for link in (self._link(lead, spot) for spot in arrangement.learners[1:]):
            seconds += 2 * shapes.phases * link.latency + 3 * shapes.parameter_bytes / link.bandwidth
        for spot in arrangement.learners:
            self._processor[spot.profiled.host] += shapes.updates_per_step * seconds
        return seconds

    def _actors(self, learning: float) -> tuple[float, float, float, float]:
        """Their time, the learner's for them, that for which links hold them up, and the cores that each needs."""
        shapes, count = self._shapes, sum(number for _, number in self._arrangement.actors)
        paces = [self._pace(spot, number, count, learning) for spot, number in self._arrangement.actors]
        rate, handing = sum(pace.number / pace.wall for pace in paces), 0.0
        for pace in paces:
            share = pace.number / count if shapes.is_on_policy else pace.number / pace.wall / rate
            self._processor[pace.spot.profiled.host] += share * pace.busy
            self._wire += share * pace.wire
            handing += share * pace.handing
        cores_each = max(pace.busy / pace.wall for pace in paces)
        if shapes.is_on_policy:  # a rollout waits for its slowest actor, which may have to share a core
            most = math.ceil(shapes.envs / count) / shapes.envs
            slowest = max(max(it.wall, it.busy * it.number / it.spot.profiled.cores) for it in paces)
            return most * slowest, handing, self._wire + max(pace.cycle for pace in paces) / count, cores_each
        return 1 / rate, handing, 1 / sum(pace.number / pace.cycle for pace in paces), cores_each

    def _pace(self, spot: Target, number: int, count: int, learning: float) -> _Pace:
        shapes, link, own = self._shapes, self._link(self._lead, spot), self._primitives(spot)
        wall, busy = acting(own, self._workload)
        if shapes.is_on_policy:
            block = shapes.steps_per_round / count
            # A call of torch costs the same for fewer copies.
            wall += own.inference * (count - 1) * (spot.backend == "torch")
        else:
            steps = work_sizes.block_steps(max(wall, count * learning), count, 2 * link.latency, self._ahead)
            block = max(1, min(steps, work_sizes.MAX_ORDER_STEPS) // shapes.envs) * shapes.envs
        parcels = 2 * min(link.latency, self._links.shared_memory.latency)
        taking, handing = (own.takeover + parcels) / block, (self._own.handover + parcels) / block
        wire, cycle = (shapes.transition_bytes + shapes.policy_bytes / block) / link.bandwidth, 2 * link.latency / block
        if not shapes.is_on_policy:
            cycle = (wall + taking + handing + wire + cycle) / work_sizes.MAX_PENDING_ORDERS
        return _Pace(spot, number, max(wall + taking, 1e-12), busy + taking, handing, wire, max(cycle, 1e-12))

    def _replay(self, learn: float) -> tuple[float, float, float, float]:
        """Sampling a batch; the shards' other work; the learner's for them; and how long prefetching can cover."""
        arrangement, shapes, ratio = self._arrangement, self._shapes, self._shapes.updates_per_step
        shards, trees = arrangement.replays, arrangement.trees or arrangement.replays
        most = work_sizes.max_bundle_batches(
            shapes.batch, shapes.sample_bytes or shapes.transition_bytes, shapes.is_prioritized
        )
        bundle = max(
            1,
            min(
                most, work_sizes.BLOCK_SECONDS / max(learn, 1e-12), ratio * max(self._ahead / 3, shapes.steps_per_round)
            ),
        )
        sample = upkeep = fetching = trip = 0.0
        for shard, tree in zip(shards, trees, strict=True):
            rows, sums, link = self._primitives(shard), self._primitives(tree), self._link(self._lead, shard)
            parcels = (2 + shapes.is_prioritized) * min(link.latency, self._links.shared_memory.latency) / bundle
            asking = 2 * self._link(shard, tree).latency / bundle if arrangement.trees else 0
            # Nearly all of a prioritized sample is the walk down its tree.
            own = (sums.sample if shapes.is_prioritized else rows.sample) / len(shards) + asking + parcels
            others = (rows.insert + ratio * sums.priority_update) / len(shards)
            self._processor[tree.profiled.host] += ratio * own + others
            self._wire += (
                ratio * shapes.batch * (shapes.sample_bytes or shapes.transition_bytes) / len(shards) / link.bandwidth
            )
            sample, upkeep, fetching = max(sample, own), max(upkeep, others), fetching + ratio * parcels
            trip = max(trip, 2 * link.latency)
        self._processor[self._lead.profiled.host] += fetching
        return sample, upkeep, fetching, ratio * trip / (bundle * work_sizes.PREFETCHED_BUNDLES)
