"""The free capacity of each host during one pass of a scheduler, and the search for a host that fits a request."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.webapp.scheduling.jobs import Allocation, Grant
from triga.webapp.scheduling.resources import MILLI, PoolHost, ResourceRequest, Resources, ResourceTotals


class AcceleratorCapacity(NamedTuple):
    share: int
    memory: int


@dataclass(slots=True)
class HostCapacity:
    """What is free on one host. Capacity that is kept for a preempting job can take the figures below zero."""

    cores: int
    memory: int
    accelerators: dict[int, AcceleratorCapacity]

    @classmethod
    def idle(cls, host: PoolHost) -> "HostCapacity":
        accelerators = {device.id: AcceleratorCapacity(MILLI, device.memory) for device in host.accelerators}
        return cls(host.cores, host.cpu.memory, accelerators)

    def copy(self) -> "HostCapacity":
        return HostCapacity(self.cores, self.memory, dict(self.accelerators))

    def reserve(self, resources: Resources, devices: Sequence[int]) -> None:
        self.cores -= resources.cores
        self.memory -= resources.memory
        if resources.accelerator_count:
            free = self.accelerators
            for device in free.keys() & devices:
                share, memory = free[device]
                free[device] = AcceleratorCapacity(share - resources.share, memory - resources.accelerator_memory)

    def release(self, resources: Resources, devices: Sequence[int]) -> None:
        self.reserve(resources.negated, devices)

    def choose_devices(self, resources: Resources, devices: Sequence[int]) -> tuple[int, ...] | None:
        """Returns the fullest of `devices` that fit, so that idle accelerators stay idle, or None if too few fit."""
        if self.cores < resources.cores or self.memory < resources.memory:
            return None
        if not resources.accelerator_count:
            return tuple(devices)
        free, share, memory = self.accelerators, resources.share, resources.accelerator_memory
        fitting = [device for device in devices if free[device].share >= share and free[device].memory >= memory]
        if len(fitting) < resources.accelerator_count:
            return None
        return tuple(sorted(fitting, key=free.__getitem__)[: resources.accelerator_count])


class CapacityArrays(NamedTuple):
    """Free capacity, with an element for each host."""

    cores: NDArray[np.int64]
    memory: NDArray[np.int64]
    largest_share: NDArray[np.int64]  # of any one accelerator
    total_share: NDArray[np.int64]


class _UsableDevices(NamedTuple):
    by_host: dict[int, list[int]]
    counts: NDArray[np.int64]  # for each host


class FreeCapacity:
    """The pool's free capacity, by each host's index in `hosts`.

    Capacity only shrinks during a pass, so a host that did not fit a request is not tried for it again.
    """

    def __init__(self, hosts: Sequence[PoolHost]) -> None:
        self.hosts = hosts
        self.host_index = {host.id: index for index, host in enumerate(hosts)}
        self.per_host = [HostCapacity.idle(host) for host in hosts]
        self._host_cores = np.array([host.cores for host in hosts], np.int64)
        self._host_memory = np.array([host.cpu.memory for host in hosts], np.int64)
        self._arrays = np.empty((len(CapacityArrays._fields), len(hosts)), np.int64)
        self._changed_hosts = set(range(len(hosts)))  # Their columns of `_arrays` are out of date.
        self._available = {
            device.id: (index, device.kind)
            for index, host in enumerate(hosts)
            for device in host.devices
            if not device.unavailable_reason
        }
        self._usable: dict[frozenset[int], _UsableDevices] = {}
        self._searches: dict[ResourceRequest, tuple[int | None, Iterator[int]]] = {}  # the current and later hosts

    @classmethod
    def after(cls, hosts: Sequence[PoolHost], allocations: Iterable[Allocation]) -> "FreeCapacity":
        """Returns what the allocations leave free."""
        capacity = cls(hosts)
        for allocation in allocations:
            capacity.reserve(allocation.resources, allocation.grant)
        return capacity

    def on_host(self, host_id: int) -> HostCapacity:
        return self.per_host[self.host_index[host_id]]

    def reserve(self, resources: Resources, grant: Grant) -> None:
        index = self.host_index.get(grant.host)
        if index is not None:
            self.per_host[index].reserve(resources, grant.devices)
            self._changed_hosts.add(index)

    def grant_for(self, request: ResourceRequest) -> Grant:
        """The request must name one device, as those of a placement's roles do."""
        (device,) = request.devices
        return Grant(self._device_hosts[device], (device,))

    def fits(self, requests: Sequence[ResourceRequest]) -> bool:
        return all(map(self._fits_on_its_device, self.sum_by_host(requests)))

    def sum_by_host(self, requests: Sequence[ResourceRequest]) -> list[ResourceRequest]:
        """Sums a split run's requests on each host. Sums that do not fit come first, and name the full device."""
        by_host, sums = defaultdict(list), []
        for request in requests:
            by_host[self.grant_for(request).host].append(request)
        for on_host in by_host.values():
            total = Resources.combine(request.resources for request in on_host)
            by_device = []
            for devices in dict.fromkeys(request.devices for request in on_host):
                resources = Resources.combine(request.resources for request in on_host if request.devices == devices)
                by_device.append(ResourceRequest(resources._replace(cores=total.cores, memory=total.memory), devices))
            by_device.sort(key=lambda request: -request.resources.accelerator_count)
            sums.append(min(by_device, key=self._fits_on_its_device))
        return sorted(sums, key=self._fits_on_its_device)

    def pool_totals(self) -> ResourceTotals:
        """Returns the size of the part of the pool that takes runs."""
        hosts = [self.hosts[index] for index in {index for index, _ in self._available.values()}]
        kinds = [kind for _, kind in self._available.values()]
        cores, memory = sum(host.cores for host in hosts), sum(host.cpu.memory for host in hosts)
        return ResourceTotals(cores, memory, MILLI * kinds.count("gpu"), MILLI * kinds.count("fpga"))

    def usable_devices(self, devices: frozenset[int]) -> dict[int, list[int]]:
        """Returns those of `devices` that take runs, by the index of their host."""
        return self._find_usable(devices).by_host

    def large_enough(self, request: ResourceRequest) -> NDArray[np.bool_]:
        """Says for each host whether it has enough cores, memory and devices when it is idle."""
        resources = request.resources
        has_devices = self._find_usable(request.devices).counts >= max(1, resources.accelerator_count)
        return np.asarray(has_devices & (self._host_cores >= resources.cores) & (self._host_memory >= resources.memory))

    def as_arrays(self) -> CapacityArrays:
        for index in self._changed_hosts:
            free = self.per_host[index]
            shares = [max(0, accelerator.share) for accelerator in free.accelerators.values()]
            self._arrays[:, index] = free.cores, free.memory, max(shares, default=0), sum(shares)
        self._changed_hosts.clear()
        return CapacityArrays(*self._arrays)

    def find_grant(self, request: ResourceRequest) -> Grant | None:
        if request not in self._searches:
            candidates = self._rank_hosts(request)
            self._searches[request] = next(candidates, None), candidates
        index, candidates = self._searches[request]
        while index is not None:
            usable = self.usable_devices(request.devices)[index]
            if devices := self.per_host[index].choose_devices(request.resources, usable):
                self._searches[request] = index, candidates
                return Grant(self.hosts[index].id, devices)
            index = next(candidates, None)
        self._searches[request] = None, candidates
        return None

    def _fits_on_its_device(self, request: ResourceRequest) -> bool:
        grant = self.grant_for(request)
        return bool(self.on_host(grant.host).choose_devices(request.resources, grant.devices))

    def _rank_hosts(self, request: ResourceRequest) -> Iterator[int]:
        """Yields preferred hosts first, then those that strand the fewest accelerators, then the fullest."""
        resources, free = request.resources, self.as_arrays()
        possible = (free.cores >= resources.cores) & (free.memory >= resources.memory)
        possible &= self._find_usable(request.devices).counts > 0
        if resources.accelerator_count:
            possible &= free.largest_share >= resources.share
            possible &= free.total_share >= resources.accelerator_count * resources.share
        indices = possible.nonzero()[0]
        not_preferred = self._find_usable(request.preferred).counts[indices] == 0
        # The three criteria are packed into one integer, with the most important in the highest bits.
        cost = (not_preferred.astype(np.int64) << 60) + (free.total_share[indices] << 32) + free.cores[indices]
        for _ in range(len(indices)):  # The first host nearly always fits, so a sort would be wasted.
            best = cost.argmin()
            yield int(indices[best])
            cost[best] = np.iinfo(np.int64).max

    def _find_usable(self, devices: frozenset[int]) -> _UsableDevices:
        if devices not in self._usable:
            by_host: dict[int, list[int]] = {}
            for device in sorted(devices & self._available.keys()):
                index, _ = self._available[device]
                by_host.setdefault(index, []).append(device)
            counts = np.zeros(len(self.hosts), np.int64)
            counts[list(by_host)] = [len(on_host) for on_host in by_host.values()]
            self._usable[devices] = _UsableDevices(by_host, counts)
        return self._usable[devices]

    @cached_property
    def _device_hosts(self) -> dict[int, int]:
        return {device.id: host.id for host in self.hosts for device in host.devices}
