"""Predicts how fast an arrangement runs. Times are seconds for each environment step, unless they say otherwise."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from triga.core import work_sizes
from triga.core.protocol import LinkSpeed, PrimitiveTimes
from triga.webapp.scheduling.placement.types import Arrangement, LinkSpeeds, RoleInstances, Target, Workload

_THREADED_LAUNCH_SECONDS = 5e-5  # PoCL's overhead, where the fused loop makes a launch for each step
_DATA_PARALLEL_PHASE_SECONDS = 4e-4  # Python's overhead for sharing one phase of an update among learners


class Prediction(NamedTuple):
    step_seconds: float
    bottleneck: str
    loads: Mapping[str, float]  # the time that each role, and the links, are busy
    cores: Mapping[str, float]  # to reserve, by host


class ActingTime(NamedTuple):
    wall: float
    cpu: float


class _StepCosts(NamedTuple):
    critical_path: float  # given enough cores
    loads: dict[str, float]
    cpu_seconds: dict[str, float]  # by host
    cores_per_actor: float = 0  # during its turn, where acting and learning take turns


class _ActorTimes(NamedTuple):
    """The times of each actor on one target."""

    actors: RoleInstances
    wall: float
    cpu: float
    learner: float  # to hand out orders and take in the steps
    transfer: float
    round_trip: float  # the least time that the round trips of its orders allow


def acting_time(times: PrimitiveTimes, workload: Workload) -> ActingTime:
    spec = workload.spec
    if times.native_step is not None and spec.native_env is not False and not (spec.env_processes or spec.curriculum):
        return ActingTime(times.native_step, times.native_step)
    return ActingTime(times.inference + times.env_step / max(1, spec.env_processes), times.inference + times.env_busy)


def predict_throughput(
    arrangement: Arrangement, workload: Workload, links: LinkSpeeds, max_cores: float, prefetch: bool = True
) -> Prediction:
    """Without `prefetch` this is PEARL's model, in which the learner waits for each sample."""
    if arrangement.actors:
        costs = _SplitModel(arrangement, workload, links).step_costs(prefetch)
    else:
        costs = _fused_costs(arrangement, workload)
    cores = _allocate_cores(arrangement, costs, cores_for_threads(arrangement, workload), max_cores)
    cpu_bound = max(seconds / cores[host] for host, seconds in costs.cpu_seconds.items())
    bottleneck = "cores" if cpu_bound > 1.05 * costs.critical_path else max(costs.loads, key=costs.loads.__getitem__)
    return Prediction(max(costs.critical_path, cpu_bound, 1e-12), bottleneck, costs.loads, cores)


def cores_for_threads(arrangement: Arrangement, workload: Workload) -> int:
    """A learner's threads synchronise many times in an update, so a role beside them needs one more core."""
    if arrangement.threads == 1:
        return 0
    shares_host = any(target.host == arrangement.learners[0].host for target in arrangement.data_sources)
    return arrangement.threads + 1 if shares_host and not workload.shapes.takes_turns else arrangement.threads


def _fused_costs(arrangement: Arrangement, workload: Workload) -> _StepCosts:
    target, threads, shapes = arrangement.learners[0], arrangement.threads, workload.shapes
    times = target.costs.alone
    wall, cpu = acting_time(times, workload)
    if threads > 1 and target.backend == "opencl" and wall != times.native_step:
        wall += _THREADED_LAUNCH_SECONDS / shapes.envs
    assert times.learn_with_replay is not None
    learn = shapes.updates_per_step * times.learn_with_replay / target.costs.speedups.get(threads, 1)
    return _StepCosts(wall + learn, {"actor": wall, "learner": learn}, {target.host: cpu + threads * learn})


def _allocate_cores(arrangement: Arrangement, costs: _StepCosts, thread_cores: int, limit: float) -> dict[str, float]:
    """Gives each host as many whole cores as it would keep busy, as far as the host and the run's limit allow."""
    free = {instances.target.host: instances.target.profiled.cores for instances in arrangement.list_roles()}
    step_seconds = max(costs.critical_path, 1e-12)
    wanted = {host: max(1, math.ceil(costs.cpu_seconds.get(host, 0) / step_seconds - 1e-9)) for host in free}
    learner_host = arrangement.learners[0].host
    wanted[learner_host] = max(wanted[learner_host], thread_cores)
    for _, target, size in arrangement.actors:
        wanted[target.host] = max(wanted[target.host], math.ceil(costs.cores_per_actor * size - 1e-9))
    cores = {host: float(min(wanted[host], free[host])) for host in free}
    while sum(cores.values()) > limit and max(cores.values()) >= 2:
        cores[max(cores, key=cores.__getitem__)] -= 1
    scale = min(1.0, limit / sum(cores.values()))
    return {host: max(0.001, math.floor(1000 * count * scale + 1e-6) / 1000) for host, count in cores.items()}


