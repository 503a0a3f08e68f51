"""Plays a workload through a real scheduler, in simulated time."""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from triga.webapp.scheduling.resources import (
    Allocation,
    Grant,
    PendingJob,
    PoolDevice,
    PoolHost,
    ProjectLimits,
    Scheduler,
    SchedulerInput,
)

_TICK_SECONDS = 60.0
_GLANCE_SECONDS, _PATIENCE_SECONDS = 5.0, 600.0  # while a run may be waiting for a ready board


class SimulatedJob(NamedTuple):
    job: PendingJob
    arrival: float
    work_seconds: float  # of work
    bitstream: str = ""  # which a board must be given first, whether or not its scheduler knows


class AllocationSpan(NamedTuple):
    """A stretch in which a run held its room."""

    allocation: Allocation
    start: float
    end: float


@dataclass
class SimulationResult:
    spans: list[AllocationSpan] = field(default_factory=list)
    finished: dict[int, float] = field(default_factory=dict)
    preemptions: int = 0
    reprogrammings: int = 0


def simulate(
    scheduler: Scheduler,
    hosts: Sequence[PoolHost],
    projects: Mapping[int, ProjectLimits],
    tasks: Sequence[SimulatedJob],
    checkpoint_seconds: float = 30.0,
) -> SimulationResult:
    """A preempted run loses no work, and holds its room for `checkpoint_seconds` without doing any."""
    simulation = _Simulation(tasks, checkpoint_seconds)
    for situation in simulation.moments(hosts, projects):
        simulation.carry_out(scheduler, situation)
    return simulation.history


class _Simulation:
    def __init__(self, tasks: Sequence[SimulatedJob], checkpoint_seconds: float) -> None:
        self.history = SimulationResult()
        self._checkpoint_seconds = checkpoint_seconds
        self._tasks = {task.job.run: task for task in tasks}
        self._work = {task.job.run: task.work_seconds for task in tasks}
        self._waiting: dict[int, PendingJob] = {}
        self._stays: dict[int, AllocationSpan] = {}
        self._programmed: dict[int, tuple[str, float]] = {}  # by board: with what, and when
        self._now = self._glance = 0.0
        self._order = itertools.count()
        self._events = sorted((task.arrival, next(self._order), "arrive", task.job.run) for task in tasks)

    def moments(self, hosts: Sequence[PoolHost], projects: Mapping[int, ProjectLimits]) -> Iterator[SchedulerInput]:
        while self._events:
            self._now = now = self._events[0][0]
            while self._events and self._events[0][0] == now:
                _, _, kind, run = heapq.heappop(self._events)
                if kind == "arrive":
                    self._waiting[run] = self._tasks[run].job
                elif kind == "leave" and run in self._stays and self._stays[run].end == now:
                    self._leave(run)
            if self._waiting:
                running = [stay.allocation._replace(age_seconds=now - stay.start) for stay in self._stays.values()]
                yield SchedulerInput(
                    self._as_programmed(hosts) if self._programmed else hosts,
                    projects,
                    running,
                    [self._aged(it) if it.request.bitstreams else it for it in self._waiting.values()],
                )

    def carry_out(self, scheduler: Scheduler, situation: SchedulerInput) -> None:
        decisions, now = scheduler(situation), self._now
        for run, grant in decisions.start.items():
            waiting = self._waiting.pop(run)
            running = Allocation(run, waiting.project, waiting.request.resources, grant, waiting.priority)
            self._stay(AllocationSpan(running, now, now + self._program(run, grant, situation) + self._work[run]))
        if (
            any(it.request.bitstreams and it.wait_seconds < _PATIENCE_SECONDS for it in situation.pending)
            and now >= self._glance
        ):
            heapq.heappush(self._events, (glance := now + _GLANCE_SECONDS, next(self._order), "look", 0))
            self._glance = glance
        if decisions.start:  # a run's age can change a decision, when nothing else has changed
            heapq.heappush(self._events, (now + _TICK_SECONDS, next(self._order), "look", 0))
        for run in decisions.preempt:
            running, start, end = self._stays[run]
            self._work[run] = min(self._work[run], end - now)
            self._stay(AllocationSpan(running._replace(is_stopping=True), start, now + self._checkpoint_seconds))
            self.history.preemptions += 1
        for run, waiting in self._waiting.items():
            if waiting.awaits_preemption != (run in decisions.awaiting_preemption):
                self._waiting[run] = waiting._replace(awaits_preemption=not waiting.awaits_preemption)

    def _aged(self, waiting: PendingJob) -> PendingJob:
        return waiting._replace(wait_seconds=self._now - self._tasks[waiting.run].arrival)

    def _program(self, run: int, grant: Grant, situation: SchedulerInput) -> float:
        """The seconds that it takes."""
        if not (name := self._tasks[run].bitstream):
            return 0
        board = next(it.board for host in situation.hosts for it in host.accelerators if it.id in grant.devices)
        assert board
        if board.loaded == name:
            return 0
        self._programmed[grant.devices[0]] = name, self._now
        self.history.reprogrammings += 1
        return board.reprogram_seconds

    def _as_programmed(self, hosts: Sequence[PoolHost]) -> list[PoolHost]:
        def now(device: PoolDevice) -> PoolDevice:
            if not (device.board and device.id in self._programmed):
                return device
            name, since = self._programmed[device.id]
            facts = {"loaded": name, "loaded_seconds": self._now - since}
            return device._replace(board=device.board.model_copy(update=facts))

        return [host._replace(accelerators=[*map(now, host.accelerators)]) for host in hosts]

    def _stay(self, stay: AllocationSpan) -> None:
        self._stays[stay.allocation.run] = stay
        heapq.heappush(self._events, (stay.end, next(self._order), "leave", stay.allocation.run))

    def _leave(self, run: int) -> None:
        self.history.spans.append(stay := self._stays.pop(run))
        if stay.allocation.is_stopping:
            self._waiting[run] = self._tasks[run].job
        else:
            self.history.finished[run] = self._now
