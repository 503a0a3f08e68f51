"""A scheduler's input and output: pending jobs, allocations and decisions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from triga.webapp.scheduling.resources import PoolHost, ProjectLimits, ResourceRequest, Resources


class PendingJob(NamedTuple):
    """A queued run. A split run is a gang: each role has a request for one device, and it gets all or none."""

    run: int  # Earlier runs have lower numbers.
    project: int
    request: ResourceRequest
    priority: int = 0
    awaits_preemption: bool = False  # Other runs have been preempted for it.
    other_requests: tuple[ResourceRequest, ...] = ()  # for a split run's other roles
    wait_seconds: float = 0  # It is filled in only for a job on an FPGA board.

    @property
    def requests(self) -> tuple[ResourceRequest, ...]:
        return (self.request, *self.other_requests)


class Grant(NamedTuple):
    """The devices that a request was given."""

    host: int
    devices: tuple[int, ...]  # accelerators, or else the host's CPU
    overtook: frozenset[int] = frozenset()  # The pending runs that it was backfilled past, which may preempt it.


class Allocation(NamedTuple):
    """The resources that a run holds on one host. A split run has an allocation for each role."""

    run: int
    project: int
    resources: Resources
    grant: Grant
    priority: int = 0
    age_seconds: float = 0
    is_stopping: bool = False
    guaranteed: Resources | None = None  # If set, the rest of `resources` was borrowed because it was idle.


class SchedulerInput(NamedTuple):
    hosts: Sequence[PoolHost]
    projects: Mapping[int, ProjectLimits]
    allocations: Sequence[Allocation]
    pending: Sequence[PendingJob]


class QueueStatus(NamedTuple):
    reason: str
    position: int | None = None  # It counts from 1. A job that could not start in an idle pool has none.


@dataclass
class Decisions:
    """What a scheduler decided, by run."""

    start: dict[int, Grant] = field(default_factory=dict)
    wait: dict[int, QueueStatus] = field(default_factory=dict)
    preempt: dict[int, str] = field(default_factory=dict)  # with the reason
    awaiting_preemption: set[int] = field(default_factory=set)  # These have `awaits_preemption` in the next pass.


Scheduler = Callable[[SchedulerInput], Decisions]
