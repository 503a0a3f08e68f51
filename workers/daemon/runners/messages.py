"""What passes between a worker and its runners."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from triga.core.protocol import (
    BenchmarkAnswer,
    DeviceInfo,
    Ended,
    Event,
    Job,
    Listening,
    Log,
    Message,
    Points,
    ProbeAnswer,
    ProbeRequest,
    ProfileAnswer,
    ProfileRequest,
    RecordAnswer,
    RecordRequest,
    RunStatistics,
    Saved,
    Stall,
    Started,
)


class StopCommand(Message):
    kind: Literal["stop"] = "stop"
    member: int | None = None  # one of those that go together


class BenchmarkRequest(Message):
    kind: Literal["measure"] = "measure"
    device: DeviceInfo


class BatchRequest(Message):
    kind: Literal["together"] = "together"
    jobs: list[Job]


class BatchEvent(Message):
    kind: Literal["aboard"] = "aboard"
    member: int
    event: Event


class BatchEnded(Message):
    """Every member has ended."""

    kind: Literal["arrived"] = "arrived"


RunnerRequest = Job | BatchRequest | ProbeRequest | ProfileRequest | RecordRequest | BenchmarkRequest | StopCommand
LastAnswer = Ended | ProbeAnswer | ProfileAnswer | BenchmarkAnswer | RecordAnswer | BatchEnded
RunnerAnswer = Started | Points | Log | RunStatistics | Stall | Saved | Listening | BatchEvent | LastAnswer
REQUEST: TypeAdapter[RunnerRequest] = TypeAdapter(Annotated[RunnerRequest, Field(discriminator="kind")])
ANSWER: TypeAdapter[RunnerAnswer] = TypeAdapter(Annotated[RunnerAnswer, Field(discriminator="kind")])


def needs_exit_after(request: RunnerRequest) -> bool:
    """A runner ends after one that imports a user's code, or holds a board: only its end frees that."""
    if isinstance(request, StopCommand | BatchRequest):
        return isinstance(request, BatchRequest)
    if isinstance(request, Job | ProfileRequest | BenchmarkRequest) and request.device and request.device.board:
        return True
    if isinstance(request, BenchmarkRequest):
        return False
    return request.spec is None or request.spec.uses_plugins or request.code is not None
