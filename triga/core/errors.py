"""The errors that users see, and helpers for their messages."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    """One fault in a user's input: the field and the cause."""

    field: str  # a dotted path into the spec; empty for the whole input
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class BadInput(Exception):
    """The input was refused. `problems` lists its faults, as the API's answers do."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    @classmethod
    def at(cls, field: str, message: str) -> "BadInput":
        return cls(Problem(field, message))


class Diverged(Exception):
    """Training produced a value that is not finite. The message follows the words 'Training diverged:'."""


class Unreachable(Exception):
    """The server does not answer."""


class PeerLost(Exception):
    """The connection to another role, which this one needs, was lost."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns a suggestion to append to a message, with a leading space. It is empty if nothing is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:200].casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def shorten(value: object, limit: int = 60) -> str:
    """Returns the value's repr, truncated so that a message can quote it."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."
