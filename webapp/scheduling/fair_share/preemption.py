"""Choosing the runs that save a checkpoint and go back to the queue, so that another can start."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from triga.core.board_inventory import DEFAULT_REPROGRAM_SECONDS
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.fair_share.bitstream_affinity import AFFINITY_FACTOR
from triga.webapp.scheduling.fair_share.shares import Shares
from triga.webapp.scheduling.resources import Allocation, Grant, PendingJob, ResourceRequest

SETTLING_SECONDS = 60.0  # a run is not preempted for fairness before it has had this long
_SETTLING_ON_A_BOARD = AFFINITY_FACTOR * DEFAULT_REPROGRAM_SECONDS  # which might then be programmed twice
_MOST_HOSTS_TRIED = 32
_RECALLED = "it had spread over idle devices, which another run now needs"


class Preemptor:
    def __init__(
        self, running: Sequence[Allocation], room: FreeCapacity, shares: Shares, chosen: dict[int, str]
    ) -> None:
        self._running = running
        self._room = room
        self._shares = shares
        self._chosen = chosen
        self._spoken_for: set[int] = set()  # their room is promised

    def make_room(self, waiting: PendingJob, is_within_quota: bool, needs: Sequence[ResourceRequest] = ()) -> bool:
        """Whether there will be room. If so, it is kept from every other run. A split run `needs` it on each host."""
        if not self._running:
            return False
        parts = [waiting._replace(request=need) for need in needs] or [waiting]
        if is_within_quota:
            plans = [plan for part in parts if (plan := self._best_plan(part))]
            if len(plans) < len(parts):
                return False
            for part, plan in zip(parts, plans, strict=True):
                self._carry_out(part, *plan)
        elif needs or not self._within_quota(waiting):
            return False
        for part in parts:
            self._shares.add(part.project, part.request.resources)
        return True

    def _best_plan(self, waiting: PendingJob) -> tuple[list[Allocation], Grant] | None:
        suited = self._room.usable_devices(waiting.request.devices)
        plans = [plan for place in self._lenders if place in suited and (plan := self._recall(waiting, place))]
        plans += [plan for place in self._likely_hosts(waiting) if (plan := self._plan(waiting, place))]
        return min(plans, key=lambda plan: len({each.run for each in plan[0] if not each.is_stopping}), default=None)

    def _recall(self, waiting: PendingJob, place: int) -> tuple[list[Allocation], Grant] | None:
        """From runs that spread over idle room. They will need again what they asked for, so only the rest counts."""
        demand, devices = waiting.request.resources, self._room.usable_devices(waiting.request.devices)[place]
        free, victims = self._room.per_host[place].copy(), []
        for run, roles in self._lenders[place].items():
            for each in roles if run not in self._spoken_for and not free.choose_devices(demand, devices) else ():
                assert each.guaranteed
                free.add(each.resources, each.grant.devices, 1)
                free.add(each.guaranteed, each.grant.devices, -1)
                victims.append(each)
        found = free.choose_devices(demand, devices)
        return (victims, Grant(self._room.hosts[place].id, found)) if found else None

    def _carry_out(self, waiting: PendingJob, victims: list[Allocation], grant: Grant) -> None:
        room, demand = self._room, waiting.request.resources
        self._evict(victims, waiting)
        # It keeps what is free now, and no more: the victims' room comes on top, once they have gone.
        free = room.per_host[room.host_index[grant.host]]
        before = free.copy()
        for victim in victims:
            free.add(victim.resources, victim.grant.devices, 1)
        room.reserve(demand, grant)
        free.cores, free.memory = min(free.cores, before.cores), min(free.memory, before.memory)
        for device, left in free.accelerators.items():
            left[:] = map(min, left, before.accelerators[device])

    def _within_quota(self, waiting: PendingJob) -> bool:
        """Only if a host then has room too, or the victims would start again, and be evicted again."""
        room, demand = self._room, waiting.request.resources
        suited = room.usable_devices(waiting.request.devices)
        has_room_anyway = room.find_grant(waiting.request) is not None

        def suffice(some: Sequence[Allocation]) -> bool:
            if not self._shares.allows(waiting.project, demand, *(each.resources for each in some)):
                return False
            freed: dict[int, HostCapacity] = {}
            for each in some if not has_room_anyway else ():
                if (place := room.host_index.get(each.grant.host, -1)) in suited:
                    freed.setdefault(place, room.per_host[place].copy()).add(each.resources, each.grant.devices, 1)
            return has_room_anyway or any(free.choose_devices(demand, suited[place]) for place, free in freed.items())

        own = (each for each in self._running if each.project == waiting.project)
        candidates = sorted((each for each in own if self._why(waiting, each, ())), key=_cheapest_first)
        count = bisect_left(range(len(candidates) + 1), True, key=lambda count: suffice(candidates[:count]))
        if count > len(candidates):
            return False
        victims = candidates[:count]
        for victim in victims[-2::-1]:  # spare those that turned out not to be in the way
            if suffice(rest := [each for each in victims if each is not victim]):
                victims = rest
        self._evict(victims, waiting)
        return True

    def _plan(self, waiting: PendingJob, place: int) -> tuple[list[Allocation], Grant] | None:
        demand, devices = waiting.request.resources, self._room.usable_devices(waiting.request.devices)[place]
        free = self._room.per_host[place].copy()
        victims: list[Allocation] = []
        for candidate in self._by_host.get(place, ()):
            if free.choose_devices(demand, devices):
                break
            if self._why(waiting, candidate, victims):
                victims.append(candidate)
                free.add(candidate.resources, candidate.grant.devices, 1)
        if not free.choose_devices(demand, devices):
            return None
        for victim in victims[::-1]:  # spare those that turned out not to be in the way
            free.add(victim.resources, victim.grant.devices, -1)
            if free.choose_devices(demand, devices):
                victims.remove(victim)
            else:
                free.add(victim.resources, victim.grant.devices, 1)
        return victims, Grant(self._room.hosts[place].id, free.choose_devices(demand, devices) or ())

    def _why(self, waiting: PendingJob, other: Allocation, with_it: Sequence[Allocation]) -> str:
        """The ground on which `other` gives way, if there is one."""
        is_own = other.project == waiting.project
        if other.run in self._spoken_for:
            return ""
        if other.is_stopping:
            return "it is leaving"
        if is_own and other.priority != waiting.priority:
            return "a run of higher priority needed its room" if other.priority < waiting.priority else ""
        if waiting.run in other.grant.overtook:
            return "it had gone ahead of a larger run, which can now start"
        if is_own or other.age_seconds < (_SETTLING_ON_A_BOARD if other.resources.kind == "fpga" else SETTLING_SECONDS):
            return ""
        # Its project must stay at least as well off as the other becomes, or the two would take turns for ever.
        runs = {each.run for each in (*with_it, other) if each.project == other.project}
        losses = [(each.resources, -1) for run in runs for each in self._roles[run]]
        if self._shares.dominant(other.project, *losses) >= self._shares.dominant(
            waiting.project, (waiting.request.resources, 1)
        ):
            return "its project held more than its fair share"
        return ""

    def _evict(self, victims: list[Allocation], waiting: PendingJob) -> None:
        grounds = [self._why(waiting, victim, ()) for victim in victims]
        for victim, ground in zip(victims, grounds, strict=True):
            if victim.run in self._spoken_for:  # by another of its roles
                continue
            if not victim.is_stopping:
                self._chosen[victim.run] = f"Preempted: {ground or _RECALLED}."
            self._spoken_for.add(victim.run)
            for each in self._roles[victim.run]:
                self._shares.release(each.project, each.resources)

    def _likely_hosts(self, waiting: PendingJob) -> list[int]:
        """Those where the runs that might give way would free enough in sum, the nearest to fitting first."""
        room, demand, shares = self._room, waiting.request.resources, self._shares
        place, project, priority, seconds, leaving, run, *held = self._table
        after = shares.dominant(waiting.project, (demand, 1))
        richer = [each for each in shares.projects if each != waiting.project and shares.dominant(each) > after]
        might = (leaving > 0) | ((project == waiting.project) & (priority < waiting.priority))
        might |= np.isin(project, richer) & (seconds >= SETTLING_SECONDS)
        might[self._overtakers.get(waiting.run, [])] = True
        might &= (place >= 0) & ~np.isin(run, list(self._spoken_for))
        possible, shortfall = room.large_enough(waiting.request), np.zeros(len(room.hosts))
        needed = (demand.cores, demand.memory, demand.accelerator_count * demand.share)
        for left, each, amount in zip(room.left()[[0, 1, 3]], held, needed, strict=True):
            possible &= left + np.bincount(place[might], each[might], len(room.hosts)) >= amount
            coming = np.bincount(place[might], (each * leaving)[might], len(room.hosts))
            shortfall += np.maximum(0, amount - left - coming) / max(1, amount)
        places = possible.nonzero()[0]
        return [int(each) for each in places[shortfall[places].argsort(kind="stable")[:_MOST_HOSTS_TRIED]]]

    @cached_property
    def _table(self) -> NDArray[np.int64]:
        rows = [
            (
                self._room.host_index.get(it.grant.host, -1), it.project, it.priority, int(it.age_seconds), it.is_stopping,
                it.run, it.resources.cores, it.resources.memory, it.resources.accelerator_count * it.resources.share,
            )
            for it in self._running
        ]  # fmt: skip
        return np.array(rows, np.int64).T.copy()

    @cached_property
    def _by_host(self) -> dict[int, list[Allocation]]:
        by_host: dict[int, list[Allocation]] = {}
        for each in sorted(self._running, key=_cheapest_first):
            by_host.setdefault(self._room.host_index.get(each.grant.host, -1), []).append(each)
        return by_host

    @cached_property
    def _roles(self) -> dict[int, list[Allocation]]:
        roles: dict[int, list[Allocation]] = {}
        for each in self._running:
            roles.setdefault(each.run, []).append(each)
        return roles

    @cached_property
    def _lenders(self) -> dict[int, dict[int, list[Allocation]]]:
        """By host and run, the roles that hold more than was asked for."""
        lenders: dict[int, dict[int, list[Allocation]]] = {}
        for each in sorted((each for each in self._running if each.guaranteed), key=_cheapest_first):
            lenders.setdefault(self._room.host_index.get(each.grant.host, -1), {}).setdefault(each.run, []).append(each)
        return lenders

    @cached_property
    def _overtakers(self) -> dict[int, list[int]]:
        overtakers: dict[int, list[int]] = {}
        for index, each in enumerate(self._running):
            for run in each.grant.overtook:
                overtakers.setdefault(run, []).append(index)
        return overtakers


def _cheapest_first(running: Allocation) -> tuple[bool, int, float]:
    return not running.is_stopping, running.priority, running.age_seconds
