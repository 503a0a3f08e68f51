"""What an exchange asks of each kind of link."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

QUEUE_LENGTH = 64  # parcels that a link holds each way before its sender must wait
# After this a peer on the network counts as gone. It outlasts a lease, or the restart would go to the same host.
SILENCE_SECONDS = 25.0


class LinkError(Exception):
    pass


class Link(Protocol):
    """Both ways between two roles. It delivers in order, and never joins up again once it is cut."""

    kind: str
    is_open: bool

    def offer(self, data: bytes) -> bool:
        """False if the queue is full. What is offered to a link that is cut is dropped."""

    def close(self) -> None: ...


class Pollable(Protocol):
    """Something to poll: a link, or where links arrive."""

    @property
    def handles(self) -> Sequence[Any]:
        """Descriptors or ZeroMQ sockets. None are left once it is closed."""

    @property
    def is_sending(self) -> bool:
        """Whether something that it took would be lost by closing now."""

    def collect(self) -> Iterator[tuple[Link, bytearray | None]]:
        """What has arrived, with no waiting. None says, once, that the link is cut."""

    def close(self) -> None: ...
