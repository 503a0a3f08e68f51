"""Finds what an agent's code does outside torch, which a kernel would not repeat.

That is a change to a Python object that the code can reach, or a call that reads a clock, a file or a generator.
"""

import dis
import gc
import hashlib
import itertools
import random
import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from triga.kernels.compiler.tracing import origins
from triga.kernels.compiler.tracing.python_boundary import TracedArray

Snapshot: TypeAlias = dict[str, Any]  # a value for the path of each object, such as "self.settings.kappa"
TRACED = "a traced tensor"
_OUTSIDE_MODULES = ("time", "posix", "nt", "io", "_io")
_OUTSIDE_FUNCTIONS = ("print", "input", "datetime.now", "datetime.utcnow", "Generator.manual_seed")


class _Walk:
    def __init__(self, is_traced: Callable[[Tensor], bool]) -> None:
        self.snapshot: Snapshot = {}
        self._is_traced = is_traced
        self._seen: dict[int, Any] = {}
        self._namesakes: Counter[str] = Counter()

    def visit(self, path: str, value: Any) -> None:
        if path in self.snapshot:  # Two closures or modules may each have a variable of this name.
            self._namesakes[path] += 1
            path = f"{path} (number {self._namesakes[path] + 1} of that name)"
        if value is None or isinstance(value, bool | int | float | str | bytes | np.generic | itertools.count):
            self.snapshot[path] = None if value is None else repr(value)
        elif isinstance(value, TracedArray) or (isinstance(value, Tensor) and self._is_traced(value)):
            self.snapshot[path] = TRACED
        elif isinstance(value, Tensor | np.ndarray):
            array = value.detach().double().numpy() if isinstance(value, Tensor) else value
            self.snapshot[path] = (array.shape, str(value.dtype), hashlib.sha256(array.tobytes()).digest())
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.snapshot[path] = _generator_state(value)
        elif isinstance(value, Iterator):  # Its position cannot be read, so it always counts as changed.
            self.snapshot[path] = object()
        else:
            self.snapshot[path] = _describe(value)
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                for child_path, child in _children(path, value):
                    self.visit(child_path, child)


def take_snapshot(agent: object, is_traced: Callable[[Tensor], bool]) -> Snapshot:
    walk = _Walk(is_traced)
    with torch._C.DisableTorchFunction():
        walk.visit("self", agent)
    return walk.snapshot


def snapshot_with_generator(agent: object, is_traced: Callable[[Tensor], bool]) -> Snapshot:
    return take_snapshot(agent, is_traced) | {"NumPy's global generator": _generator_state(np.random.mtrand._rand)}


def find_change(before: Snapshot, after: Snapshot, allows_first_values: bool = True) -> str | None:
    """Returns the path of an object that changed. Keeping a traced tensor is no change, since reading it is refused."""
    for path in (*before, *after):
        old, new = before.get(path), after.get(path)
        if old != new and new != TRACED and not (old is None and allows_first_values):
            return path
    return None


