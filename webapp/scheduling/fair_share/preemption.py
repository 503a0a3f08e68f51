"""Chooses the runs to preempt so that a pending job can start. controller/preemption.py then stops them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.core.board_inventory import DEFAULT_REPROGRAM_SECONDS
from triga.webapp.scheduling.capacity import AcceleratorCapacity, FreeCapacity, HostCapacity
from triga.webapp.scheduling.fair_share.bitstream_affinity import AFFINITY_FACTOR
from triga.webapp.scheduling.fair_share.shares import ProjectShares
from triga.webapp.scheduling.jobs import Allocation, Grant, PendingJob
from triga.webapp.scheduling.resources import ResourceRequest

_MIN_RUN_SECONDS = 60.0  # A younger run is not preempted for fairness.
_MIN_FPGA_RUN_SECONDS = AFFINITY_FACTOR * DEFAULT_REPROGRAM_SECONDS  # Its board might have to be programmed twice.
_MAX_HOSTS_TRIED = 32
_RECLAIMED = "it had spread over idle devices, which another run now needs"


class _Preemption(NamedTuple):
    victims: list[Allocation]
    grant: Grant

    @property
    def interrupted_runs(self) -> int:
        return len({victim.run for victim in self.victims if not victim.is_stopping})


class Preemptor:
    def __init__(self, allocations: Sequence[Allocation], capacity: FreeCapacity, shares: ProjectShares) -> None:
        self.preempted: dict[int, str] = {}  # the reason, by run
        self._allocations = allocations
        self._capacity = capacity
        self._shares = shares
        self._chosen_victims: set[int] = set()  # Their resources will go to a pending job.

    def preempt_for(self, job: PendingJob, is_within_quota: bool, host_requests: Sequence[ResourceRequest]) -> bool:
        """Returns whether the job will fit once the victims have stopped. If so, that capacity is kept for it.

        `host_requests` has a split run's request on each of its hosts, and is empty for a fused run.
        """
        if not self._allocations:
            return False
        parts = [job._replace(request=request) for request in host_requests] or [job]
        if is_within_quota:
            preemptions = list(filter(None, map(self._find_cheapest, parts)))
            if len(preemptions) < len(parts):
                return False
            for part, preemption in zip(parts, preemptions, strict=True):
                self._evict(preemption.victims, part)
                self._keep_capacity(part, preemption)
        elif host_requests or not self._preempt_for_quota(job):
            return False
        for part in parts:
            self._shares.add(part.project, part.request.resources)
        return True

    def _find_cheapest(self, job: PendingJob) -> _Preemption | None:
        usable = self._capacity.usable_devices(job.request.devices)
        options = [self._reclaim_borrowed(job, host, usable[host]) for host in self._borrowers if host in usable]
        options += [self._choose_victims(job, host, usable[host]) for host in self._likely_hosts(job)]
        return min(filter(None, options), key=lambda preemption: preemption.interrupted_runs, default=None)

    def _reclaim_borrowed(self, job: PendingJob, host: int, devices: list[int]) -> _Preemption | None:
        """The victims will need their guaranteed resources again, so only the borrowed part counts as freed."""
        resources, free = job.request.resources, self._capacity.per_host[host].copy()
        victims = []
        for run, allocations in self._borrowers[host].items():
            if run in self._chosen_victims or free.choose_devices(resources, devices):
                continue
            for allocation in allocations:
                assert allocation.guaranteed
                free.release(allocation.resources, allocation.grant.devices)
                free.reserve(allocation.guaranteed, allocation.grant.devices)
                victims.append(allocation)
        chosen = free.choose_devices(resources, devices)
        return _Preemption(victims, Grant(self._capacity.hosts[host].id, chosen)) if chosen else None

    def _choose_victims(self, job: PendingJob, host: int, devices: list[int]) -> _Preemption | None:
        resources, free = job.request.resources, self._capacity.per_host[host].copy()
        victims: list[Allocation] = []
        for candidate in self._by_host.get(host, ()):
            if free.choose_devices(resources, devices):
                break
            if self._reason_to_preempt(job, candidate, victims):
                victims.append(candidate)
                free.release(candidate.resources, candidate.grant.devices)
        if not free.choose_devices(resources, devices):
            return None
        for victim in victims[::-1]:  # Spare those that turned out not to be in the way.
            free.reserve(victim.resources, victim.grant.devices)
            if free.choose_devices(resources, devices):
                victims.remove(victim)
            else:
                free.release(victim.resources, victim.grant.devices)
        return _Preemption(victims, Grant(self._capacity.hosts[host].id, free.choose_devices(resources, devices) or ()))

    def _keep_capacity(self, job: PendingJob, preemption: _Preemption) -> None:
        """Reserves what the job needs beyond its victims' resources, which no other job may use before they stop."""
        free = self._capacity.on_host(preemption.grant.host)
        before = free.copy()
        for victim in preemption.victims:
            free.release(victim.resources, victim.grant.devices)
        self._capacity.reserve(job.request.resources, preemption.grant)
        free.cores, free.memory = min(free.cores, before.cores), min(free.memory, before.memory)
        for device, (share, memory) in before.accelerators.items():
            after = free.accelerators[device]
            free.accelerators[device] = AcceleratorCapacity(min(share, after.share), min(memory, after.memory))

    def _preempt_for_quota(self, job: PendingJob) -> bool:
        """Preempts runs of the job's own project, but only if a host then fits it, or they would just restart."""
        capacity, resources = self._capacity, job.request.resources
        usable = capacity.usable_devices(job.request.devices)
        already_fits = capacity.find_grant(job.request) is not None

        def are_enough(victims: Sequence[Allocation]) -> bool:
            if not self._shares.is_within_quota(job.project, resources, *(victim.resources for victim in victims)):
                return False
            if already_fits:
                return True
            freed: dict[int, HostCapacity] = {}
            for victim in victims:
                host = self._host_of(victim)
                if host in usable:
                    free = freed.setdefault(host, capacity.per_host[host].copy())
                    free.release(victim.resources, victim.grant.devices)
            return any(free.choose_devices(resources, usable[host]) for host, free in freed.items())

        own = (allocation for allocation in self._allocations if allocation.project == job.project)
        candidates = sorted((other for other in own if self._reason_to_preempt(job, other)), key=_preemption_cost)
        # A binary search finds how many of the cheapest candidates are enough.
        count = bisect_left(range(len(candidates) + 1), True, key=lambda count: are_enough(candidates[:count]))
        if count > len(candidates):
            return False
        victims = candidates[:count]
        for spared in reversed(victims[:-1]):  # Spare those that turned out not to be in the way.
            others = [victim for victim in victims if victim is not spared]
            if are_enough(others):
                victims = others
        self._evict(victims, job)
        return True

    def _reason_to_preempt(self, job: PendingJob, candidate: Allocation, victims: Sequence[Allocation] = ()) -> str:
        """Says why the job may preempt the candidate as well as `victims`, or returns an empty string."""
        is_same_project = candidate.project == job.project
        if candidate.run in self._chosen_victims:
            return ""
        if candidate.is_stopping:
            return "it is already stopping"
        if is_same_project and candidate.priority != job.priority:
            return "a run of higher priority needed its room" if candidate.priority < job.priority else ""
        if job.run in candidate.grant.overtook:
            return "it had gone ahead of a larger run, which can now start"
        min_seconds = _MIN_FPGA_RUN_SECONDS if candidate.resources.kind == "fpga" else _MIN_RUN_SECONDS
        if is_same_project or candidate.age_seconds < min_seconds:
            return ""
        # The victim's project must keep the share that the job's project gets, or they would take turns for ever.
        runs = {victim.run for victim in (*victims, candidate) if victim.project == candidate.project}
        losses = [allocation.resources.negated for run in runs for allocation in self._by_run[run]]
        share_left = self._shares.dominant_share(candidate.project, *losses)
        if share_left >= self._shares.dominant_share(job.project, job.request.resources):
            return "its project held more than its fair share"
        return ""

    def _evict(self, victims: list[Allocation], job: PendingJob) -> None:
        reasons = [self._reason_to_preempt(job, victim) for victim in victims]
        for victim, reason in zip(victims, reasons, strict=True):
            if victim.run in self._chosen_victims:  # Another of its roles was a victim too.
                continue
            if not victim.is_stopping:
                self.preempted[victim.run] = f"Preempted: {reason or _RECLAIMED}."
            self._chosen_victims.add(victim.run)
            for allocation in self._by_run[victim.run]:
                self._shares.mark_preempted(allocation.project, allocation.resources)

    def _likely_hosts(self, job: PendingJob) -> list[int]:
        """Returns the hosts whose possible victims would free enough in total, with the nearest to fitting first."""
        capacity, resources, shares = self._capacity, job.request.resources, self._shares
        host, project, priority, age_seconds, is_stopping, run, cores, memory, share = self._columns
        job_share = shares.dominant_share(job.project, resources)
        richer = [other for other in shares.projects.keys() - {job.project} if shares.dominant_share(other) > job_share]
        is_victim = (is_stopping > 0) | ((project == job.project) & (priority < job.priority))
        is_victim |= np.isin(project, richer) & (age_seconds >= _MIN_RUN_SECONDS)
        is_victim[self._overtakers.get(job.run, [])] = True
        is_victim &= (host >= 0) & ~np.isin(run, list(self._chosen_victims))

        host_count, free = len(capacity.hosts), capacity.as_arrays()
        possible, shortfall = capacity.large_enough(job.request), np.zeros(host_count)
        for needed, available, held in (
            (resources.cores, free.cores, cores),
            (resources.memory, free.memory, memory),
            (resources.accelerator_count * resources.share, free.total_share, share),
        ):
            possible &= available + np.bincount(host[is_victim], held[is_victim], host_count) >= needed
            being_freed = np.bincount(host[is_victim], np.where(is_stopping, held, 0)[is_victim], host_count)
            shortfall += np.maximum(0, needed - available - being_freed) / max(1, needed)
        indices = possible.nonzero()[0]
        return [int(index) for index in indices[shortfall[indices].argsort(kind="stable")[:_MAX_HOSTS_TRIED]]]

    def _host_of(self, allocation: Allocation) -> int:
        """Returns the index of its host, or -1 if that has left the pool."""
        return self._capacity.host_index.get(allocation.grant.host, -1)

    @cached_property
    def _columns(self) -> NDArray[np.int64]:
        """The allocations as an array of [field, allocation], for `_likely_hosts`."""
        rows = [
            (
                self._host_of(held), held.project, held.priority, int(held.age_seconds), held.is_stopping, held.run,
                held.resources.cores, held.resources.memory, held.resources.accelerator_count * held.resources.share,
            )
            for held in self._allocations
        ]  # fmt: skip
        return np.array(rows, np.int64).T.copy()

    @cached_property
    def _by_host(self) -> dict[int, list[Allocation]]:
        return _group_by(sorted(self._allocations, key=_preemption_cost), self._host_of)

    @cached_property
    def _by_run(self) -> dict[int, list[Allocation]]:
        return _group_by(self._allocations, attrgetter("run"))

    @cached_property
    def _borrowers(self) -> dict[int, dict[int, list[Allocation]]]:
        """The allocations that hold more than they are guaranteed, by host and run."""
        borrowing = sorted((held for held in self._allocations if held.guaranteed), key=_preemption_cost)
        return {host: _group_by(held, attrgetter("run")) for host, held in _group_by(borrowing, self._host_of).items()}

    @cached_property
    def _overtakers(self) -> dict[int, list[int]]:
        """For each pending run, the indices of the allocations that were backfilled past it."""
        overtakers = defaultdict(list)
        for index, allocation in enumerate(self._allocations):
            for run in allocation.grant.overtook:
                overtakers[run].append(index)
        return overtakers


def _group_by(allocations: Sequence[Allocation], key: Callable[[Allocation], int]) -> dict[int, list[Allocation]]:
    groups = defaultdict(list)
    for allocation in allocations:
        groups[key(allocation)].append(allocation)
    return groups


def _preemption_cost(allocation: Allocation) -> tuple[bool, int, float]:
    return not allocation.is_stopping, allocation.priority, allocation.age_seconds
