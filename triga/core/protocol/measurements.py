"""Requests to measure the speed of devices and links, and their answers."""

from typing import Literal

from pydantic import Field

from triga.core.protocol.base import BackendName, Count, Finite, Message, Seconds, Text
from triga.core.protocol.hosts import DeviceInfo
from triga.core.protocol.jobs import UserCode
from triga.core.protocol.topology import Endpoint
from triga.core.spec import Spec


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
    """The seconds that each primitive of a run takes on one core. A step is one step of one environment."""

    env_step: Seconds = 0
    env_busy: Seconds = 0  # the CPU time within env_step
    inference: Seconds = 0  # for each step
    native_step: Seconds | None = None  # a step with its inference, in a compiled environment
    # These three are for a replay that is a role of its own.
    insert: Seconds = 0  # for each step
    sample: Seconds = 0  # for each batch
    priority_update: Seconds = 0  # for each batch
    learn: Seconds = 0  # an update on a batch that is given
    learn_with_replay: Seconds | None = None  # an update with the replay inside the learner
    handover: Seconds = 0  # the learner's fixed cost for each block of steps
    takeover: Seconds = 0  # the actor's fixed cost for each block of steps


class BackendCosts(Message):
    """What one spec costs on one back end of one device."""

    alone: PrimitiveTimes
    shared: PrimitiveTimes  # while another learner works on the device
    speedups: dict[int, float] = {}  # the speed-up of an update for each number of threads
    watts: Finite | None = None  # the power of an accelerator, or of one CPU core, while it learns


class LinkSpeed(Message):
    latency: Seconds  # one way
    bandwidth: float = Field(gt=0, le=1e15)  # bytes a second


class ProfileRequest(Message):
    kind: Literal["profile"] = "profile"
    spec: Spec
    device: DeviceInfo | None = None  # The worker fills this in.
    threads: int = 1
    code: UserCode | None = None


class ProfileAnswer(Message):
    kind: Literal["profiled"] = "profiled"
    costs: dict[BackendName, BackendCosts] = {}  # for each back end that can run the spec
    shared_memory: LinkSpeed | None = None
    problem: Text = ""


class LinkBenchmarkRequest(Message):
    """One host gets this request without an endpoint, and listens. The other then gets it with that endpoint."""

    secret: str = Field(repr=False)
    endpoint: Endpoint | None = None


class LinkBenchmarkAnswer(Message):
    endpoint: Endpoint | None = None
    speed: LinkSpeed | None = None
    problem: Text = ""
