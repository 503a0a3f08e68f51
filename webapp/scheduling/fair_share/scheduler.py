"""Which waiting runs start where, and which runs make room. It decides, and performs nothing.

The project with the lowest dominant share for its weight goes next (Ghodsi et al., 2011), with its most urgent run.
A run that does not fit holds up no other, but may take back the room of those that overtook it. So backfill needs no
estimate of how long a run lasts, and a large run waits only for the runs that were there before it.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

from triga.webapp.scheduling import wait_reasons
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.fair_share.bitstream_affinity import Boards
from triga.webapp.scheduling.fair_share.preemption import Preemptor
from triga.webapp.scheduling.fair_share.shares import Shares
from triga.webapp.scheduling.resources import (
    Decisions,
    Grant,
    PendingJob,
    QueueStatus,
    ResourceRequest,
    Resources,
    SchedulerInput,
)

_MOST_PROMISES = 64  # in one pass
PATIENCE_SECONDS = 600.0


def schedule_fair_share(situation: SchedulerInput) -> Decisions:
    return _Pass(situation).decide()


def schedule_fifo(situation: SchedulerInput) -> Decisions:
    """The baseline: strictly in order, with no weights, quotas or priorities."""
    room, decisions = FreeCapacity.after(situation.hosts, situation.allocations), Decisions()
    for waiting in sorted(situation.pending, key=lambda each: each.run):
        if grant := room.find_grant(waiting.request):
            room.reserve(waiting.request.resources, grant)
            decisions.start[waiting.run] = grant
        elif room.large_enough(waiting.request).any():
            break
    return decisions


def _in_turn(queue: Iterable[PendingJob], shares: Shares) -> Iterator[PendingJob]:
    """The caller may add to the share of the run's project before it takes the next."""
    lines: dict[int, deque[PendingJob]] = {}
    for waiting in sorted(queue, key=lambda each: (-each.priority, each.run)):
        lines.setdefault(waiting.project, deque()).append(waiting)
    turns = sorted((shares.dominant(project), line[0].run, project) for project, line in lines.items())
    while turns:
        project = heapq.heappop(turns)[-1]
        yield (line := lines[project]).popleft()
        if line:
            heapq.heappush(turns, (shares.dominant(project), line[0].run, project))


