"""The error behind a 409 answer."""

from triga.core.errors import Problem


class Conflict(Exception):
    """The request is well formed, but the present state does not allow it."""

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (Problem("", str(self)),)
