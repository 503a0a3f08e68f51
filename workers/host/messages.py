"""What passes between a worker and its runners."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from triga.workers.protocol import Ended, Job, Log, Message, Points, ProbeAnswer, ProbeRequest, Saved, Started


class Stop(Message):
    kind: Literal["stop"] = "stop"


Request = Job | ProbeRequest | Stop
Answer = Started | Points | Log | Saved | Ended | ProbeAnswer
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


def uses_plugins(request: Request) -> bool:
    """A runner ends after such a request."""
    return not isinstance(request, Stop) and (request.spec is None or request.spec.uses_plugins)
