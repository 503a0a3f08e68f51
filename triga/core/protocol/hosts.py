"""The messages with which a host joins the pool and registers what it offers."""

from typing import Any, Literal

from pydantic import Field

from triga.core.board_inventory import BoardInventory
from triga.core.protocol.base import BackendName, Count, Digest, Message, Name, Text

MAX_MODULE_SNAPSHOTS = 2000  # for each host


class DeviceInfo(Message):
    """One physical device, however many drivers reach it."""

    key: str = Field(pattern=r"^[a-z0-9]{1,20}$")  # cpu, gpu0...
    kind: Literal["cpu", "gpu", "fpga"]
    name: Name
    cores: int = Field(0, ge=0, le=65_536)  # only for a CPU
    memory: Count
    uuid: Name = ""
    addresses: dict[BackendName, Name] = {}  # how each working back end finds the device
    drivers: dict[BackendName, Name] = {}
    problems: dict[BackendName, Text] = {}  # why each other back end does not work, and how to fix that
    board: BoardInventory | None = None  # only for an FPGA


class EnvironmentCatalogue(Message):
    ids: list[Name] = Field([], max_length=20_000)
    custom_ids: list[Name] = Field([], max_length=20_000)  # the ids that `modules` registered
    modules: list[Name] = []  # the operator's --env-module values
    module_snapshots: list[Digest] = Field([], max_length=MAX_MODULE_SNAPSHOTS)  # the host's snapshots of `modules`
    problem: Text = ""  # why `modules` could not be imported


class PluginCatalogue(Message):
    """The plug-ins that a host's packages register."""

    algorithms: dict[Name, dict[str, Any]] = {}  # the JSON schema of each algorithm, including the built-in ones
    extractors: list[Name] = []
    wrappers: list[Name] = []
    problems: list[Text] = []  # the errors of plug-ins that could not be imported


class HostCatalogue(Message):
    """Everything that a host offers. A worker registers it at each start."""

    version: Name
    code_digest: Name = ""  # covers Triga's code and the versions of the libraries that it trains with
    devices: list[DeviceInfo] = Field(max_length=256)
    plugins: PluginCatalogue
    environments: EnvironmentCatalogue
    code_projects: list[Name] = Field([], max_length=1000)  # the projects whose code the operator allows
    temporary: bool = False


class JoinRequest(Message):
    name: Name
    previous_token: str = ""  # identifies a revoked host that rejoins


class Credentials(Message):
    """The answer to a JoinRequest. The worker stores it as credentials.json."""

    format: Literal[1] = 1
    host: str
    token: str
    redis_password: str


class RegistrationAnswer(Message):
    """The answer to a HostCatalogue."""

    name: str
    redis_host: str | None  # None means the machine on which the worker reached the server.
    redis_port: int
    redis_certificate: str | None = None  # set if Redis uses TLS
    listens_on: str = "127.0.0.1"  # The server's address. A worker on the same machine listens for links there too.
