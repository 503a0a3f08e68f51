"""The messages between a runner, its worker and the server."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from triga.workers.spaces import Spaces
from triga.workers.spec import Spec

VERSION = 1
VERSION_HEADER = "Triga-Protocol"  # a header, so that it is read even where the body would not be
HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 20.0
PROBE_SECONDS = 60.0  # to import the operator's modules, make an environment and step it once
MAX_METRICS = 100  # names in one run
FUSED = "fused"  # the role that is actor, replay and learner in one process


def command_queue(host: str) -> str:
    return f"cmd:{host}:q"


def event_stream(host: str) -> str:
    return f"ev:{host}"


def _text(limit: int) -> BeforeValidator:
    """Users' programs print anything. Keep what a database can store, and both ends of what is too long."""

    def clean(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.replace("\0", "\ufffd").encode(errors="replace").decode()
        return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"

    return BeforeValidator(clean)


Name = Annotated[str, _text(200)]
Sentences = Annotated[str, _text(2000)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
BackendName = Literal["opencl", "torch"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


# What a host offers


class Device(Message):
    """One physical device, however many drivers reach it."""

    key: str = Field(pattern=r"^[a-z0-9]{1,20}$")  # cpu, gpu0...
    kind: Literal["cpu", "gpu", "fpga"]
    name: Name
    cores: int = Field(0, ge=0, le=65_536)  # a CPU's
    memory: Count
    uuid: Name = ""
    addresses: dict[BackendName, Name] = {}  # how each working back end finds it
    drivers: dict[BackendName, Name] = {}
    problems: dict[BackendName, Sentences] = {}  # why the others do not work, and the mend


class Environments(Message):
    ids: list[Name] = Field([], max_length=20_000)
    modules: list[Name] = []  # the operator's --env-module values
    problem: Sentences = ""  # why they did not import


class Plugins(Message):
    """What a host's packages register."""

    algorithms: dict[Name, dict[str, Any]] = {}  # each one's JSON schema, the built-in ones too
    extractors: list[Name] = []
    wrappers: list[Name] = []
    problems: list[Sentences] = []  # of those that did not import


class Catalogue(Message):
    version: Name
    devices: list[Device] = Field(max_length=256)
    plugins: Plugins
    environments: Environments
    code_projects: list[Name] = Field([], max_length=1000)  # whose code its operator allows
    temporary: bool = False


class JoinRequest(Message):
    name: Name


class Credentials(Message):
    format: Literal[1] = 1
    host: str
    token: str
    redis_password: str


class Welcome(Message):
    name: str
    redis_host: str | None  # None: the machine that the worker reached the server on
    redis_port: int


# A run, and its events


class Needs(Message):
    """What a run reserves."""

    cores: float = 1
    memory: int
    share: float = 0  # of one accelerator
    accelerator_memory: int = 0


class Code(Message):
    """A snapshot that a project sent."""

    project: Name
    modules: list[Name]  # those that register its environments
    folder: Path | None = None  # once a worker has unpacked it


class Job(Message):
    kind: Literal["job"] = "job"
    spec: Spec
    seed: int
    device: Device
    folder: Path
    resume: bool = False
    threads: int = 1
    initial_weights: Path | None = None  # the file of the spec's init_from, from the server
    code: Code | None = None


class Started(Message):
    kind: Literal["started"] = "started"
    backend: BackendName
    device: Name
    reason: Sentences
    native_env: bool = False
    native_env_reason: Sentences = ""
    threads: Count = 1
    step: Count  # above zero on resuming: later points are replaced
    versions: dict[Name, Name]


class Points(Message):
    kind: Literal["points"] = "points"
    step: Count
    updates: Count
    seconds: Finite  # of training
    time: float = Field(ge=0, le=2e11)  # Unix time on the worker, when they were emitted
    values: dict[Name, float] = Field(max_length=MAX_METRICS)


class Log(Message):
    kind: Literal["log"] = "log"
    line: Sentences
    warning: bool = False


class Saved(Message):
    """Goes no further than the worker, which uploads the file."""

    kind: Literal["saved"] = "saved"
    name: str
    step: Count


Cause = Literal[
    "", "refused", "environment", "diverged", "out_of_memory", "crashed", "killed", "disk_full", "worker", "error"
]


class Ended(Message):
    kind: Literal["ended"] = "ended"
    state: Literal["finished", "stopped", "failed", "lost"]
    cause: Cause = ""
    reason: Sentences = ""
    traceback: Annotated[str, _text(20_000)] = ""
    steps: Count = 0
    updates: Count = 0
    train_seconds: Finite = 0.0
    eval_mean: Finite | None = None


Event = Annotated[Started | Points | Log | Saved | Ended, Field(discriminator="kind")]


# From a worker, over its stream


class Mark(Message):
    """A place in one role's events, which are numbered from 1."""

    attempt: Count
    role: Name
    sequence: Count


class Envelope(Mark):
    event: Event


class Report(Message):
    kind: Literal["report"] = "report"
    envelopes: list[Envelope]


class Load(Message):
    busy: float = Field(ge=0, le=1)
    memory_used: Count
    memory_of_others: Count = 0  # an accelerator's, held by programs outside the pool
    watts: Finite | None = None


class Heartbeat(Message):
    kind: Literal["heartbeat"] = "heartbeat"
    sent: list[Mark]  # the last event sent for each attempt that the worker holds
    loads: dict[str, Load]
    closing: bool = False  # it is saving its runs, and takes no more
    leaving: bool = False  # its last word


StreamMessage: TypeAdapter[Report | Heartbeat] = TypeAdapter(Annotated[Report | Heartbeat, Field(discriminator="kind")])


# To a worker, as Celery tasks

START, STOP, RECEIPT, PROBE = "triga.start", "triga.stop", "triga.receipt", "triga.probe"
BENCHMARK = "triga.benchmark"


class Receipt(Message):
    """The answer to a heartbeat."""

    stored: list[Mark] = []
    resend: list[Mark] = []  # what followed these was lost on the way
    closed: list[int] = []  # attempts whose events are no longer wanted


class Claim(Message):
    spec: Spec
    seed: int
    device: str
    device_name: str
    needs: Needs
    checkpoints: list[Annotated[str, Field(pattern=r"^checkpoint-\d{13}\.safetensors$")]] = []  # to resume from
    code: Code | None = None


class Timing(Message):
    backend: BackendName
    width: Count
    batch: Count
    seconds: Finite  # for one update


class Benchmark(Message):
    kind: Literal["benchmark"] = "benchmark"
    timings: list[Timing] = Field([], max_length=20)
    problem: Sentences = ""


class ProbeRequest(Message):
    kind: Literal["probe"] = "probe"
    spec: Spec | None  # None only lists the environments and plug-ins
    code: Code | None = None


class ProbeAnswer(Message):
    kind: Literal["answer"] = "answer"
    environments: Environments | None = None
    plugins: Plugins | None = None
    spaces: Spaces | None = None
    hyperparameters: dict[str, Any] | None = None  # with their defaults filled in
    replay_bytes: Count = 0  # of a plug-in's algorithm
    working_bytes: Count = 0
    is_gymnasiums: bool = False  # so that a crash is not a user's doing
    native_obstacle: Sentences = ""  # why it cannot be stepped inside the kernel
    problems: list[tuple[Name, Sentences]] = []  # the field and the cause
