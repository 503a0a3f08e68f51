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
Answer = Started | Points | Log | Pulse | Saved | Listening | Aboard | LastAnswer
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


def uses_plugins(request: Request) -> bool:
    """A runner ends after such a request."""
    if isinstance(request, Stop | Measure):
        return False
    if isinstance(request, Together):
        return True
    return request.spec is None or request.spec.uses_plugins or request.code is not None
