"""Finds the line of the agent's code that is running."""

import linecache
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

_COMPILER = "triga.kernels.compiler"
_LIBRARIES = (_COMPILER, "namedtuple_")  # The second starts the module name of a named tuple's constructor.
_FRAMEWORKS = ("triga", "pydantic", "gymnasium", "stable_baselines3", "sb3_contrib")
_OUTERMOST = f"{_COMPILER}.tracing.methods"  # Frames outside this module's are those of the compiler's caller.


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("torch", "numpy") or module.startswith(_LIBRARIES)


def is_users(module: str) -> bool:
    return not is_library(module) and module.partition(".")[0] not in _FRAMEWORKS


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def current_line() -> str:
    return describe_innermost(_stack(sys._getframe()))


def describe_innermost(lines: Iterable[tuple[FrameType, int]]) -> str:
    """Returns "FILE:NUMBER: CODE" for the user's innermost line, or else Triga's. `lines` starts with the innermost."""
    candidates = [(frame, number) for frame, number in lines if not is_library(module_of(frame))]
    candidates.sort(key=lambda line: not is_users(module_of(line[0])))
    return describe(*candidates[0]) if candidates else ""


def describe(frame: FrameType, number: int) -> str:
    path = frame.f_code.co_filename
    return f"{'/'.join(Path(path).parts[-2:])}:{number}: {linecache.getline(path, number).strip()}"


def _stack(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame and module_of(frame) != _OUTERMOST:
        yield frame, frame.f_lineno
        frame = frame.f_back
