"""What the composer is shown, and what it returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from triga.core.placement_constraints import FUSED
from triga.core.protocol import BackendCosts, BackendName, LinkSpeed, Message, PrimitiveTimes, RoleAssignment
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, BitstreamRequirement
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.resources import PoolDevice

_PICTURES = "A replay of pictures is kept in a host's memory."
UNMEASURED_NETWORK = LinkSpeed(latency=2e-4, bandwidth=1e8)
UNMEASURED_MEMORY = LinkSpeed(latency=6e-5, bandwidth=2e9)


class Workload(NamedTuple):
    spec: Spec
    shapes: AlgorithmShapes
    footprint: MemoryFootprint
    steps: int  # that are left
    may_add_instances: bool = True  # of its environment, beyond those that the spec asks for

    def board_requirements(self, role: str) -> BitstreamRequirement:
        """On a board."""
        if role in ("replay", "sum_tree"):
            return (
                BitstreamRequirement(obstacle=_PICTURES)
                if role == "replay" and self.shapes.sample_bytes
                else REPLAY_REQUIREMENT
            )
        return self.shapes.fpga_requirements if role == FUSED else self.shapes.fpga_requirements.without_replay


class ProfiledDevice(NamedTuple):
    """A device, with what is free on its host."""

    device: PoolDevice
    host: str
    cores: float
    memory: int
    costs: Mapping[BackendName, BackendCosts]  # of the back ends that can run the workload here
    is_measured: bool
    rated_watts: float | None = None  # an accelerator's, or one core's

    def delay(self, need: BitstreamRequirement) -> float:
        """Seconds of reprogramming."""
        return self.device.board.reprogram_delay(need) if self.device.board else 0.0


class LinkSpeeds(NamedTuple):
    measured: Mapping[frozenset[str], LinkSpeed] = {}  # by the two hosts, or by the one
    network: LinkSpeed = UNMEASURED_NETWORK
    shared_memory: LinkSpeed = UNMEASURED_MEMORY

    def between(self, first: ProfiledDevice, second: ProfiledDevice) -> LinkSpeed:
        usual = self.shared_memory if first.host == second.host else self.network
        return self.measured.get(frozenset((first.host, second.host)), usual)


class ProfiledPool(NamedTuple):
    devices: Sequence[ProfiledDevice]  # with every host's CPU, even one that takes no role
    links: LinkSpeeds = LinkSpeeds()


class Target(NamedTuple):
    """A back end on a device."""

    profiled: ProfiledDevice
    backend: BackendName
    costs: BackendCosts

    def primitives(self, is_shared: bool) -> PrimitiveTimes:
        return self.costs.shared if is_shared else self.costs.alone


class Arrangement(NamedTuple):
    """With no actors it is the fused loop, and with no replays the learner keeps its own."""

    learners: tuple[Target, ...]
    threads: int = 1
    actors: tuple[tuple[Target, int], ...] = ()
    replays: tuple[Target, ...] = ()
    trees: tuple[Target, ...] = ()  # where they are apart from the rows
    evaluator: Target | None = None

    @property
    def feeders(self) -> tuple[Target, ...]:
        """Of the roles that bring the learners their batches."""
        return (*self.replays, *self.trees, *(spot for spot, _ in self.actors))

    @property
    def spots(self) -> list[Target]:
        others = (*self.replays, *self.trees, *([self.evaluator] if self.evaluator else []))
        return [*self.learners, *(spot for spot, _ in self.actors), *others]

    @property
    def shares_a_board(self) -> bool:
        spots = [*self.spots, *(spot for spot, count in self.actors if count > 1)]
        boards = [spot.profiled.device.id for spot in spots if spot.profiled.device.board]
        return len(set(boards)) < len(boards)

    @property
    def roles(self) -> int:
        return len(self.spots) + sum(count - 1 for _, count in self.actors)


class PlacedRole(RoleAssignment):
    kind: str  # of its device
    memory: int
    busy: float  # predicted: the share of its time


class Placement(Message):
    format: int = 1
    roles: list[PlacedRole]
    steps_per_second: float
    bottleneck: str  # a role, "link" or "cores"
    seconds: float  # until the run ends, with its start and without its evaluations
    cores: float
    is_measured: bool  # or else some of its costs are estimates
    is_emulated: bool = False  # a role is on the FPGA emulator, so its figures say nothing of a board
    watts: float | None = None
    is_power_measured: bool = False
    experiences_per_joule: float | None = None
    pins: Any  # the spec's `placement` that asks for it

    @property
    def is_fused(self) -> bool:
        return len(self.roles) == 1


class Composition(NamedTuple):
    placements: list[Placement]  # best first
    passed_over: list[Placement]  # better by the objective, but by too little for what they take
