"""What the composer is shown, and what it returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from triga.kernels.fpga.design import REPLAY, Need
from triga.webapp.planning.suitability import Footprint
from triga.webapp.planning.views import DeviceView
from triga.workers.pins import FUSED
from triga.workers.protocol import BackendName, Costs, LinkSpeed, Message, Primitives, Seat, Shapes
from triga.workers.spec import Spec

_PICTURES = "A replay of pictures is kept in a host's memory."
UNMEASURED_NETWORK = LinkSpeed(latency=2e-4, bandwidth=1e8)
UNMEASURED_MEMORY = LinkSpeed(latency=6e-5, bandwidth=2e9)


class Workload(NamedTuple):
    spec: Spec
    shapes: Shapes
    footprint: Footprint
    steps: int  # that are left
    may_add_instances: bool = True  # of its environment, beyond those that the spec asks for

    def need_of(self, role: str) -> Need:
        """On a board."""
        if role in ("replay", "sum_tree"):
            return Need(obstacle=_PICTURES) if role == "replay" and self.shapes.sample_bytes else REPLAY
        return self.shapes.need if role == FUSED else self.shapes.need.without_replay


class Site(NamedTuple):
    """A device, with what is free on its host."""

    device: DeviceView
    host: str
    cores: float
    memory: int
    costs: Mapping[BackendName, Costs]  # of the back ends that can run the workload here
    is_measured: bool
    rated_watts: float | None = None  # an accelerator's, or one core's

    def delay(self, need: Need) -> float:
        """Seconds of reprogramming."""
        return self.device.board.delay(need) if self.device.board else 0.0


class Links(NamedTuple):
    measured: Mapping[frozenset[str], LinkSpeed] = {}  # by the two hosts, or by the one
    network: LinkSpeed = UNMEASURED_NETWORK
    shared_memory: LinkSpeed = UNMEASURED_MEMORY

    def between(self, first: Site, second: Site) -> LinkSpeed:
        usual = self.shared_memory if first.host == second.host else self.network
        return self.measured.get(frozenset((first.host, second.host)), usual)


class Pool(NamedTuple):
    sites: Sequence[Site]  # with every host's CPU, even one that takes no role
    links: Links = Links()


class Spot(NamedTuple):
    """A back end on a device."""

    site: Site
    backend: BackendName
    costs: Costs

    def primitives(self, is_shared: bool) -> Primitives:
        return self.costs.shared if is_shared else self.costs.alone


class Arrangement(NamedTuple):
    """With no actors it is the fused loop, and with no replays the learner keeps its own."""

    learners: tuple[Spot, ...]
    threads: int = 1
    actors: tuple[tuple[Spot, int], ...] = ()
    replays: tuple[Spot, ...] = ()
    trees: tuple[Spot, ...] = ()  # where they are apart from the rows
    evaluator: Spot | None = None

    @property
    def feeders(self) -> tuple[Spot, ...]:
        """Of the roles that bring the learners their batches."""
        return (*self.replays, *self.trees, *(spot for spot, _ in self.actors))

    @property
    def spots(self) -> list[Spot]:
        others = (*self.replays, *self.trees, *([self.evaluator] if self.evaluator else []))
        return [*self.learners, *(spot for spot, _ in self.actors), *others]

    @property
    def shares_a_board(self) -> bool:
        spots = [*self.spots, *(spot for spot, count in self.actors if count > 1)]
        boards = [spot.site.device.id for spot in spots if spot.site.device.board]
        return len(set(boards)) < len(boards)

    @property
    def roles(self) -> int:
        return len(self.spots) + sum(count - 1 for _, count in self.actors)


class Placed(Seat):
    kind: str  # of its device
    memory: int
    busy: float  # predicted: the share of its time


class Placement(Message):
    format: int = 1
    roles: list[Placed]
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
