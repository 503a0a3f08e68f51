"""What is free on each host, during one pass of a scheduler."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from triga.webapp.scheduling.resources import (
    MILLI,
    Allocation,
    Grant,
    PoolHost,
    ResourceRequest,
    Resources,
    ResourceTotals,
)


@dataclass(slots=True)
class HostCapacity:
    """One host's. A promise can take these below zero."""

    cores: int
    memory: int
    accelerators: dict[int, list[int]]  # share and memory

    @classmethod
    def idle(cls, host: PoolHost) -> "HostCapacity":
        return cls(host.cores, host.cpu.memory, {each.id: [MILLI, each.memory] for each in host.accelerators})

    def copy(self) -> "HostCapacity":
        return HostCapacity(self.cores, self.memory, {key: list(left) for key, left in self.accelerators.items()})

    def add(self, demand: Resources, devices: Sequence[int], sign: int) -> None:
        self.cores += sign * demand.cores
        self.memory += sign * demand.memory
        for device in devices if demand.accelerator_count else ():
            if left := self.accelerators.get(device):
                left[0] += sign * demand.share
                left[1] += sign * demand.accelerator_memory

    def choose_devices(self, demand: Resources, devices: Sequence[int]) -> tuple[int, ...] | None:
        """Which of `devices` it would take: the fullest that have room, so that whole ones stay whole."""
        if self.cores < demand.cores or self.memory < demand.memory:
            return None
        if not demand.accelerator_count:
            return tuple(devices)
        left = self.accelerators
        roomy = [it for it in devices if left[it][0] >= demand.share and left[it][1] >= demand.accelerator_memory]
        return (
            tuple(sorted(roomy, key=left.__getitem__)[: demand.accelerator_count])
            if len(roomy) >= demand.accelerator_count
            else None
        )


