"""What passes between a worker and its runners."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from triga.workers.protocol import (
    Benchmark,
    Device,
    Ended,
    Event,
    Job,
    Listening,
    Log,
    Message,
    Points,
    ProbeAnswer,
    ProbeRequest,
    Profile,
    ProfileRequest,
    Pulse,
    Recorded,
    RecordRequest,
    Saved,
    Stall,
    Started,
)


class Stop(Message):
    kind: Literal["stop"] = "stop"
    member: int | None = None  # one of those that go together


class Measure(Message):
    kind: Literal["measure"] = "measure"
    device: Device


class Together(Message):
    kind: Literal["together"] = "together"
    jobs: list[Job]


class Aboard(Message):
    kind: Literal["aboard"] = "aboard"
    member: int
    event: Event


class Arrived(Message):
    """Every member has ended."""

    kind: Literal["arrived"] = "arrived"


Request = Job | Together | ProbeRequest | ProfileRequest | RecordRequest | Measure | Stop
LastAnswer = Ended | ProbeAnswer | Profile | Benchmark | Recorded | Arrived
Answer = Started | Points | Log | Pulse | Stall | Saved | Listening | Aboard | LastAnswer
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


def spends_runner(request: Request) -> bool:
    """A runner ends after one that imports a user's code, or holds a board: only its end frees that."""
    if isinstance(request, Stop | Together):
        return isinstance(request, Together)
    if isinstance(request, Job | ProfileRequest | Measure) and request.device and request.device.board:
        return True
    if isinstance(request, Measure):
        return False
    return request.spec is None or request.spec.uses_plugins or request.code is not None
