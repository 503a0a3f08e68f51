"""The compiler's refusals. This module loads no torch."""

from typing import Self

from triga.core.errors import BadInput, Problem


class CompileError(BadInput):
    """The agent cannot be compiled, or its kernel differs from torch. `reason` says why, in whole sentences."""

    def __init__(self, reason: str) -> None:
        super().__init__(Problem("backend", reason))
        self.reason = reason

    @classmethod
    def at_line(cls, cause: str, line: str = "") -> Self:
        return cls(f"The agent cannot be compiled: {cause}." + (f" See `{line}`." if line else ""))
