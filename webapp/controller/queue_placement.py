"""Calls the composer for the runs in one pass of dispatch.

A run that may be fused queues for one device. Once it is granted that, it is placed again on the idle capacity. A run
that must be split is placed first, and queues for all of its devices at once.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from triga.core.errors import BadInput
from triga.webapp.controller.queued_runs import QueuedRun
from triga.webapp.experiments.launching import placing, profiles
from triga.webapp.experiments.launching.placing import FittedPlacement, Placer
from triga.webapp.experiments.models import Experiment
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.fair_share.shares import ProjectShares
from triga.webapp.scheduling.jobs import Decisions, Grant, PendingJob, QueueStatus, SchedulerInput
from triga.webapp.scheduling.placement.types import Placement
from triga.webapp.scheduling.resources import MILLI, ResourceRequest, Resources

# A pass blocks other writes to the database. After this time, runs start fused on the device that they were granted.
_TIME_LIMIT_SECONDS = 0.15
_MAX_PROFILED_EXPERIMENTS, _MAX_SPLIT_EXPERIMENTS = 4, 16  # in one pass
_PROFILING = QueueStatus("The devices are being measured for its shapes. That is done once, in a minute or so.")


class Reservation(NamedTuple):
    resources: Resources
    grant: Grant
    guaranteed: Resources | None = None  # If set, the rest of `resources` is borrowed because it is idle.


class PlacedRun(NamedTuple):
    reservations: list[Reservation]  # one for each role
    placement: Placement | None = None


class QueuePlacer:
    def __init__(self, state: SchedulerInput, queue: Mapping[int, QueuedRun]) -> None:
        self._state, self._queue = state, queue
        self._placers: dict[int, Placer] = {}
        self._experiments: dict[int, Experiment] = {}
        self._split_placements: dict[int, Placement] = {}  # by run
        # Once a split run has not fitted, the other runs of its experiment get the same answer.
        self._fallbacks: dict[int, FittedPlacement | QueueStatus] = {}

    def hold_for_profiling(self) -> dict[int, QueueStatus]:
        """Requests profiles for the first long experiments in the queue, and returns the runs that wait for them."""
        capacity, held = None, {}
        is_waiting: dict[int, bool] = {}  # by experiment
        for run, queued in self._queue.items():
            if queued.in_study:  # A study measures and places its runs by its own plan.
                continue
            if queued.experiment not in is_waiting and len(is_waiting) < _MAX_PROFILED_EXPERIMENTS:
                experiment, is_waiting[queued.experiment] = self._experiment(queued.experiment), False
                if placing.is_worth_profiling(experiment, queued.steps_left):
                    capacity = capacity or self._free_capacity()
                    with contextlib.suppress(BadInput):
                        is_waiting[queued.experiment] = profiles.request_missing(experiment, capacity)
            if is_waiting.get(queued.experiment):
                held[run] = _PROFILING
        return held

    def place_split_runs(self, runs: Sequence[int]) -> dict[int, FittedPlacement | QueueStatus]:
        """Places runs that must be split on free capacity, or else on capacity that they will wait for."""
        if not runs:
            return {}
        results, capacity, fallbacks = {}, self._free_capacity(), self._fallbacks
        for run in runs:
            queued = self._queue[run]
            if len(self._placers) >= _MAX_SPLIT_EXPERIMENTS:
                fallbacks.setdefault(queued.experiment, QueueStatus("Waiting behind other runs that are split."))
            result = results[run] = fallbacks.get(queued.experiment) or self._place_split(queued, capacity)
            if isinstance(result, FittedPlacement):
                self._split_placements[run] = result.placement
        return results

    def place_starts(
        self, decisions: Decisions, jobs: Mapping[int, PendingJob], limit: int, batched: Collection[int]
    ) -> dict[int, PlacedRun]:
        """Places the first `limit` runs that the scheduler starts. Batches and studies' runs stay as granted."""
        capacity = self._free_capacity()
        shares = ProjectShares(self._state.projects, capacity.pool_totals(), self._state.allocations)

        def account(run: int, release: bool = False) -> None:
            """Counts the run's reservations against the free capacity and its project's share, or undoes that."""
            for resources, grant, _ in placed[run].reservations:
                change = resources.negated if release else resources
                capacity.reserve(change, grant)
                shares.add(jobs[run].project, change)

        placed = {}
        for run, grant in decisions.start.items():
            if run in self._split_placements:
                placed[run] = self._reserve_split(jobs[run], grant, capacity)
            else:
                placed[run] = PlacedRun([Reservation(jobs[run].request.resources, grant)])
            account(run)

        chosen = list(placed)[:limit]
        others_wait = len(placed) > limit or any(status.position for status in decisions.wait.values())
        may_borrow = not others_wait and not profiles.in_progress().exists()  # Profiling needs the idle cores.
        as_granted = {*self._split_placements, *batched}
        fused = [run for run in chosen if run not in as_granted and not self._queue[run].in_study]
        deadline = time.perf_counter() + _TIME_LIMIT_SECONDS
        for index, run in enumerate(fused):
            if time.perf_counter() > deadline:
                break
            account(run, release=True)
            borrowers = len(fused) - index if may_borrow else 0
            with contextlib.suppress(BadInput):
                placed[run] = self._place_again(jobs[run], placed[run], capacity, shares, borrowers)
            account(run)
        return {run: placed[run] for run in chosen}

    def _place_split(self, queued: QueuedRun, capacity: FreeCapacity) -> FittedPlacement | QueueStatus:
        try:
            placer = self._placer(queued.experiment)
            quota = self._state.projects[queued.project].quota.cores / MILLI
            max_cores = min(quota, max(2, placing.spare_cores(capacity, placer.hosts) // len(self._queue)))
            with contextlib.suppress(BadInput):
                if fitted := placer.first_that_fits(placer.compose(queued.steps_left, capacity, max_cores), capacity):
                    for request in fitted.requests:
                        capacity.reserve(request.resources, capacity.grant_for(request))
                    return fitted
            self._fallbacks[queued.experiment] = placer.for_idle_pool(queued.steps_left, max_cores)
        except BadInput as error:
            self._fallbacks[queued.experiment] = QueueStatus(error.problems[0].message)
        return self._fallbacks[queued.experiment]

    def _reserve_split(self, job: PendingJob, first_grant: Grant, capacity: FreeCapacity) -> PlacedRun:
        """Unless its spec states its cores, a split run is guaranteed one core on each host and borrows the rest."""
        reservations = _reservations_for(job.requests, first_grant, capacity)
        host_cores: Counter[int] = Counter()
        for resources, grant, _ in reservations:
            host_cores[grant.host] += resources.cores
        spec = self._experiment(self._queue[job.run].experiment).spec
        if not spec.resources.cores and max(host_cores.values()) > MILLI:
            for index, (resources, grant, _) in enumerate(reservations):
                cores = resources.cores * MILLI // max(MILLI, host_cores[grant.host])
                reservations[index] = Reservation(resources, grant, resources._replace(cores=cores))
        return PlacedRun(reservations, self._split_placements[job.run])

    def _place_again(
        self, job: PendingJob, granted: PlacedRun, capacity: FreeCapacity, shares: ProjectShares, borrowers: int
    ) -> PlacedRun:
        """`borrowers` runs divide the idle cores. If it is zero, the run stays within what it was granted."""
        (resources, grant, _), queued = granted.reservations[0], self._queue[job.run]
        placer, host = self._placer(queued.experiment), capacity.hosts[capacity.host_index[grant.host]]
        max_cores = resources.cores / MILLI
        if borrowers:
            hosts, linked = [host], placer.costs.linked_hosts
            if host.name in linked and not queued.restarts:  # A link may have caused the restart.
                hosts += [other for other in placer.hosts if other.name in linked and other.id != host.id]
            idle_cores = placing.spare_cores(capacity, hosts) // borrowers
            max_cores = max(max_cores, min(idle_cores, shares.cores_left(job.project) // MILLI))
            memory_share = 1 / borrowers
        else:
            hosts = [host._replace(accelerators=[device for device in host.accelerators if device.id in grant.devices])]
            memory_share = resources.cores / host.cores
        composition = placer.compose(queued.steps_left, capacity, max_cores, hosts, memory_share=memory_share)
        fitted = placer.first_that_fits(composition, capacity)
        if not fitted:
            return granted
        first, *others = _reservations_for(fitted.requests, grant, capacity)
        total = Resources.combine(request.resources for request in fitted.requests)
        if fitted.placement.is_fused and first.grant == grant and total.cores <= resources.cores:
            return granted._replace(placement=fitted.placement)
        if not shares.is_within_quota(job.project, total):
            return granted
        # The first role is guaranteed what the run was granted. All the rest is borrowed.
        borrowed = [reservation._replace(guaranteed=Resources(0, 0)) for reservation in others]
        return PlacedRun([first._replace(guaranteed=resources), *borrowed], fitted.placement)

    def _free_capacity(self) -> FreeCapacity:
        return FreeCapacity.after(self._state.hosts, self._state.allocations)

    def _experiment(self, pk: int) -> Experiment:
        if pk not in self._experiments:
            self._experiments[pk] = Experiment.objects.select_related("project", "code").get(pk=pk)
        return self._experiments[pk]

    def _placer(self, experiment: int) -> Placer:
        if experiment not in self._placers:
            self._placers[experiment] = Placer(self._experiment(experiment), self._state.hosts)
        return self._placers[experiment]


def _reservations_for(requests: Sequence[ResourceRequest], granted: Grant, capacity: FreeCapacity) -> list[Reservation]:
    """Each role overtakes the same pending runs as the scheduler's grant for the whole run did."""
    grants = [capacity.grant_for(request)._replace(overtook=granted.overtook) for request in requests]
    return [Reservation(request.resources, grant) for request, grant in zip(requests, grants, strict=True)]
