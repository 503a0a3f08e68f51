"""Decides which pending jobs start on which devices, and which runs are preempted for them.

The project with the lowest dominant share for its weight goes next (Ghodsi et al., 2011), with its job of highest
priority. A job that does not fit holds up no other, but may preempt those that overtook it. So backfill needs no
estimate of how long a run lasts, and a large job waits only for the runs that were there before it.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from triga.webapp.scheduling import wait_reasons
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.fair_share.bitstream_affinity import BitstreamAffinity
from triga.webapp.scheduling.fair_share.preemption import Preemptor
from triga.webapp.scheduling.fair_share.shares import ProjectShares
from triga.webapp.scheduling.jobs import Decisions, Grant, PendingJob, QueueStatus, SchedulerInput
from triga.webapp.scheduling.resources import ResourceRequest, Resources

_MAX_PREEMPTING_JOBS = 64  # in one pass
_STARVATION_SECONDS = 600.0


def schedule_fair_share(state: SchedulerInput) -> Decisions:
    return _SchedulingPass(state).decide()


def schedule_fifo(state: SchedulerInput) -> Decisions:
    """The baseline, which starts jobs strictly in order, with no weights, quotas or priorities."""
    capacity, decisions = FreeCapacity.after(state.hosts, state.allocations), Decisions()
    for job in sorted(state.pending, key=lambda job: job.run):
        if grant := capacity.find_grant(job.request):
            capacity.reserve(job.request.resources, grant)
            decisions.start[job.run] = grant
        elif capacity.large_enough(job.request).any():
            break
    return decisions


def _in_fair_order(jobs: Iterable[PendingJob], shares: ProjectShares) -> Iterator[PendingJob]:
    """The caller may add to the share of a job's project before it takes the next job."""
    queues: dict[int, deque[PendingJob]] = defaultdict(deque)
    for job in sorted(jobs, key=lambda job: (-job.priority, job.run)):
        queues[job.project].append(job)
    heap = sorted((shares.dominant_share(project), queue[0].run, project) for project, queue in queues.items())
    while heap:
        _, _, project = heapq.heappop(heap)
        queue = queues[project]
        yield queue.popleft()
        if queue:
            heapq.heappush(heap, (shares.dominant_share(project), queue[0].run, project))


