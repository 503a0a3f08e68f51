"""What passes between a worker and its runners."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from triga.workers.protocol import (
    Benchmark,
    Device,
    Ended,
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


class Measure(Message):
    kind: Literal["measure"] = "measure"
    device: Device


Request = Job | ProbeRequest | ProfileRequest | RecordRequest | Measure | Stop
LastAnswer = Ended | ProbeAnswer | Profile | Benchmark | Recorded
Answer = Started | Points | Log | Pulse | Saved | Listening | LastAnswer
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


def uses_plugins(request: Request) -> bool:
    """A runner ends after such a request."""
    if isinstance(request, Stop | Measure):
        return False
    return request.spec is None or request.spec.uses_plugins or request.code is not None
