"""Which waiting runs start where, and which runs make room. It decides, and performs nothing.

The project with the lowest dominant share for its weight goes next (Ghodsi et al., 2011), with its most urgent run.
A run that does not fit holds up no other, but may take back the room of those that overtook it. So backfill needs no
estimate of how long a run lasts, and a large run waits only for the runs that were there before it.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

from triga.webapp.planning import reasons
from triga.webapp.planning.affinity import Boards
from triga.webapp.planning.preemption import Preemptor
from triga.webapp.planning.room import Free, Room
from triga.webapp.planning.shares import Shares
from triga.webapp.planning.views import Ask, Decisions, Demand, Grant, Situation, Wait, Waiting

_MOST_PROMISES = 64  # in one pass
PATIENCE_SECONDS = 600.0


def fair_share(situation: Situation) -> Decisions:
    return _Pass(situation).decide()


def first_come_first_served(situation: Situation) -> Decisions:
    """The baseline: strictly in order, with no weights, quotas or priorities."""
    room, decisions = Room.left_by(situation.hosts, situation.running), Decisions()
    for waiting in sorted(situation.waiting, key=lambda each: each.run):
        if grant := room.find(waiting.ask):
            room.take(waiting.ask.demand, grant)
            decisions.start[waiting.run] = grant
        elif room.large_enough(waiting.ask).any():
            break
    return decisions


def _in_turn(queue: Iterable[Waiting], shares: Shares) -> Iterator[Waiting]:
    """The caller may add to the share of the run's project before it takes the next."""
    lines: dict[int, deque[Waiting]] = {}
    for waiting in sorted(queue, key=lambda each: (-each.priority, each.run)):
        lines.setdefault(waiting.project, deque()).append(waiting)
    turns = sorted((shares.dominant(project), line[0].run, project) for project, line in lines.items())
    while turns:
        project = heapq.heappop(turns)[-1]
        yield (line := lines[project]).popleft()
        if line:
            heapq.heappush(turns, (shares.dominant(project), line[0].run, project))


class _Pass:
    def __init__(self, situation: Situation) -> None:
        self._waiting, self._running = situation.waiting, situation.running
        self._free_before: dict[int, Free] = {}  # of the hosts on which runs start
        self._started_in_turn: list[int] = []
        self._room = Room.left_by(situation.hosts, situation.running)
        self._shares = Shares(situation.projects, self._room.total(), situation.running)
        self._decisions = Decisions()
        self._boards = Boards(self._room, situation.waiting)
        self._preemptor = Preemptor(situation.running, self._room, self._shares, self._decisions.preempt)
        self._heads: dict[int, Waiting] = {}  # each project's first run that was passed over
        self._blocked: dict[int, str] = {}
        self._promised: list[Waiting] = []
        self._hopeless: dict[tuple[Ask, int], str] = {}
        self._wanted: dict[Ask, str] = {}

    def decide(self) -> Decisions:
        # Room that was made for a run is its own, however the shares have shifted since.
        served = {each.run for each in self._waiting if each.promised and self._serve(each, is_its_turn=False)}
        for_boards = _in_turn((each for each in self._boards.waiting if each.run not in served), self._shares)
        for waiting, grant in self._boards.out_of_turn(for_boards):
            if self._shares.allows(waiting.project, waiting.ask.demand):
                self._start(waiting, [grant], is_its_turn=False)
                served.add(waiting.run)
        for waiting in _in_turn((each for each in self._waiting if each.run not in served), self._shares):
            self._serve(waiting, is_its_turn=True)
        self._note_overtaking_by_poorer_projects()

        waits = self._decisions.wait
        for place, waiting in enumerate(self._promised, 1):
            waits[waiting.run] = Wait("Waiting for other runs to save a checkpoint and make room.", place)
        line = _in_turn((each for each in self._waiting if each.run in self._blocked), self._shares)
        for place, waiting in enumerate(line, 1 + len(self._promised)):
            waits[waiting.run] = Wait(self._blocked[waiting.run], place)
            self._shares.add(waiting.project, waiting.ask.demand)
        return self._decisions

    def _note_overtaking_by_poorer_projects(self) -> None:
        """They go first, which is fair. But their small runs could keep a large one from ever finding a gap.

        So once its project has long started nothing but backfill, the gaps that were too small for it count as its own.
        """
        heads, room, started = dict(self._heads), self._room, self._decisions.start
        for each in self._running:
            head = heads.get(each.project)
            if head and each.seconds < PATIENCE_SECONDS and head.run not in each.grant.overtook:
                del heads[each.project]
        for head in heads.values():
            suited = room.suited(head.ask.devices)
            for run in self._started_in_turn if self._shares.allows(head.project, head.ask.demand) else ():
                place = room.place_of[(grant := started[run]).host]
                if (
                    run > head.run
                    and place in suited
                    and not self._free_before[place].fit(head.ask.demand, suited[place])
                ):
                    started[run] = grant._replace(overtook=grant.overtook | {head.run})

    def _serve(self, waiting: Waiting, is_its_turn: bool) -> bool:
        ask, project, room = waiting.ask, waiting.project, self._room
        needs, find = [], self._boards.find if ask.bitstreams else room.find
        if waiting.others:  # all of its devices or none
            asks = (ask, *waiting.others)
            is_within_quota = self._shares.allows(project, Demand.total(each.demand for each in asks))
            if room.fits(asks) and is_within_quota:
                return self._start(waiting, room.grants_for(asks), is_its_turn)
            needs = sorted(room.needs_by_host(asks), key=lambda each: not each[1])
            waiting = waiting._replace(ask=(ask := needs[0][0]))
        elif (is_within_quota := self._shares.allows(project, ask.demand)) and (grant := find(ask)):
            if ask.bitstreams and self._boards.had_better_wait(waiting, grant):
                self._blocked[waiting.run] = "Waiting a little for a busy board that already holds its bitstream."
                return False
            return self._start(waiting, [grant], is_its_turn)

        if (ask, project) not in self._hopeless:
            self._hopeless[ask, project] = reasons.hopeless(ask, self._shares.projects[project], room)
        if hopeless := self._hopeless[ask, project]:
            self._decisions.wait[waiting.run] = Wait(hopeless)
            return True
        may_preempt = project not in self._heads and (waiting.promised or len(self._promised) < _MOST_PROMISES)
        if may_preempt and self._preemptor.make_room(waiting, is_within_quota, [need for need, _ in needs]):
            self._decisions.promised.add(waiting.run)
            self._promised.append(waiting)
            return True
        if is_its_turn:
            self._heads.setdefault(project, waiting)
            if ask not in self._wanted:
                self._wanted[ask] = reasons.wanted(ask, room)
            quota = f"Waiting for other runs of {self._shares.projects[project].name} to end: it is at its quota."
            self._blocked[waiting.run] = self._wanted[ask] if is_within_quota else quota
        return False

    def _start(self, waiting: Waiting, grants: list[Grant], is_its_turn: bool) -> bool:
        room, project = self._room, waiting.project
        places = [room.place_of[grant.host] for grant in grants]
        overtook = frozenset(
            head.run
            for head in self._heads.values()
            if head.project == project or not room.suited(head.ask.devices).keys().isdisjoint(places)
        )
        self._decisions.start[waiting.run] = grants[0]._replace(overtook=overtook)
        if is_its_turn:
            self._started_in_turn.append(waiting.run)
        for ask, grant, place in zip((waiting.ask, *waiting.others), grants, places, strict=True):
            if place not in self._free_before:
                self._free_before[place] = room.free[place].copy()
            room.take(ask.demand, grant)
            self._shares.add(project, ask.demand)
        return True
