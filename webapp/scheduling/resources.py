"""The pool's resources, and requests for them. Cores and accelerators count in thousandths, and memory in bytes."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from triga.core.board_inventory import BoardInventory

MILLI = 1000  # thousandths in one core or accelerator
SHORT_RUNS_PER_CORE = 4  # One has the core, and the others are ready to follow it.


class ResourceTotals(NamedTuple):
    """An amount of each resource that projects share fairly."""

    cores: float = 0
    memory: float = 0
    gpus: float = 0
    fpgas: float = 0


NO_QUOTA = ResourceTotals(math.inf, math.inf, math.inf, math.inf)


class Resources(NamedTuple):
    """Resources on one host. An attempt stores them as a list, so the order of the fields must not change."""

    cores: int
    memory: int
    kind: str = "cpu"  # "gpu" or "fpga" if they include accelerators
    accelerator_count: int = 0
    share: int = 0  # of each accelerator
    accelerator_memory: int = 0  # on each accelerator

    @property
    def totals(self) -> ResourceTotals:
        share = self.accelerator_count * self.share
        gpus = share if self.kind == "gpu" else 0
        fpgas = share if self.kind == "fpga" else 0
        return ResourceTotals(self.cores, self.memory, gpus, fpgas)

    @property
    def negated(self) -> "Resources":
        cores, memory, kind, accelerator_count, share, accelerator_memory = self
        return Resources(-cores, -memory, kind, accelerator_count, -share, -accelerator_memory)

    @staticmethod
    def combine(parts: Iterable["Resources"]) -> "Resources":
        """Adds the parts as if they were on one host and one accelerator, of the first kind that any of them has."""
        parts = list(parts)
        kind = next((part.kind for part in parts if part.accelerator_count), "cpu")
        return Resources(
            cores=sum(part.cores for part in parts),
            memory=sum(part.memory for part in parts),
            kind=kind,
            accelerator_count=0 if kind == "cpu" else 1,
            share=sum(part.accelerator_count * part.share for part in parts if part.kind == kind),
            accelerator_memory=sum(part.accelerator_memory for part in parts if part.kind == kind),
        )


class ResourceRequest(NamedTuple):
    resources: Resources
    devices: frozenset[int]  # The feasible devices, which are all CPUs or all accelerators.
    preferred: frozenset[int] = frozenset()
    bitstreams: frozenset[str] = frozenset()  # On an FPGA board, the run can use any of these.


class PoolDevice(NamedTuple):
    id: int
    name: str  # host/key
    kind: str
    memory: int  # For an accelerator, this excludes `memory_of_others`.
    unavailable_reason: str = ""  # offline, disabled, draining or quarantined
    labels: frozenset[str] = frozenset()
    backends: frozenset[str] = frozenset()
    memory_of_others: int = 0  # held by programs outside the pool
    board: BoardInventory | None = None

    @property
    def is_emulator(self) -> bool:
        return bool(self.board and self.board.is_emulator)


class HostSoftware(NamedTuple):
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

    @property
    def devices(self) -> tuple[PoolDevice, ...]:
        return (self.cpu, *self.accelerators)


class ProjectLimits(NamedTuple):
    name: str
    weight: float = 1
    quota: ResourceTotals = NO_QUOTA
