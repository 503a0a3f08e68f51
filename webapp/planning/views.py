"""What a scheduler is shown, and what it returns. Cores and accelerators count in thousandths, and memory in bytes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from triga.workers.fpga.inventory import Inventory

WHOLE = 1000


class Amounts(NamedTuple):
    """The resources that are shared fairly."""

    cores: float = 0
    memory: float = 0
    gpus: float = 0
    fpgas: float = 0


NO_QUOTA = Amounts(*[math.inf] * 4)


class Demand(NamedTuple):
    """All on one host."""

    cores: int
    memory: int
    kind: str = "cpu"  # of its accelerators
    units: int = 0
    share: int = 0  # of each
    accelerator_memory: int = 0  # on each

    @property
    def amounts(self) -> Amounts:
        total = self.units * self.share
        return Amounts(self.cores, self.memory, total * (self.kind == "gpu"), total * (self.kind == "fpga"))

    @property
    def negated(self) -> "Demand":
        return Demand(-self.cores, -self.memory, self.kind, self.units, -self.share, -self.accelerator_memory)

    @staticmethod
    def total(demands: Iterable["Demand"]) -> "Demand":
        """As if on one host and one accelerator, of the first kind that any has."""
        listed = list(demands)
        kind = next((each.kind for each in listed if each.units), "cpu")
        share = sum(each.units * each.share for each in listed if each.kind == kind)
        on_device = sum(each.accelerator_memory for each in listed if each.kind == kind)
        cores, memory = sum(each.cores for each in listed), sum(each.memory for each in listed)
        return Demand(cores, memory, kind, int(kind != "cpu"), share, on_device)


class DeviceView(NamedTuple):
    id: int
    name: str  # host/key
    kind: str
    memory: int  # an accelerator's, less what programs outside the pool hold
    obstacle: str = ""  # why it takes no run now: offline, disabled, draining or quarantined
    labels: frozenset[str] = frozenset()
    backends: frozenset[str] = frozenset()
    memory_of_others: int = 0
    board: Inventory | None = None  # an FPGA's

    @property
    def is_emulator(self) -> bool:
        return bool(self.board and self.board.is_emulator)


class Offer(NamedTuple):
    """What a host's software has."""

    environments: frozenset[str] = frozenset()
    algorithms: frozenset[str] = frozenset()
    extractors: frozenset[str] = frozenset()
    wrappers: frozenset[str] = frozenset()
    code_projects: frozenset[str] = frozenset()
    module_snapshots: frozenset[str] = frozenset()


class HostView(NamedTuple):
    id: int
    name: str
    cores: int
    cpu: DeviceView
    accelerators: Sequence[DeviceView] = ()
    offer: Offer = Offer()


class ProjectView(NamedTuple):
    name: str
    weight: float = 1
    quota: Amounts = NO_QUOTA


class Ask(NamedTuple):
    demand: Demand
    devices: frozenset[int]  # those that suit it: CPUs, or else accelerators
    preferred: frozenset[int] = frozenset()
    bitstreams: frozenset[str] = frozenset()  # on a board, any of which serves it


class Waiting(NamedTuple):
    run: int  # earlier runs have lower numbers
    project: int
    ask: Ask
    priority: int = 0
    promised: bool = False  # others have been told to make room for it
    others: tuple[Ask, ...] = ()  # for its other roles, if it is split. Each of its asks then names one device
    seconds: float = 0  # in the queue. It is filled in only for a board


class Grant(NamedTuple):
    host: int
    devices: tuple[int, ...]  # its accelerators, or else the CPU
    overtook: frozenset[int] = frozenset()  # waiting runs that may take its room back


class Running(NamedTuple):
    """A split run has one for each role."""

    run: int
    project: int
    demand: Demand
    grant: Grant
    priority: int = 0
    seconds: float = 0
    leaving: bool = False
    asked: Demand | None = None  # where its run holds more only because that was idle


class Situation(NamedTuple):
    hosts: Sequence[HostView]
    projects: Mapping[int, ProjectView]
    running: Sequence[Running]
    waiting: Sequence[Waiting]


class Wait(NamedTuple):
    reason: str
    place: int | None = None  # in line, from 1


@dataclass
class Decisions:
    start: dict[int, Grant] = field(default_factory=dict)
    wait: dict[int, Wait] = field(default_factory=dict)
    preempt: dict[int, str] = field(default_factory=dict)  # with the reason
    promised: set[int] = field(default_factory=set)  # to be shown as such at the next pass


class Scheduler(Protocol):
    def __call__(self, situation: Situation) -> Decisions: ...