def find_changing_line(call: Callable[[], object], snapshot: Callable[[], Snapshot], path: str) -> str:
    """Repeats the call, and returns the user's line that changes the object at this path."""
    lines: list[str] = []
    is_found, before = False, snapshot().get(path)
    if type(before) is object:  # It is an iterator, whose changes cannot be seen.
        return ""

    def follow(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal is_found
        if is_found or not origins.is_users(origins.module_of(frame)):
            return None
        is_found = bool(lines) and snapshot().get(path) != before
        if not is_found and event == "line":
            lines.append(origins.describe(frame, frame.f_lineno))
        return follow

    previous = sys.gettrace()
    sys.settrace(follow)
    try:
        with suppress(Exception):
            call()
    finally:
        sys.settrace(previous)
    return lines[-1] if lines else ""


@contextmanager
def watching_calls(is_needed: bool) -> Iterator[list[tuple[str, str]]]:
    """Collects the name and the line of each call that reaches outside the program's objects."""
    found: list[tuple[str, str]] = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        name = function.__qualname__
        is_draw = name == "urandom" or isinstance(function.__self__, random.Random)
        is_outside = function.__module__ in _OUTSIDE_MODULES or name in _OUTSIDE_FUNCTIONS
        is_by_user = is_outside and origins.is_users(origins.module_of(frame))
        if (is_draw or is_by_user or name == "Generator.manual_seed") and not _is_importing(frame):
            found.append((name, origins.current_line()))

    previous, was_collecting = sys.getprofile(), gc.isenabled()
    gc.disable()  # A collection runs other packages' callbacks and finalisers, which would count as the agent's calls.
    sys.setprofile(watch if is_needed else previous)
    try:
        yield found
    finally:
        sys.setprofile(previous)
        if was_collecting:
            gc.enable()


def _describe(value: Any) -> Hashable:
    """Returns what the object is, apart from its children."""
    if isinstance(value, list | tuple | deque):
        return type(value), len(value)
    if isinstance(value, set | frozenset | range | slice | torch.dtype):
        return repr(value)
    if isinstance(value, FunctionType):
        return value.__code__
    return value if isinstance(value, type | ModuleType | BuiltinFunctionType | Enum) else type(value)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def _generator_state(generator: Any) -> int:
    if isinstance(generator, random.Random):
        return hash(generator.getstate())
    state = generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator.get_state(False)
    parts = state["state"].values()
    return hash((state.get("has_gauss"), *(part.tobytes() if isinstance(part, np.ndarray) else part for part in parts)))


def _children(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields what the agent's code can reach from this object. Libraries' own modules and classes are left out."""
    if isinstance(value, Mapping):
        yield from ((f"{path}[{key!r}]", item) for key, item in list(value.items()))
    elif isinstance(value, list | tuple | deque):
        yield from ((f"{path}[{position}]", item) for position, item in enumerate(value))
    elif isinstance(value, MethodType):
        yield from ((f"{path}.__self__", value.__self__), (f"{path}.__func__", value.__func__))
    elif isinstance(value, property | staticmethod | classmethod | partial):
        parts = [name for name in ("fget", "__func__", "func", "args", "keywords") if hasattr(value, name)]
        yield from ((f"{path}.{name}", getattr(value, name)) for name in parts)
    elif isinstance(value, FunctionType):
        yield from _variables_of(value)
    elif isinstance(value, type | ModuleType):
        if origins.is_users(value.__module__ if isinstance(value, type) else value.__name__):
            yield from _attributes(value.__name__, value)
        yield from ((base.__name__, base) for base in getattr(value, "__bases__", ()))
    else:
        yield from _attributes(path, value)
        yield type(value).__name__, type(value)


def _attributes(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value).__module__.partition(".")[0] in ("logging", "threading", "pydantic", "pydantic_core", "typing"):
        return
    slots = [name for name in getattr(type(value), "__slots__", ()) if hasattr(value, name)]
    attributes = {name: getattr(value, name) for name in slots} | dict(getattr(value, "__dict__", {}))
    for name, item in attributes.items():
        if not name.startswith("__") or name in ("__call__", "__pydantic_private__"):
            yield f"{path}.{name}", item


def _variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yields the closure, the defaults and the global variables of one of the user's functions."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            is_followed = origins.is_users(function.__globals__.get("__name__", "")) or callable(cell.cell_contents)
            if is_followed:
                yield f"{name} (in {function.__qualname__})", cell.cell_contents
    if origins.is_users(function.__globals__.get("__name__", "")):
        yield f"the defaults of {function.__qualname__}", (function.__defaults__, function.__kwdefaults__)
        yield from _attributes(function.__qualname__, function)
        names = _global_names(function.__code__)
        yield from ((name, function.__globals__[name]) for name in names if name in function.__globals__)


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    """`co_names` would not do, since it has the names of attributes too: `self.model` is not a script's `model`."""
    nested = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _global_names(constant)]
    uses = [step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))]
    return [*uses, *nested]
