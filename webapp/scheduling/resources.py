"""What a scheduler is shown, and what it returns. Cores and accelerators count in thousandths, and memory in bytes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from triga.core.board_inventory import BoardInventory

MILLI = 1000


class ResourceTotals(NamedTuple):
    """The resources that are shared fairly."""

    cores: float = 0
    memory: float = 0
    gpus: float = 0
    fpgas: float = 0


NO_QUOTA = ResourceTotals(*[math.inf] * 4)


class Resources(NamedTuple):
    """All on one host."""

    cores: int
    memory: int
    kind: str = "cpu"  # of its accelerators
    accelerator_count: int = 0
    share: int = 0  # of each
    accelerator_memory: int = 0  # on each

    @property
    def totals(self) -> ResourceTotals:
        total = self.accelerator_count * self.share
        return ResourceTotals(self.cores, self.memory, total * (self.kind == "gpu"), total * (self.kind == "fpga"))

    @property
    def negated(self) -> "Resources":
        return Resources(
            -self.cores, -self.memory, self.kind, self.accelerator_count, -self.share, -self.accelerator_memory
        )

    @staticmethod
    def combine(demands: Iterable["Resources"]) -> "Resources":
        """As if on one host and one accelerator, of the first kind that any has."""
        listed = list(demands)
        kind = next((each.kind for each in listed if each.accelerator_count), "cpu")
        share = sum(each.accelerator_count * each.share for each in listed if each.kind == kind)
        on_device = sum(each.accelerator_memory for each in listed if each.kind == kind)
        cores, memory = sum(each.cores for each in listed), sum(each.memory for each in listed)
        return Resources(cores, memory, kind, int(kind != "cpu"), share, on_device)


class PoolDevice(NamedTuple):
    id: int
    name: str  # host/key
    kind: str
    memory: int  # an accelerator's, less what programs outside the pool hold
    unavailable_reason: str = ""  # why it takes no run now: offline, disabled, draining or quarantined
    labels: frozenset[str] = frozenset()
    backends: frozenset[str] = frozenset()
    memory_of_others: int = 0
    board: BoardInventory | None = None  # an FPGA's

    @property
    def is_emulator(self) -> bool:
        return bool(self.board and self.board.is_emulator)


class HostSoftware(NamedTuple):
    """What a host's software has."""

    environments: frozenset[str] = frozenset()
    algorithms: frozenset[str] = frozenset()
    extractors: frozenset[str] = frozenset()
    wrappers: frozenset[str] = frozenset()
    code_projects: frozenset[str] = frozenset()
    module_snapshots: frozenset[str] = frozenset()


class PoolHost(NamedTuple):
    id: int
    name: str
    cores: int
    cpu: PoolDevice
    accelerators: Sequence[PoolDevice] = ()
    software: HostSoftware = HostSoftware()


class ProjectLimits(NamedTuple):
    name: str
    weight: float = 1
    quota: ResourceTotals = NO_QUOTA


class ResourceRequest(NamedTuple):
    resources: Resources
    devices: frozenset[int]  # those that suit it: CPUs, or else accelerators
    preferred: frozenset[int] = frozenset()
    bitstreams: frozenset[str] = frozenset()  # on a board, any of which serves it


class PendingJob(NamedTuple):
    run: int  # earlier runs have lower numbers
    project: int
    request: ResourceRequest
    priority: int = 0
    awaits_preemption: bool = False  # others have been told to make room for it
    other_requests: tuple[
        ResourceRequest, ...
    ] = ()  # for its other roles, if it is split. Each of its asks then names one device
    wait_seconds: float = 0  # in the queue. It is filled in only for a board


class Grant(NamedTuple):
    host: int
    devices: tuple[int, ...]  # its accelerators, or else the CPU
    overtook: frozenset[int] = frozenset()  # waiting runs that may take its room back


class Allocation(NamedTuple):
    """A split run has one for each role."""

    run: int
    project: int
    resources: Resources
    grant: Grant
    priority: int = 0
    age_seconds: float = 0
    is_stopping: bool = False
    guaranteed: Resources | None = None  # where its run holds more only because that was idle


class SchedulerInput(NamedTuple):
    hosts: Sequence[PoolHost]
    projects: Mapping[int, ProjectLimits]
    allocations: Sequence[Allocation]
    pending: Sequence[PendingJob]


class QueueStatus(NamedTuple):
    reason: str
    position: int | None = None  # in line, from 1


@dataclass
class Decisions:
    start: dict[int, Grant] = field(default_factory=dict)
    wait: dict[int, QueueStatus] = field(default_factory=dict)
    preempt: dict[int, str] = field(default_factory=dict)  # with the reason
    awaiting_preemption: set[int] = field(default_factory=set)  # to be shown as such at the next pass


class Scheduler(Protocol):
    def __call__(self, situation: SchedulerInput) -> Decisions: ...
