"""The messages between a runner, its worker and the server."""

import secrets
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from triga.core.board_inventory import EMULATOR, BoardInventory
from triga.core.placement_constraints import FUSED as FUSED
from triga.core.spaces import AlgorithmShapes as AlgorithmShapes
from triga.core.spaces import Spaces
from triga.core.spec import Spec

VERSION = 2
VERSION_HEADER = "Triga-Protocol"  # a header, so that it is read even where the body would not be
HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 20.0
LIVENESS_FILE = "alive"  # a file in a worker's folder, touched while Redis takes its heartbeats
PROBE_SECONDS = 60.0  # to import the operator's modules, make an environment and step it once
SHORT_RUNS_PER_CORE = 4  # for each core: one on it, and the others ready to follow
MAX_METRICS = 100  # names in one run
MAX_MODULE_SNAPSHOTS = 2000  # that a host offers
MAX_REPLACEMENTS = 3  # of one role, in one attempt
REPLACEABLE_ROLES = ("actor", "evaluator")  # roles that hold nothing which the run cannot do without


def command_queue(host: str) -> str:
    return f"cmd:{host}:q"


def event_stream(host: str) -> str:
    return f"ev:{host}"


def new_secret() -> str:
    return secrets.token_hex(32)


def _text(limit: int) -> BeforeValidator:
    """Users' programs print anything. Keep what a database can store, and both ends of what is too long."""

    def clean(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.replace("\0", "\ufffd").encode(errors="replace").decode()
        return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"

    return BeforeValidator(clean)


Name = Annotated[str, _text(200)]
Text = Annotated[str, _text(2000)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # SHA-256
BackendName = Literal["opencl", "torch", "fpga"]
RoleKind = Literal["fused", "learner", "actor", "replay", "sum_tree", "evaluator"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


# What a host offers


class DeviceInfo(Message):
    """One physical device, however many drivers reach it."""

    key: str = Field(pattern=r"^[a-z0-9]{1,20}$")  # cpu, gpu0...
    kind: Literal["cpu", "gpu", "fpga"]
    name: Name
    cores: int = Field(0, ge=0, le=65_536)  # a CPU's
    memory: Count
    uuid: Name = ""
    addresses: dict[BackendName, Name] = {}  # how each working back end finds it
    drivers: dict[BackendName, Name] = {}
    problems: dict[BackendName, Text] = {}  # why the others do not work, and the mend
    board: BoardInventory | None = None  # an FPGA's


class EnvironmentCatalogue(Message):
    ids: list[Name] = Field([], max_length=20_000)
    custom_ids: list[Name] = Field([], max_length=20_000)  # those of them that its modules added
    modules: list[Name] = []  # the operator's --env-module values
    module_snapshots: list[Digest] = Field([], max_length=MAX_MODULE_SNAPSHOTS)  # that it has taken of them
    problem: Text = ""  # why they did not import


class PluginCatalogue(Message):
    """What a host's packages register."""

    algorithms: dict[Name, dict[str, Any]] = {}  # each one's JSON schema, the built-in ones too
    extractors: list[Name] = []
    wrappers: list[Name] = []
    problems: list[Text] = []  # of those that did not import


class HostCatalogue(Message):
    version: Name
    code_digest: Name = ""  # of Triga and the libraries that it trains with
    devices: list[DeviceInfo] = Field(max_length=256)
    plugins: PluginCatalogue
    environments: EnvironmentCatalogue
    code_projects: list[Name] = Field([], max_length=1000)  # whose code its operator allows
    temporary: bool = False


class JoinRequest(Message):
    name: Name
    previous_token: str = ""  # with which a revoked host shows who it was


class Credentials(Message):
    format: Literal[1] = 1
    host: str
    token: str
    redis_password: str


class RegistrationAnswer(Message):
    name: str
    redis_host: str | None  # None: the machine that the worker reached the server on
    redis_port: int
    redis_certificate: str | None = None  # where it speaks TLS
    listens_on: str = "127.0.0.1"  # the server; a worker on its machine opens links there too


# The roles of a split run


class RoleAssignment(Message):
    """One role on one device. A run's first seat leads it: it is the fused loop, or the learner."""

    role: RoleKind
    number: int = 1
    device: Name  # host/key
    backend: BackendName | Literal["auto"] = "auto"
    cores: float = 1  # a run's roles on one host share theirs
    threads: int = 1
    is_spare: bool = False  # an actor that waits until the learner can spare it a core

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
    host: Name
    socket: Name  # for roles on that host
    address: Name  # empty: the server's machine
    port: int = Field(ge=0, le=65_535)


class LinkSettings(Message):
    """What a role needs to make links."""

    secret: str = Field(repr=False)  # the run's key: 32 bytes in hexadecimal
    host: str = ""
    spans_hosts: bool = False
    bind: str = "127.0.0.1"
    address: str = ""
    ports: list[int] = []
    server_address: str = "127.0.0.1"


class Topology(Message):
    assignments: list[RoleAssignment]
    name: str  # of this one's seat
    link_settings: LinkSettings
    coordinator: Endpoint | None = None  # for the others, once it listens

    @property
    def assignment(self) -> RoleAssignment:
        return next(seat for seat in self.assignments if seat.name == self.name)

    @property
    def is_coordinator(self) -> bool:
        return self.name == self.assignments[0].name

    @property
    def cores_on_host(self) -> float:
        return round(sum(seat.cores for seat in self.assignments if seat.host == self.assignment.host), 3)


# A run, and its events


class ReservedResources(Message):
    """What a run reserves."""

    cores: float = 1
    memory: int
    share: float = 0  # of one accelerator
    accelerator_memory: int = 0


class ProjectSnapshot(Message):
    """A snapshot that a project sent."""

    project: Name
    modules: list[Name]  # those that register its environments
    folder: Path | None = None  # once a worker has unpacked it


class ModuleSnapshot(Message):
    """The source of one of the host's own --env-module modules, as it was at a launch."""

    digest: Digest
    folder: Path | None = None  # once a worker has found it


class Job(Message):
    kind: Literal["job"] = "job"
    spec: Spec
    seed: int
    device: DeviceInfo
    folder: Path
    resume: bool = False
    threads: int = 1
    concurrent_runs: int = 1  # runs like it that share the host's memory, where no scheduler has booked it
    initial_weights: Path | None = None  # the file of the spec's init_from, from the server
    code: ProjectSnapshot | ModuleSnapshot | None = None
    fastest_backend: BackendName | None = None  # by the composer's prediction, where the spec leaves the back end open
    topology: Topology | None = None  # where the run is split
    halt_at: int | None = None  # the step at which it is evaluated and stops, with its schedules as for the whole run
    only_evaluates: bool = False  # its checkpoint, on fresh episodes
    is_launch: bool = False  # of a spec that no server has admitted, and so is refused where a server would refuse it
    skips_duplicate_best: bool = False
    skips_last_checkpoint: bool = False  # if it finishes

    @property
    def last_step(self) -> int:
        return self.halt_at if self.halt_at and self.halt_at < self.spec.steps else self.spec.total_steps


class Started(Message):
    kind: Literal["started"] = "started"
    backend: BackendName
    device: Name
    reason: Text
    native_env: bool = False
    native_env_reason: Text = ""
    threads: Count = 1
    step: Count  # above zero on resuming: later points are replaced
    versions: dict[Name, Name]
    emulated: bool = False  # one of its roles is on the FPGA emulator
    replay_lost_at: Count | None = None  # the step at which it first resumed without all of its replay


class Points(Message):
    kind: Literal["points"] = "points"
    step: Count
    updates: Count
    seconds: Finite  # of training
    time: float = Field(ge=0, le=2e11)  # Unix time on the worker, when they were emitted
    values: dict[Name, float] = Field(max_length=MAX_METRICS)


class Log(Message):
    kind: Literal["log"] = "log"
    line: Text
    warning: bool = False


class Saved(Message):
    """Goes no further than the worker, which uploads the file."""

    kind: Literal["saved"] = "saved"
    name: str
    step: Count


class Listening(Message):
    """Goes no further than the worker, which tells the server where the run's other roles find their lead."""

    kind: Literal["listening"] = "listening"
    endpoint: Endpoint


class RoleStatistics(Message):
    """How one role is doing."""

    name: Name
    backend: Name = ""
    link: Name = ""  # its kind, to the lead
    state: Literal["working", "parked", "lost"] = "working"
    rate: Finite = 0.0  # steps, updates, samples or episodes a second
    waiting: Finite = 0.0  # the share of its time
    threads: Count = 1
    share: Finite | None = None  # of each batch, for one of several learners


class RunStatistics(Message):
    kind: Literal["pulse"] = "pulse"
    steps_per_second: Finite
    staleness: Finite  # updates since an actor's weights, when its steps arrive
    roles: list[RoleStatistics] = Field(max_length=400)


class Stall(Message):
    """A call to the environment has not returned. It is repeated while that lasts."""

    kind: Literal["stall"] = "stall"
    is_over: bool = False
    seconds: Seconds = 0  # that the call has taken so far
    reason: Text = ""
    stack: Annotated[str, _text(20_000)] = ""


Cause = Literal[
    "", "refused", "environment", "diverged", "out_of_memory", "crashed", "killed", "disk_full", "worker", "peer",
    "gpu_memory", "bitstream", "board_busy", "board_hung", "stalled", "error",
]  # fmt: skip


class Ended(Message):
    kind: Literal["ended"] = "ended"
    state: Literal["finished", "stopped", "failed", "lost"]
    cause: Cause = ""
    reason: Text = ""
    traceback: Annotated[str, _text(20_000)] = ""
    steps: Count = 0
    updates: Count = 0
    train_seconds: Finite = 0.0
    eval_mean: Finite | None = None
    halt_mean: Finite | None = None  # its evaluation, if it stopped where its job said
    core_seconds: Seconds | None = None  # for which a brief run had its core


Event = Annotated[
    Started | Points | Log | RunStatistics | Stall | Saved | Listening | Ended, Field(discriminator="kind")
]


# From a worker, over its stream


class EventOffset(Message):
    """A place in one role's events, which are numbered from 1."""

    attempt: Count
    role: Name
    sequence: Count


class Envelope(EventOffset):
    event: Event


class EventReport(Message):
    kind: Literal["report"] = "report"
    envelopes: list[Envelope]


class DeviceLoad(Message):
    busy: float | None = Field(ge=0, le=1)  # None where it cannot be measured, as on a MIG instance
    memory_used: Count
    memory_of_others: Count = 0  # an accelerator's, held by programs outside the pool
    watts: Finite | None = None


class Heartbeat(Message):
    kind: Literal["heartbeat"] = "heartbeat"
    sent: list[EventOffset]  # the last event sent for each attempt that the worker holds
    loads: dict[str, DeviceLoad]
    boards: dict[str, BoardInventory] = {}
    closing: bool = False  # it is saving its runs, and takes no more
    leaving: bool = False  # its last word


StreamMessage: TypeAdapter[EventReport | Heartbeat] = TypeAdapter(
    Annotated[EventReport | Heartbeat, Field(discriminator="kind")]
)


# To a worker, as Celery tasks

START, STOP, ACKNOWLEDGE, PROBE = "triga.start", "triga.stop", "triga.receipt", "triga.probe"
BENCHMARK, PROFILE, BENCHMARK_LINK, RECORD = "triga.benchmark", "triga.profile", "triga.gauge", "triga.record"
LIST_ENVIRONMENTS = "triga.list_environments"


class Acknowledgement(Message):
    """The answer to a heartbeat."""

    stored: list[EventOffset] = []
    resend: list[EventOffset] = []  # what followed these was lost on the way
    closed: list[int] = []  # attempts whose events are no longer wanted


class BatchMembership(Message):
    """For a run that shares a runner with others. Its claim's needs are those of them all."""

    batch_id: int
    size: int


class Claim(Message):
    spec: Spec
    seed: int
    device: str
    device_name: str
    reserved: ReservedResources
    checkpoints: list[Annotated[str, Field(pattern=r"^checkpoint-\d{13}\.safetensors$")]] = []  # to resume from
    code: ProjectSnapshot | ModuleSnapshot | None = None
    fastest_backend: BackendName | None = None
    topology: Topology | None = None
    coordinator_attempt: int | None = None  # the attempt of its run's first seat
    batch_membership: BatchMembership | None = None
    halt_at: int | None = None
    only_evaluates: bool = False
    waits_for_core: bool = False  # it has reserved a part of a core, and takes its turn on a whole one
    skips_last_checkpoint: bool = False


class UpdateTiming(Message):
    backend: BackendName
    width: Count
    batch: Count
    seconds: Finite  # for one update


class BenchmarkAnswer(Message):
    kind: Literal["benchmark"] = "benchmark"
    timings: list[UpdateTiming] = Field([], max_length=20)
    problem: Text = ""


class PrimitiveTimes(Message):
    """The seconds that each takes on one core, for one spec's shapes. A step is that of one copy."""

    env_step: Seconds = 0
    env_busy: Seconds = 0  # the part of that which needs the core
    inference: Seconds = 0  # for each step
    native_step: Seconds | None = None  # both of those, with the environment inside the kernel
    insert: Seconds = 0  # of a step. These three are a replay's that is a role of its own
    sample: Seconds = 0  # of a batch
    priority_update: Seconds = 0  # of a batch
    learn: Seconds = 0  # an update, given its batch
    learn_with_replay: Seconds | None = None  # an update, with the replay inside the learner
    handover: Seconds = 0  # what a block of steps costs the learner, whatever its size
    takeover: Seconds = 0  # and its actor


class BackendCosts(Message):
    """Of one back end on one device."""

    alone: PrimitiveTimes
    shared: PrimitiveTimes  # while another learner works on the device
    speedups: dict[int, float] = {}  # of an update, by its threads
    watts: Finite | None = None  # measured while it learns: an accelerator's, or one core's part of its CPU's


class LinkSpeed(Message):
    latency: Seconds  # one way
    bandwidth: float = Field(gt=0, le=1e15)  # bytes a second


class ProfileRequest(Message):
    kind: Literal["profile"] = "profile"
    spec: Spec
    device: DeviceInfo | None = None  # the worker fills it in
    threads: int = 1
    code: ProjectSnapshot | ModuleSnapshot | None = None


class ProfileAnswer(Message):
    kind: Literal["profiled"] = "profiled"
    costs: dict[BackendName, BackendCosts] = {}  # of those that can run the spec
    shared_memory: LinkSpeed | None = None
    problem: Text = ""


class LinkBenchmarkRequest(Message):
    """To measure a link. One host gets it without an endpoint and listens, and the other then dials."""

    secret: str = Field(repr=False)
    endpoint: Endpoint | None = None


class LinkBenchmarkAnswer(Message):
    endpoint: Endpoint | None = None
    speed: LinkSpeed | None = None
    problem: Text = ""


class RecordRequest(Message):
    """For a video of a policy."""

    kind: Literal["record"] = "record"
    spec: Spec
    code: ProjectSnapshot | ModuleSnapshot | None = None
    policy: Path | None = None  # the worker fills these in
    video: Path | None = None


class RecordAnswer(Message):
    kind: Literal["recorded"] = "recorded"
    score: Finite = 0.0
    length: Count = 0
    frames: Count = 0
    problem: Text = ""


class ProbeRequest(Message):
    kind: Literal["probe"] = "probe"
    spec: Spec | None  # None only lists the environments and plug-ins
    snapshot_store: Path | None = None  # where snapshots of the host's modules go; the worker fills it in
    code: ProjectSnapshot | ModuleSnapshot | None = None


class ProbeAnswer(Message):
    kind: Literal["answer"] = "answer"
    environments: EnvironmentCatalogue | None = None
    plugins: PluginCatalogue | None = None
    spaces: Spaces | None = None
    hyperparameters: dict[str, Any] | None = None  # with their defaults filled in
    replay_bytes: Count = 0  # of a plug-in's algorithm
    working_bytes: Count = 0
    is_gymnasiums: bool = False  # so that a crash is not a user's doing
    shapes: AlgorithmShapes | None = None  # of a plug-in's algorithm
    env_step: Seconds = 0  # from a few steps: an estimate
    env_busy: Seconds = 0
    env_digest: Name = ""  # of its source file
    module_digest: Digest | None = None  # of the snapshot that was taken of the module that registers it
    render_obstacle: Text = ""  # why no video of it can be recorded
    native_obstacle: Text = ""  # why it cannot be stepped inside the kernel
    problems: list[tuple[Name, Text]] = []  # the field and the cause
    launch_problems: list[tuple[Name, Text]] = []  # these refuse a new experiment, and none that exists
