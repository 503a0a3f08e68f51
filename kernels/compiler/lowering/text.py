"""Lays out the lines of generated OpenCL."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple


class Lanes(Enum):
    """Which lanes run a step. Consecutive steps for the same column, or for the first lane, need no barrier between."""

    BY_COLUMN = auto()  # Each lane does all of the step for its columns `c` of the chunk.
    FIRST = auto()
    ALL = auto()  # The step divides its own work among the lanes.
    BLOCK = auto()  # It calls a building block, which ends with a barrier.


class Step(NamedTuple):
    lanes: Lanes
    lines: list[str]


def join_steps(steps: Iterable[Step]) -> list[str]:
    lines = []
    for lanes, group in groupby(steps, key=lambda step: step.lanes):
        if lanes in (Lanes.BY_COLUMN, Lanes.FIRST):
            head = "if (group.lane == 0)" if lanes == Lanes.FIRST else "NO_UNROLL PARALLEL_FOR(group, c, COLUMNS)"
            lines += [*block(head, [line for step in group for line in step.lines]), "BARRIER();"]
            continue
        for step in group:
            lines += step.lines if lanes == Lanes.BLOCK else [*step.lines, "BARRIER();"]
    return lines


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def loop_head(variable: str, extent: int | str) -> str:
    """Returns nothing for one iteration, since an index never names such a variable."""
    if extent == 1:
        return ""
    is_unrolled = isinstance(extent, int) and extent <= 4
    return f"{'' if is_unrolled else 'NO_UNROLL '}for (int {variable} = 0; {variable} < {extent}; {variable}++)"


def comment(text: str) -> str:
    """A backslash, also as a trigraph, would continue the comment on the next line."""
    return "// " + " ".join(text.encode("ascii", "replace").decode().replace("??", "?").replace("\\", "/").split())
