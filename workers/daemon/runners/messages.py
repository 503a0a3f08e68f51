"""The messages on the pipes between a worker and its runners, besides those of the protocol."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from triga.core import protocol
from triga.core.protocol import DeviceInfo, Event, Job, Log, Message, ProbeRequest, ProfileRequest, RecordRequest


class StopCommand(Message):
    kind: Literal["stop"] = "stop"
    member: int | None = None  # the index of one run in a batch, or None for all of the runner's runs


class BenchmarkRequest(Message):
    kind: Literal["benchmark"] = "benchmark"
    device: DeviceInfo


class BatchRequest(Message):
    kind: Literal["batch"] = "batch"
    jobs: list[Job]


class BatchEvent(Message):
    kind: Literal["batch_event"] = "batch_event"
    member: int
    event: Event


class BatchEnded(Message):
    kind: Literal["batch_ended"] = "batch_ended"


RunnerRequest = Job | BatchRequest | ProbeRequest | ProfileRequest | RecordRequest | BenchmarkRequest | StopCommand
_SideJobAnswer = protocol.ProbeAnswer | protocol.ProfileAnswer | protocol.BenchmarkAnswer | protocol.RecordAnswer
LastAnswer = protocol.Ended | BatchEnded | _SideJobAnswer
RunnerAnswer = protocol.ProgressEvent | BatchEvent | LastAnswer
REQUEST: TypeAdapter[RunnerRequest] = TypeAdapter(Annotated[RunnerRequest, Field(discriminator="kind")])
ANSWER: TypeAdapter[RunnerAnswer] = TypeAdapter(Annotated[RunnerAnswer, Field(discriminator="kind")])


def needs_exit_after(request: RunnerRequest) -> bool:
    """Whether the runner exits after this request. Only an exit unloads a user's code, or frees an FPGA board."""
    match request:
        case StopCommand():
            return False
        case BatchRequest():
            return True
        case BenchmarkRequest():
            return request.device.board is not None
        case Job() | ProfileRequest() if request.device and request.device.board:
            return True
    return request.spec is None or request.spec.uses_plugins or request.code is not None


def with_role_prefix(log: Log, role_name: str) -> Log:
    return Log(line=f"{role_name}: {log.line}", warning=log.warning)
