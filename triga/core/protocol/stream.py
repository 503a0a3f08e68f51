"""The messages on a worker's Redis stream, and the controller's acknowledgement of them."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from triga.core.board_inventory import BoardInventory
from triga.core.protocol.base import Count, Finite, Message, Name
from triga.core.protocol.events import Event


class EventOffset(Message):
    """A position in one role's events, which are numbered from 1."""

    attempt: Count
    role: Name
    sequence: Count


class Envelope(EventOffset):
    """An event with its position. A worker's spool stores these as JSON."""

    event: Event


class EventReport(Message):
    kind: Literal["report"] = "report"
    envelopes: list[Envelope]


class DeviceLoad(Message):
    busy: float | None = Field(ge=0, le=1)  # None where it cannot be measured, as on a MIG instance
    memory_used: Count
    memory_of_others: Count = 0  # the accelerator memory that programs outside the pool hold
    watts: Finite | None = None


class Heartbeat(Message):
    kind: Literal["heartbeat"] = "heartbeat"
    sent: list[EventOffset]  # the last event sent for each attempt that the worker holds
    loads: dict[str, DeviceLoad]
    boards: dict[str, BoardInventory] = {}
    closing: bool = False  # The worker is saving its runs, and takes no more.
    leaving: bool = False  # This is the worker's last message.


class Acknowledgement(Message):
    """The controller's answer to a heartbeat."""

    stored: list[EventOffset] = []
    resend: list[EventOffset] = []  # The events after these offsets were lost on the way.
    closed: list[int] = []  # the attempts whose events are no longer wanted


StreamMessage = TypeAdapter[EventReport | Heartbeat](Annotated[EventReport | Heartbeat, Field(discriminator="kind")])