class FreeCapacity:
    """Hosts go by their place in `hosts`. Room only shrinks in a pass, so a full host is not tried again."""

    def __init__(self, hosts: Sequence[PoolHost]) -> None:
        self.hosts = hosts
        self.host_index = {host.id: place for place, host in enumerate(hosts)}
        self.per_host = [HostCapacity.idle(host) for host in hosts]
        self._capacity = np.array([(host.cores, host.cpu.memory) for host in hosts], np.int64).reshape(-1, 2).T.copy()
        self._left = np.empty((4, len(hosts)), np.int64)  # cores, memory, the largest share, all shares
        self._changed = set(range(len(hosts)))
        self._usable = {
            device.id: (place, device)
            for place, host in enumerate(hosts)
            for device in (host.cpu, *host.accelerators)
            if not device.unavailable_reason
        }
        self._suited: dict[frozenset[int], tuple[dict[int, list[int]], NDArray[np.int64]]] = {}
        self._searches: dict[ResourceRequest, tuple[int | None, Iterator[int]]] = {}

    @classmethod
    def after(cls, hosts: Sequence[PoolHost], running: Iterable[Allocation]) -> "FreeCapacity":
        room = cls(hosts)
        for each in running:
            room.reserve(each.resources, each.grant)
        return room

    def grants_for(self, asks: Iterable[ResourceRequest]) -> list[Grant]:
        """For asks that each name one device."""
        return [Grant(self.hosts[self._homes[device]].id, (device,)) for ask in asks for device in ask.devices]

    def fits(self, asks: Sequence[ResourceRequest]) -> bool:
        return not any(is_lacking for _, is_lacking in self.needs_by_host(asks))

    def needs_by_host(self, asks: Sequence[ResourceRequest]) -> Iterator[tuple[ResourceRequest, bool]]:
        """Their sum on each host, named by a device that lacks room if one does, and whether one does."""
        by_host: dict[int, list[ResourceRequest]] = {}
        for ask, grant in zip(asks, self.grants_for(asks), strict=True):
            by_host.setdefault(self.host_index[grant.host], []).append(ask)
        for place, there in by_host.items():
            whole, needs = Resources.combine(ask.resources for ask in there), []
            for devices in dict.fromkeys(ask.devices for ask in there):
                own = Resources.combine(ask.resources for ask in there if ask.devices == devices)
                need = ResourceRequest(own._replace(cores=whole.cores, memory=whole.memory), devices)
                needs.append((need, not self.per_host[place].choose_devices(need.resources, list(devices))))
            yield max(needs, key=lambda each: (each[1], each[0].resources.accelerator_count))

    @cached_property
    def _homes(self) -> dict[int, int]:
        return {it.id: place for place, host in enumerate(self.hosts) for it in (host.cpu, *host.accelerators)}

    def pool_totals(self) -> ResourceTotals:
        """Of what takes runs."""
        hosts = [self.hosts[place] for place in {place for place, _ in self._usable.values()}]
        kinds = [device.kind for _, device in self._usable.values()]
        cores, memory = sum(host.cores for host in hosts), sum(host.cpu.memory for host in hosts)
        return ResourceTotals(cores, memory, MILLI * kinds.count("gpu"), MILLI * kinds.count("fpga"))

    def reserve(self, demand: Resources, grant: Grant) -> None:
        if (place := self.host_index.get(grant.host)) is not None:
            self.per_host[place].add(demand, grant.devices, -1)
            self._changed.add(place)

    def usable_devices(self, devices: frozenset[int]) -> dict[int, list[int]]:
        """Those that take runs, by host."""
        return self._suitability(devices)[0]

    def large_enough(self, ask: ResourceRequest) -> NDArray[np.bool_]:
        """For each host, whether it has the cores, the memory and the number of devices, when it is empty."""
        demand, counts = ask.resources, self._suitability(ask.devices)[1]
        enough = (self._capacity[0] >= demand.cores) & (self._capacity[1] >= demand.memory)
        return np.asarray(enough & (counts >= max(1, demand.accelerator_count)))

    def left(self) -> NDArray[np.int64]:
        for place in self._changed:
            free = self.per_host[place]
            shares = [max(0, share) for share, _ in free.accelerators.values()]
            self._left[:, place] = free.cores, free.memory, max(shares, default=0), sum(shares)
        self._changed.clear()
        return self._left

    def find_grant(self, ask: ResourceRequest) -> Grant | None:
        if ask not in self._searches:
            candidates = self._candidates(ask)
            self._searches[ask] = next(candidates, None), candidates
        place, candidates = self._searches[ask]
        while place is not None:
            if devices := self.per_host[place].choose_devices(ask.resources, self.usable_devices(ask.devices)[place]):
                self._searches[ask] = place, candidates
                return Grant(self.hosts[place].id, devices)
            place = next(candidates, None)
        self._searches[ask] = None, candidates
        return None

    def _candidates(self, ask: ResourceRequest) -> Iterator[int]:
        """Preferred hosts first, then those that strand the fewest accelerators, then the fullest."""
        demand, (cores, memory, largest, shares) = ask.resources, self.left()
        possible = (cores >= demand.cores) & (memory >= demand.memory) & (self._suitability(ask.devices)[1] > 0)
        if demand.accelerator_count:
            possible &= (largest >= demand.share) & (shares >= demand.accelerator_count * demand.share)
        places = possible.nonzero()[0]
        unwanted = self._suitability(ask.preferred)[1][places] == 0
        cost = (unwanted.astype(np.int64) << 60) + (shares[places] << 32) + cores[places]
        for _ in range(len(places)):  # the first nearly always serves, so a sort would be wasted
            best = cost.argmin()
            yield int(places[best])
            cost[best] = np.iinfo(np.int64).max

    def _suitability(self, devices: frozenset[int]) -> tuple[dict[int, list[int]], NDArray[np.int64]]:
        if devices not in self._suited:
            by_host: dict[int, list[int]] = {}
            for device in sorted(devices & self._usable.keys()):
                by_host.setdefault(self._usable[device][0], []).append(device)
            counts = np.zeros(len(self.hosts), np.int64)
            counts[list(by_host)] = [len(each) for each in by_host.values()]
            self._suited[devices] = by_host, counts
        return self._suited[devices]
