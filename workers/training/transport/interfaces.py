"""The interfaces that the multiplexer needs from each kind of link."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

QUEUE_LENGTH = 64  # A link holds this many packets in each direction before its sender must wait.
# A network peer that is silent for this long is lost. This exceeds a lease, or the restart would go to the same host.
SILENCE_SECONDS = 25.0


class LinkError(Exception):
    """A link could not be opened or measured."""


class Link(Protocol):
    """A two-way connection between roles. It delivers in order, and never reconnects."""

    kind: str

    def try_send(self, data: bytes) -> bool:
        """Returns False if the queue is full. A closed link drops the data."""

    def close(self) -> None: ...


class Pollable(Protocol):
    """A link, or a listener that accepts links."""

    @property
    def handles(self) -> Sequence[Any]:
        """The file descriptors or ZeroMQ sockets to poll. There are none once it is closed."""

    @property
    def is_sending(self) -> bool:
        """Whether closing it now would lose data that it has accepted."""

    def read_available(self) -> Iterator[tuple[Link, bytearray | None]]:
        """Yields what has arrived, without waiting. None is yielded once for each link that has closed."""

    def close(self) -> None: ...
