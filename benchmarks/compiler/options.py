"""The command-line options of the compiler's benchmarks."""

from collections.abc import Iterable
from typing import NamedTuple


class Options(NamedTuple):
    repeats: int
    only: list[str]  # If it names any cases, the others are left out.

    def select(self, cases: Iterable[str]) -> list[str]:
        cases = list(cases)
        selected = [case for case in cases if case in self.only or not self.only]
        if not selected:
            raise SystemExit(f"--only names none of this part's cases, which are {', '.join(cases)}.")
        return selected
