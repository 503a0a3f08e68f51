"""Where the roles of a split run are, and how they find each other."""

from typing import Literal

from pydantic import Field

from triga.core.board_inventory import EMULATOR
from triga.core.protocol.base import BackendName, Message, Name

RoleKind = Literal["fused", "learner", "actor", "replay", "sum_tree", "evaluator"]
REPLACEABLE_ROLES = ("actor", "evaluator")  # These hold no state that the run needs.
MAX_REPLACEMENTS = 3  # for each role in one attempt


class RoleAssignment(Message):
    """One role on one device. A run's first assignment is its coordinator: the fused loop or the learner."""

    role: RoleKind
    number: int = 1
    device: Name  # host/key
    backend: BackendName | Literal["auto"] = "auto"
    cores: float = 1  # A run's roles on one host share their cores.
    threads: int = 1
    is_spare: bool = False  # A spare actor waits until the learner can give up a core.

    @property
    def name(self) -> str:
        return f"{self.role}-{self.number}" if self.role == "actor" or self.number > 1 else self.role

    @property
    def host(self) -> str:
        return self.device.partition("/")[0]

    @property
    def is_emulated(self) -> bool:
        return self.device.partition("/")[2] == EMULATOR


class Endpoint(Message):
    """Where a role listens for links."""

    host: Name
    socket: Name  # for roles on the same host
    address: Name  # An empty address means the server's machine.
    port: int = Field(ge=0, le=65_535)


class LinkSettings(Message):
    """The key and the addresses that a role needs to open links."""

    secret: str = Field(repr=False)  # the run's key: 32 bytes in hexadecimal
    host: str = ""
    spans_hosts: bool = False
    bind: str = "127.0.0.1"
    address: str = ""
    ports: list[int] = []
    server_address: str = "127.0.0.1"


class Topology(Message):
    """All the roles of a split run, as one of them is told."""

    assignments: list[RoleAssignment]
    name: str  # the name of the recipient's own assignment
    link_settings: LinkSettings
    coordinator: Endpoint | None = None  # set for the remote roles, once the coordinator listens

    @property
    def assignment(self) -> RoleAssignment:
        return next(assignment for assignment in self.assignments if assignment.name == self.name)

    @property
    def is_coordinator(self) -> bool:
        return self.name == self.assignments[0].name

    @property
    def cores_on_host(self) -> float:
        host = self.assignment.host
        return round(sum(assignment.cores for assignment in self.assignments if assignment.host == host), 3)
