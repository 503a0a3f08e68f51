"""The events that a run emits. They are a stored format: a worker's spool keeps them across upgrades."""

from typing import Annotated, Literal

from pydantic import Field

from triga.core.protocol.base import BackendName, Count, Finite, Message, Name, Seconds, StackTrace, Text
from triga.core.protocol.topology import Endpoint

MAX_METRICS = 100  # metric names in one run


class Started(Message):
    kind: Literal["started"] = "started"
    backend: BackendName
    device: Name
    reason: Text  # why this back end was chosen
    native_env: bool = False  # whether the environment is compiled into the kernel
    native_env_reason: Text = ""
    threads: Count = 1
    step: Count  # Above zero if the run resumes. Stored points after this step are replaced.
    versions: dict[Name, Name]
    emulated: bool = False  # One of the run's roles is on the FPGA emulator.
    replay_lost_at: Count | None = None  # the step at which the run first resumed without all of its replay


class Points(Message):
    """The values of metrics at one step."""

    kind: Literal["points"] = "points"
    step: Count
    updates: Count
    seconds: Finite  # the training time so far
    time: float = Field(ge=0, le=2e11)  # Unix time on the worker
    values: dict[Name, float] = Field(max_length=MAX_METRICS)
    seconds_left: Seconds | None = None  # what remains of the spec's stop.time


class Log(Message):
    kind: Literal["log"] = "log"
    line: Text
    warning: bool = False


class Saved(Message):
    """A file has been written. The worker uploads it, and does not forward this event."""

    kind: Literal["saved"] = "saved"
    name: str
    step: Count


class Listening(Message):
    """The coordinator accepts links. The worker reports the endpoint over HTTP, and does not forward this event."""

    kind: Literal["listening"] = "listening"
    endpoint: Endpoint


class RoleStatistics(Message):
    """The throughput of one role of a split run."""

    name: Name
    backend: Name = ""
    link: Name = ""  # the kind of its link to the coordinator
    state: Literal["working", "parked", "lost"] = "working"
    rate: Finite = 0.0  # steps, updates, samples or episodes a second
    waiting: Finite = 0.0  # the fraction of its time that it waits
    threads: Count = 1
    share: Finite | None = None  # its fraction of each batch, if it is one of several learners


class RunStatistics(Message):
    """The throughput of a split run and of each of its roles."""

    kind: Literal["pulse"] = "pulse"  # The API and the database have this name.
    steps_per_second: Finite
    staleness: Finite  # the age of an actor's weights, in updates, when its steps arrive
    roles: list[RoleStatistics] = Field(max_length=400)


class Stall(Message):
    """A call to the environment has not returned. This event is repeated for as long as that lasts."""

    kind: Literal["stall"] = "stall"
    is_over: bool = False
    seconds: Seconds = 0  # how long the call has taken so far
    reason: Text = ""
    stack: StackTrace = ""


Cause = Literal[
    "", "refused", "environment", "diverged", "out_of_memory", "crashed", "killed", "disk_full", "worker", "peer",
    "gpu_memory", "bitstream", "board_busy", "board_hung", "stalled", "error",
    "reward_threshold", "no_improvement", "time_limit", "callback",  # A run that finished early has one of these.
]  # fmt: skip


class Ended(Message):
    kind: Literal["ended"] = "ended"
    state: Literal["finished", "stopped", "failed", "lost"]
    cause: Cause = ""
    reason: Text = ""
    traceback: StackTrace = ""
    steps: Count = 0
    updates: Count = 0
    train_seconds: Finite = 0.0
    eval_mean: Finite | None = None
    halt_mean: Finite | None = None  # the evaluation at Job.halt_at, if the run stopped there
    core_seconds: Seconds | None = None  # how long it had its core, if its claim had waits_for_core


ProgressEvent = Started | Points | Log | RunStatistics | Stall | Saved | Listening
Event = Annotated[ProgressEvent | Ended, Field(discriminator="kind")]
