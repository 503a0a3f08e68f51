"""The composer's input, the arrangements that it compares, and the placements that it returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from triga.core.placement_constraints import FUSED
from triga.core.protocol import BackendCosts, BackendName, LinkSpeed, Message, RoleAssignment
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, BitstreamRequirement
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.resources import PoolDevice


class Workload(NamedTuple):
    spec: Spec
    shapes: AlgorithmShapes
    footprint: MemoryFootprint
    steps: int  # left to train
    may_add_instances: bool = True  # It may use more instances of its environment than the spec asks for.

    def board_requirements(self, role: str) -> BitstreamRequirement:
        if role == "replay" and self.shapes.sample_bytes:
            return BitstreamRequirement(obstacle="A replay of images is kept in a host's memory.")
        if role in ("replay", "sum_tree"):
            return REPLAY_REQUIREMENT
        requirements = self.shapes.fpga_requirements
        return requirements if role == FUSED else requirements.without_replay


class ProfiledDevice(NamedTuple):
    """A device, with its costs for the workload and the cores and memory that are free on its host."""

    device: PoolDevice
    host: str
    cores: float
    memory: int
    costs: Mapping[BackendName, BackendCosts]  # for the back ends that can run the workload here
    is_measured: bool  # Otherwise the costs are estimates.
    rated_watts: float | None = None  # of an accelerator, or of one core


class LinkSpeeds(NamedTuple):
    measured: Mapping[frozenset[str], LinkSpeed] = {}  # by the names of two hosts, or of one for shared memory
    # These stand in for the links that have not been measured.
    network: LinkSpeed = LinkSpeed(latency=2e-4, bandwidth=1e8)
    shared_memory: LinkSpeed = LinkSpeed(latency=6e-5, bandwidth=2e9)

    def between(self, first_host: str, second_host: str) -> LinkSpeed:
        default = self.shared_memory if first_host == second_host else self.network
        return self.measured.get(frozenset((first_host, second_host)), default)


class ProfiledPool(NamedTuple):
    devices: Sequence[ProfiledDevice]  # They include every host's CPU, even one that takes no role.
    links: LinkSpeeds = LinkSpeeds()


class Target(NamedTuple):
    """A back end on a device, where a role could run."""

    profiled: ProfiledDevice
    backend: BackendName
    costs: BackendCosts

    @property
    def device(self) -> PoolDevice:
        return self.profiled.device

    @property
    def host(self) -> str:
        return self.profiled.host

    @property
    def key(self) -> tuple[int, BackendName]:
        """It identifies the target, which cannot be hashed itself."""
        return self.device.id, self.backend

    def reprogram_delay(self, requirement: BitstreamRequirement) -> float:
        board = self.device.board
        return board.reprogram_delay(requirement) if board else 0.0


class RoleInstances(NamedTuple):
    """A number of instances of one role on one target."""

    role: str
    target: Target
    size: int = 1


class Arrangement(NamedTuple):
    """A candidate placement. With no actors the run is fused, and with no replays the learner keeps its own."""

    learners: tuple[Target, ...]  # The first is the coordinator.
    threads: int = 1
    actors: tuple[RoleInstances, ...] = ()
    replays: tuple[Target, ...] = ()
    sum_trees: tuple[Target, ...] = ()  # It is empty if each replay shard keeps its own tree.
    evaluator: Target | None = None

    @property
    def data_sources(self) -> tuple[Target, ...]:
        """The targets of the roles that supply the learners' batches."""
        return (*self.replays, *self.sum_trees, *(actors.target for actors in self.actors))

    def list_roles(self) -> list[RoleInstances]:
        roles = [RoleInstances("learner" if self.actors else FUSED, target) for target in self.learners]
        roles += self.actors
        roles += [RoleInstances("replay", target) for target in self.replays]
        roles += [RoleInstances("sum_tree", target) for target in self.sum_trees]
        if self.evaluator:
            roles.append(RoleInstances("evaluator", self.evaluator))
        return roles


# The two classes below are stored as JSON and shown by the API, so their fields keep their names.


class PlacedRole(RoleAssignment):
    kind: str  # of its device
    memory: int
    busy: float  # the predicted share of its time


class Placement(Message):
    format: int = 1
    roles: list[PlacedRole]
    steps_per_second: float
    bottleneck: str  # a role, "link" or "cores"
    seconds: float  # until the run ends, including its start and excluding its evaluations
    cores: float
    is_measured: bool  # Otherwise some of its costs are estimates.
    is_emulated: bool = False  # A role is on the FPGA emulator, so the figures say nothing of a board.
    watts: float | None = None
    is_power_measured: bool = False
    experiences_per_joule: float | None = None
    pins: Any  # the value of a spec's `placement` that asks for it

    @property
    def is_fused(self) -> bool:
        return len(self.roles) == 1


class Composition(NamedTuple):
    placements: list[Placement]  # best first
    passed_over: list[Placement]  # These are better by the objective, but by too little for the resources they take.