class _SchedulingPass:
    def __init__(self, state: SchedulerInput) -> None:
        self._pending, self._allocations = state.pending, state.allocations
        self._capacity = FreeCapacity.after(state.hosts, state.allocations)
        self._shares = ProjectShares(state.projects, self._capacity.pool_totals(), state.allocations)
        self._affinity = BitstreamAffinity(self._capacity, state.pending)
        self._preemptor = Preemptor(state.allocations, self._capacity, self._shares)
        self._decisions = Decisions(preempt=self._preemptor.preempted)
        self._capacity_before: dict[int, HostCapacity] = {}  # of the hosts on which jobs start
        self._started_in_turn: list[int] = []
        self._first_blocked: dict[int, PendingJob] = {}  # each project's first job that had to wait
        self._blocked_reasons: dict[int, str] = {}  # by run
        self._preempting_runs: list[int] = []
        # Many jobs have equal requests, so these messages are made once for each.
        self._unschedulable_reasons: dict[tuple[ResourceRequest, int], str] = {}
        self._no_capacity_reasons: dict[ResourceRequest, str] = {}

    def decide(self) -> Decisions:
        shares, settled = self._shares, set()
        # A job keeps the capacity that was freed for it, however the shares have shifted since.
        for job in self._pending:
            if job.awaits_preemption and self._schedule(job, is_in_turn=False):
                settled.add(job.run)
        fpga_jobs = _in_fair_order((job for job in self._affinity.jobs if job.run not in settled), shares)
        for job, grant in self._affinity.grants_out_of_turn(fpga_jobs):
            if shares.is_within_quota(job.project, job.request.resources):
                self._start(job, [grant], is_in_turn=False)
                settled.add(job.run)
        for job in _in_fair_order((job for job in self._pending if job.run not in settled), shares):
            self._schedule(job, is_in_turn=True)
        self._protect_starved_jobs()
        self._assign_queue_positions()
        return self._decisions

    def _schedule(self, job: PendingJob, is_in_turn: bool) -> bool:
        """Starts the job, preempts for it, or finds it unschedulable. Returns False if it is blocked instead.

        A job is in turn when the fair order has reached it. Only then can other jobs be said to overtake it.
        """
        capacity, request = self._capacity, job.request
        if job.other_requests:
            return self._schedule_gang(job, is_in_turn)
        is_within_quota = self._shares.is_within_quota(job.project, request.resources)
        finder = self._affinity if request.bitstreams else capacity
        grant = finder.find_grant(request) if is_within_quota else None
        if grant is None:
            return self._preempt_or_wait(job, is_in_turn, is_within_quota, [])
        if request.bitstreams and self._affinity.should_wait_for_busy_board(job, grant):
            self._blocked_reasons[job.run] = "Waiting a little for a busy board that already holds its bitstream."
            return False
        self._start(job, [grant], is_in_turn)
        return True

    def _schedule_gang(self, job: PendingJob, is_in_turn: bool) -> bool:
        """A split run gets all of its devices or none."""
        total = Resources.combine(request.resources for request in job.requests)
        is_within_quota = self._shares.is_within_quota(job.project, total)
        if is_within_quota and self._capacity.fits(job.requests):
            self._start(job, [self._capacity.grant_for(request) for request in job.requests], is_in_turn)
            return True
        # From here on the job is represented by its request on a host that lacks capacity, if there is one.
        requests = self._capacity.sum_by_host(job.requests)
        return self._preempt_or_wait(job._replace(request=requests[0]), is_in_turn, is_within_quota, requests)

    def _preempt_or_wait(
        self, job: PendingJob, is_in_turn: bool, is_within_quota: bool, host_requests: list[ResourceRequest]
    ) -> bool:
        """Returns False if the job is blocked, as `_schedule` does."""
        request, limits = job.request, self._shares.projects[job.project]
        key = request, job.project
        if key not in self._unschedulable_reasons:
            self._unschedulable_reasons[key] = wait_reasons.explain_unschedulable(request, limits, self._capacity)
        if reason := self._unschedulable_reasons[key]:
            self._decisions.wait[job.run] = QueueStatus(reason)
            return True

        is_within_limit = job.awaits_preemption or len(self._preempting_runs) < _MAX_PREEMPTING_JOBS
        may_preempt = is_within_limit and job.project not in self._first_blocked
        if may_preempt and self._preemptor.preempt_for(job, is_within_quota, host_requests):
            self._decisions.awaiting_preemption.add(job.run)
            self._preempting_runs.append(job.run)
            return True

        if is_in_turn:
            self._first_blocked.setdefault(job.project, job)
            if request not in self._no_capacity_reasons:
                self._no_capacity_reasons[request] = wait_reasons.explain_no_capacity(request, self._capacity)
            at_quota = f"Waiting for other runs of {limits.name} to end: it is at its quota."
            self._blocked_reasons[job.run] = self._no_capacity_reasons[request] if is_within_quota else at_quota
        return False

    def _start(self, job: PendingJob, grants: list[Grant], is_in_turn: bool) -> None:
        capacity = self._capacity
        hosts = [capacity.host_index[grant.host] for grant in grants]
        overtook = frozenset(
            blocked.run
            for blocked in self._first_blocked.values()
            if blocked.project == job.project
            or not capacity.usable_devices(blocked.request.devices).keys().isdisjoint(hosts)
        )
        self._decisions.start[job.run] = grants[0]._replace(overtook=overtook)
        if is_in_turn:
            self._started_in_turn.append(job.run)
        for request, grant, host in zip(job.requests, grants, hosts, strict=True):
            if host not in self._capacity_before:
                self._capacity_before[host] = capacity.per_host[host].copy()
            capacity.reserve(request.resources, grant)
            self._shares.add(job.project, request.resources)

    def _protect_starved_jobs(self) -> None:
        """Projects with lower shares go first, but their small jobs could keep a large one from ever finding a gap.

        So once a project has long started nothing but backfill, a later job that takes a gap too small for its first
        blocked job counts as overtaking that job.
        """
        starved, capacity, starts = dict(self._first_blocked), self._capacity, self._decisions.start
        for allocation in self._allocations:
            job = starved.get(allocation.project)
            if job and allocation.age_seconds < _STARVATION_SECONDS and job.run not in allocation.grant.overtook:
                del starved[allocation.project]
        for job in starved.values():
            if not self._shares.is_within_quota(job.project, job.request.resources):
                continue
            usable = capacity.usable_devices(job.request.devices)
            for run in self._started_in_turn:
                grant = starts[run]
                host = capacity.host_index[grant.host]
                if run <= job.run or host not in usable:
                    continue
                if not self._capacity_before[host].choose_devices(job.request.resources, usable[host]):
                    starts[run] = grant._replace(overtook=grant.overtook | {job.run})

    def _assign_queue_positions(self) -> None:
        waits = self._decisions.wait
        for position, run in enumerate(self._preempting_runs, 1):
            waits[run] = QueueStatus("Waiting for other runs to save a checkpoint and make room.", position)
        blocked = _in_fair_order((job for job in self._pending if job.run in self._blocked_reasons), self._shares)
        for position, job in enumerate(blocked, 1 + len(self._preempting_runs)):
            waits[job.run] = QueueStatus(self._blocked_reasons[job.run], position)
            self._shares.add(job.project, job.request.resources)