class _SplitModel:
    """The costs of a split run. Each `_add` method adds its roles' loads, CPU and link times to the totals."""

    def __init__(self, arrangement: Arrangement, workload: Workload, links: LinkSpeeds) -> None:
        self._arrangement, self._workload, self._links = arrangement, workload, links
        self._shapes = shapes = workload.shapes
        self._coordinator = arrangement.learners[0]
        self._learners_per_device = Counter(target.device.id for target in arrangement.learners)
        self._source_devices = {target.device.id for target in arrangement.data_sources}
        self._cpu_seconds: dict[str, float] = defaultdict(float)
        self._loads: dict[str, float] = {}
        self._transfer = 0.0
        self._link_stall = 0.0  # the least time that the links' round trips allow
        replay_size = workload.footprint.replay // shapes.transition_bytes
        self._steps_ahead = work_sizes.max_steps_ahead(workload.spec.steps, replay_size)
        self._coordinator_times = self._learner_times(self._coordinator)

    def step_costs(self, prefetch: bool) -> _StepCosts:
        update_seconds = self._add_learners()
        cores_per_actor = self._add_actors(self._shapes.updates_per_step * update_seconds)
        without_prefetch = self._add_replays(update_seconds) if self._arrangement.replays else 0.0
        loads = self._loads | {"link": max(self._transfer, self._link_stall)}
        if self._shapes.takes_turns:
            return _StepCosts(sum(loads.values()), loads, self._cpu_seconds, cores_per_actor)
        return _StepCosts(max(*loads.values(), 0.0 if prefetch else without_prefetch), loads, self._cpu_seconds)

    def _learner_times(self, target: Target) -> PrimitiveTimes:
        device = target.device.id
        overlaps_source = device in self._source_devices and not self._shapes.takes_turns
        return target.costs.shared if overlaps_source or self._learners_per_device[device] > 1 else target.costs.alone

    def _source_times(self, target: Target) -> PrimitiveTimes:
        overlaps_learner = target.device.id in self._learners_per_device and not self._shapes.takes_turns
        return target.costs.shared if overlaps_learner else target.costs.alone

    def _link_to(self, target: Target) -> LinkSpeed:
        return self._links.between(self._coordinator.host, target.host)

    def _message_seconds(self, link: LinkSpeed) -> float:
        """The CPU time for one message, which is taken to be the latency of shared memory at most."""
        return min(link.latency, self._links.shared_memory.latency)

    def _add_learners(self) -> float:
        """Returns the seconds of one update."""
        learners, threads, shapes = self._arrangement.learners, self._arrangement.threads, self._shapes
        if len(learners) == 1:
            times, costs = self._coordinator_times, self._coordinator.costs
            seconds = times.learn if self._arrangement.replays else times.learn_with_replay
            assert seconds is not None
            if threads > 1:  # The speed-up was measured with those cores all busy, so contention is already counted.
                seconds *= costs.alone.learn / max(times.learn, 1e-12) / costs.speedups[threads]
            self._cpu_seconds[self._coordinator.host] += shapes.updates_per_step * seconds * threads
            return seconds
        seconds = 1 / sum(1 / max(1e-12, self._learner_times(target).learn) for target in learners)
        seconds += shapes.phases * _DATA_PARALLEL_PHASE_SECONDS
        for link in map(self._link_to, learners[1:]):
            seconds += 2 * shapes.phases * link.latency + 3 * shapes.parameter_bytes / link.bandwidth
        for target in learners:
            self._cpu_seconds[target.host] += shapes.updates_per_step * seconds
        return seconds

    def _add_actors(self, learning: float) -> float:
        """Returns the cores that an actor keeps busy while it acts. `learning` is the time of a step's updates."""
        shapes, total = self._shapes, sum(actors.size for actors in self._arrangement.actors)
        groups = [self._actor_times(actors, total, learning) for actors in self._arrangement.actors]
        rate, learner = sum(group.actors.size / group.wall for group in groups), 0.0
        for group in groups:
            share = group.actors.size / total if shapes.is_on_policy else group.actors.size / group.wall / rate
            self._cpu_seconds[group.actors.target.host] += share * group.cpu
            self._transfer += share * group.transfer
            learner += share * group.learner
        self._cpu_seconds[self._coordinator.host] += learner
        if shapes.is_on_policy:  # A rollout waits for its slowest actor, which may have to share a core.
            largest_share = math.ceil(shapes.envs / total) / shapes.envs
            on_shared_cores = [group.cpu * group.actors.size / group.actors.target.profiled.cores for group in groups]
            acting = largest_share * max(*on_shared_cores, *(group.wall for group in groups))
            self._link_stall = self._transfer + max(group.round_trip for group in groups) / total
        else:
            acting = 1 / rate
            self._link_stall = 1 / sum(group.actors.size / group.round_trip for group in groups)
        self._loads |= {"actor": acting, "learner": learning + learner}
        return max(group.cpu / group.wall for group in groups)

    def _actor_times(self, actors: RoleInstances, total: int, learning: float) -> _ActorTimes:
        shapes, link, times = self._shapes, self._link_to(actors.target), self._source_times(actors.target)
        wall, cpu = acting_time(times, self._workload)
        if shapes.is_on_policy:
            block = shapes.steps_per_round / total
            if actors.target.backend == "torch":  # A forward pass in torch costs the same for fewer environments.
                wall += times.inference * (total - 1)
        else:
            steps = work_sizes.block_steps(max(wall, total * learning), total, 2 * link.latency, self._steps_ahead)
            block = max(1, min(steps, work_sizes.MAX_ORDER_STEPS) // shapes.envs) * shapes.envs
        messages = 2 * self._message_seconds(link)
        overhead, learner = (times.takeover + messages) / block, (self._coordinator_times.handover + messages) / block
        transfer = (shapes.transition_bytes + shapes.policy_bytes / block) / link.bandwidth
        round_trip = 2 * link.latency / block
        if not shapes.is_on_policy:
            round_trip = (wall + overhead + learner + transfer + round_trip) / work_sizes.MAX_PENDING_ORDERS
        wall, cpu = max(wall + overhead, 1e-12), cpu + overhead
        return _ActorTimes(actors, wall, cpu, learner, transfer, max(round_trip, 1e-12))

    def _add_replays(self, update_seconds: float) -> float:
        """Returns the time of a step if the learner waits for each sample, as it does without prefetching."""
        shapes, updates_per_step = self._shapes, self._shapes.updates_per_step
        shards, sum_trees = self._arrangement.replays, self._arrangement.sum_trees
        sample_bytes = shapes.sample_bytes or shapes.transition_bytes
        bundle_limits = (
            work_sizes.max_bundle_batches(shapes.batch, sample_bytes, shapes.is_prioritized),
            work_sizes.BLOCK_SECONDS / max(update_seconds, 1e-12),
            updates_per_step * max(self._steps_ahead / 3, shapes.steps_per_round),
        )
        bundle = max(1, min(bundle_limits))  # the batches in one message
        messages_per_bundle = 3 if shapes.is_prioritized else 2
        slowest_sample = slowest_writes = learner = round_trip = 0.0
        for shard, tree in zip(shards, sum_trees or shards, strict=True):
            shard_times, tree_times, link = self._source_times(shard), self._source_times(tree), self._link_to(shard)
            messages = messages_per_bundle * self._message_seconds(link) / bundle
            tree_query = 2 * self._links.between(shard.host, tree.host).latency / bundle if sum_trees else 0
            # Nearly all of a prioritized sample is the walk down its tree.
            sampler_times = tree_times if shapes.is_prioritized else shard_times
            sample = sampler_times.sample / len(shards) + tree_query + messages
            writes = (shard_times.insert + updates_per_step * tree_times.priority_update) / len(shards)
            self._cpu_seconds[tree.host] += updates_per_step * sample + writes
            self._transfer += updates_per_step * shapes.batch * sample_bytes / len(shards) / link.bandwidth
            slowest_sample, slowest_writes = max(slowest_sample, sample), max(slowest_writes, writes)
            learner += updates_per_step * messages
            round_trip = max(round_trip, 2 * link.latency)
        self._cpu_seconds[self._coordinator.host] += learner
        self._loads["learner"] += learner
        self._loads["replay"] = updates_per_step * slowest_sample + slowest_writes
        link_stall = updates_per_step * round_trip / (bundle * work_sizes.PREFETCHED_BUNDLES)
        self._link_stall = max(self._link_stall, link_stall)
        return updates_per_step * slowest_sample + self._transfer + max(slowest_writes, self._loads["learner"])