class _Pass:
    def __init__(self, situation: SchedulerInput) -> None:
        self._waiting, self._running = situation.pending, situation.allocations
        self._free_before: dict[int, HostCapacity] = {}  # of the hosts on which runs start
        self._started_in_turn: list[int] = []
        self._room = FreeCapacity.after(situation.hosts, situation.allocations)
        self._shares = Shares(situation.projects, self._room.pool_totals(), situation.allocations)
        self._decisions = Decisions()
        self._boards = Boards(self._room, situation.pending)
        self._preemptor = Preemptor(situation.allocations, self._room, self._shares, self._decisions.preempt)
        self._heads: dict[int, PendingJob] = {}  # each project's first run that was passed over
        self._blocked: dict[int, str] = {}
        self._promised: list[PendingJob] = []
        self._hopeless: dict[tuple[ResourceRequest, int], str] = {}
        self._wanted: dict[ResourceRequest, str] = {}

    def decide(self) -> Decisions:
        # Room that was made for a run is its own, however the shares have shifted since.
        served = {each.run for each in self._waiting if each.awaits_preemption and self._serve(each, is_its_turn=False)}
        for_boards = _in_turn((each for each in self._boards.waiting if each.run not in served), self._shares)
        for waiting, grant in self._boards.out_of_turn(for_boards):
            if self._shares.allows(waiting.project, waiting.request.resources):
                self._start(waiting, [grant], is_its_turn=False)
                served.add(waiting.run)
        for waiting in _in_turn((each for each in self._waiting if each.run not in served), self._shares):
            self._serve(waiting, is_its_turn=True)
        self._note_overtaking_by_poorer_projects()

        waits = self._decisions.wait
        for place, waiting in enumerate(self._promised, 1):
            waits[waiting.run] = QueueStatus("Waiting for other runs to save a checkpoint and make room.", place)
        line = _in_turn((each for each in self._waiting if each.run in self._blocked), self._shares)
        for place, waiting in enumerate(line, 1 + len(self._promised)):
            waits[waiting.run] = QueueStatus(self._blocked[waiting.run], place)
            self._shares.add(waiting.project, waiting.request.resources)
        return self._decisions

    def _note_overtaking_by_poorer_projects(self) -> None:
        """They go first, which is fair. But their small runs could keep a large one from ever finding a gap.

        So once its project has long started nothing but backfill, the gaps that were too small for it count as its own.
        """
        heads, room, started = dict(self._heads), self._room, self._decisions.start
        for each in self._running:
            head = heads.get(each.project)
            if head and each.age_seconds < PATIENCE_SECONDS and head.run not in each.grant.overtook:
                del heads[each.project]
        for head in heads.values():
            suited = room.usable_devices(head.request.devices)
            for run in self._started_in_turn if self._shares.allows(head.project, head.request.resources) else ():
                place = room.host_index[(grant := started[run]).host]
                if (
                    run > head.run
                    and place in suited
                    and not self._free_before[place].choose_devices(head.request.resources, suited[place])
                ):
                    started[run] = grant._replace(overtook=grant.overtook | {head.run})

    def _serve(self, waiting: PendingJob, is_its_turn: bool) -> bool:
        ask, project, room = waiting.request, waiting.project, self._room
        needs, find = [], self._boards.find if ask.bitstreams else room.find_grant
        if waiting.other_requests:  # all of its devices or none
            asks = (ask, *waiting.other_requests)
            is_within_quota = self._shares.allows(project, Resources.combine(each.resources for each in asks))
            if room.fits(asks) and is_within_quota:
                return self._start(waiting, room.grants_for(asks), is_its_turn)
            needs = sorted(room.needs_by_host(asks), key=lambda each: not each[1])
            waiting = waiting._replace(request=(ask := needs[0][0]))
        elif (is_within_quota := self._shares.allows(project, ask.resources)) and (grant := find(ask)):
            if ask.bitstreams and self._boards.had_better_wait(waiting, grant):
                self._blocked[waiting.run] = "Waiting a little for a busy board that already holds its bitstream."
                return False
            return self._start(waiting, [grant], is_its_turn)

        if (ask, project) not in self._hopeless:
            self._hopeless[ask, project] = wait_reasons.hopeless(ask, self._shares.projects[project], room)
        if hopeless := self._hopeless[ask, project]:
            self._decisions.wait[waiting.run] = QueueStatus(hopeless)
            return True
        may_preempt = project not in self._heads and (waiting.awaits_preemption or len(self._promised) < _MOST_PROMISES)
        if may_preempt and self._preemptor.make_room(waiting, is_within_quota, [need for need, _ in needs]):
            self._decisions.awaiting_preemption.add(waiting.run)
            self._promised.append(waiting)
            return True
        if is_its_turn:
            self._heads.setdefault(project, waiting)
            if ask not in self._wanted:
                self._wanted[ask] = wait_reasons.wanted(ask, room)
            quota = f"Waiting for other runs of {self._shares.projects[project].name} to end: it is at its quota."
            self._blocked[waiting.run] = self._wanted[ask] if is_within_quota else quota
        return False

    def _start(self, waiting: PendingJob, grants: list[Grant], is_its_turn: bool) -> bool:
        room, project = self._room, waiting.project
        places = [room.host_index[grant.host] for grant in grants]
        overtook = frozenset(
            head.run
            for head in self._heads.values()
            if head.project == project or not room.usable_devices(head.request.devices).keys().isdisjoint(places)
        )
        self._decisions.start[waiting.run] = grants[0]._replace(overtook=overtook)
        if is_its_turn:
            self._started_in_turn.append(waiting.run)
        for ask, grant, place in zip((waiting.request, *waiting.other_requests), grants, places, strict=True):
            if place not in self._free_before:
                self._free_before[place] = room.per_host[place].copy()
            room.reserve(ask.resources, grant)
            self._shares.add(project, ask.resources)
        return True
