"""A discrete-event simulation that runs a trace of jobs through a real scheduler."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from triga.webapp.scheduling.jobs import Allocation, Decisions, Grant, PendingJob, Scheduler, SchedulerInput
from triga.webapp.scheduling.resources import PoolDevice, PoolHost, ProjectLimits

_TICK_SECONDS = 60.0
# While a job may be waiting for a board with its bitstream, the scheduler is called this often, and for this long.
_FPGA_TICK_SECONDS, _FPGA_WAIT_SECONDS = 5.0, 600.0


class SimulatedJob(NamedTuple):
    job: PendingJob
    arrival: float
    work_seconds: float
    bitstream: str = ""  # Its board must load this first, whether or not the scheduler knows.


class AllocationSpan(NamedTuple):
    allocation: Allocation
    start: float
    end: float


@dataclass
class SimulationResult:
    spans: list[AllocationSpan] = field(default_factory=list)
    finished: dict[int, float] = field(default_factory=dict)  # the time, by run
    preemptions: int = 0
    reprogrammings: int = 0


def simulate(
    scheduler: Scheduler,
    hosts: Sequence[PoolHost],
    projects: Mapping[int, ProjectLimits],
    trace: Sequence[SimulatedJob],
    checkpoint_seconds: float = 30.0,
) -> SimulationResult:
    """A preempted run loses no work, and holds its allocation for `checkpoint_seconds` without doing any."""
    return _Simulation(hosts, trace, checkpoint_seconds).run(scheduler, projects)


class _Simulation:
    def __init__(self, hosts: Sequence[PoolHost], trace: Sequence[SimulatedJob], checkpoint_seconds: float) -> None:
        self._result = SimulationResult()
        self._hosts = hosts
        self._checkpoint_seconds = checkpoint_seconds
        self._trace = {entry.job.run: entry for entry in trace}
        self._work_left = {entry.job.run: entry.work_seconds for entry in trace}
        self._pending: dict[int, PendingJob] = {}
        self._spans: dict[int, AllocationSpan] = {}
        self._programmed: dict[int, tuple[str, float]] = {}  # the bitstream and the time, by device
        self._now = self._next_fpga_tick = 0.0
        self._tie_breaker = itertools.count()
        self._events = sorted((entry.arrival, next(self._tie_breaker), "arrive", entry.job.run) for entry in trace)

    def run(self, scheduler: Scheduler, projects: Mapping[int, ProjectLimits]) -> SimulationResult:
        while self._events:
            self._advance_clock()
            if not self._pending:
                continue
            allocations = [held._replace(age_seconds=self._now - start) for held, start, _ in self._spans.values()]
            pending = [self._with_wait(job) if job.request.bitstreams else job for job in self._pending.values()]
            state = SchedulerInput(self._current_hosts(), projects, allocations, pending)
            self._apply(scheduler(state), state)
        return self._result

    def _advance_clock(self) -> None:
        self._now = self._events[0][0]
        while self._events and self._events[0][0] == self._now:
            _, _, kind, run = heapq.heappop(self._events)
            if kind == "arrive":
                self._pending[run] = self._trace[run].job
            elif kind == "end" and run in self._spans and self._spans[run].end == self._now:
                self._end_span(run)

    def _apply(self, decisions: Decisions, state: SchedulerInput) -> None:
        now = self._now
        for run, grant in decisions.start.items():
            job = self._pending.pop(run)
            allocation = Allocation(run, job.project, job.request.resources, grant, job.priority)
            end = now + self._program_board(run, grant, state.hosts) + self._work_left[run]
            self._set_span(AllocationSpan(allocation, now, end))
        may_await_board = any(job.request.bitstreams and job.wait_seconds < _FPGA_WAIT_SECONDS for job in state.pending)
        if may_await_board and now >= self._next_fpga_tick:
            self._next_fpga_tick = now + _FPGA_TICK_SECONDS
            self._add_event(self._next_fpga_tick, "tick")
        if decisions.start:  # A run's age can change a decision when nothing else has changed.
            self._add_event(now + _TICK_SECONDS, "tick")
        for run in decisions.preempt:
            allocation, start, end = self._spans[run]
            self._work_left[run] = min(self._work_left[run], end - now)
            self._set_span(AllocationSpan(allocation._replace(is_stopping=True), start, now + self._checkpoint_seconds))
            self._result.preemptions += 1
        for run, job in self._pending.items():
            if job.awaits_preemption != (run in decisions.awaiting_preemption):
                self._pending[run] = job._replace(awaits_preemption=not job.awaits_preemption)

    def _with_wait(self, job: PendingJob) -> PendingJob:
        return job._replace(wait_seconds=self._now - self._trace[job.run].arrival)

    def _program_board(self, run: int, grant: Grant, hosts: Sequence[PoolHost]) -> float:
        """Loads the run's bitstream if that is needed, and returns the seconds that it takes."""
        bitstream = self._trace[run].bitstream
        if not bitstream:
            return 0
        board = next(device.board for host in hosts for device in host.accelerators if device.id in grant.devices)
        assert board
        if board.loaded == bitstream:
            return 0
        self._programmed[grant.devices[0]] = bitstream, self._now
        self._result.reprogrammings += 1
        return board.reprogram_seconds

    def _current_hosts(self) -> Sequence[PoolHost]:
        if not self._programmed:
            return self._hosts
        return [host._replace(accelerators=list(map(self._as_programmed, host.accelerators))) for host in self._hosts]

    def _as_programmed(self, device: PoolDevice) -> PoolDevice:
        if not (device.board and device.id in self._programmed):
            return device
        bitstream, since = self._programmed[device.id]
        changes = {"loaded": bitstream, "loaded_seconds": self._now - since}
        return device._replace(board=device.board.model_copy(update=changes))

    def _add_event(self, time: float, kind: str, run: int = 0) -> None:
        heapq.heappush(self._events, (time, next(self._tie_breaker), kind, run))

    def _set_span(self, span: AllocationSpan) -> None:
        self._spans[span.allocation.run] = span
        self._add_event(span.end, "end", span.allocation.run)

    def _end_span(self, run: int) -> None:
        span = self._spans.pop(run)
        self._result.spans.append(span)
        if span.allocation.is_stopping:
            self._pending[run] = self._trace[run].job
        else:
            self._result.finished[run] = self._now
