"""What a user is told went wrong: bad input, as the field and the cause, and divergence."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    field: str  # a dotted path into the spec; empty for the whole input
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class BadInput(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    @classmethod
    def at(cls, field: str, message: str) -> "BadInput":
        return cls(Problem(field, message))


class Diverged(Exception):
    """Its message completes "Training diverged: ..."."""


class Unreachable(Exception):
    """The server does not answer."""


class PeerLost(Exception):
    """A role that this one cannot do without has gone."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:200].casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def shorten(value: object, limit: int = 60) -> str:
    """A value as a message may quote it."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."
