"""Reads a pickle without running it.

Containers and arrays become themselves. Every other object becomes one of the inert values of `records.py`.
"""

import io
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import numpy as np

from triga.core.errors import BadInput
from triga.interop.sb3.limits import MAX_DEPTH, MAX_INSTRUCTIONS, MAX_KEY_LENGTH, Budget
from triga.interop.sb3.pickle_parser import Call, PersistentId, parse
from triga.interop.sb3.pickled_arrays import ARRAY_READERS
from triga.interop.sb3.pickled_code import read_code
from triga.interop.sb3.records import Name, Record

_MAX_TUPLE_KEY = 16
_CALL = Name("operator", "call")
_NEW = Name("copyreg", "__newobj__")


def read_pickle(content: bytes, budget: Budget | None = None) -> Any:
    """Returns the pickle's value, or raises BadInput."""
    budget = budget or Budget(len(content))
    with refusing_malformed("pickle"):
        return decode(parse(io.BytesIO(content), budget), budget)


def read_large_pickle(file: IO[bytes]) -> Any:
    """Reads a pickle such as a replay buffer's, whose limits grow with the size of its file."""
    start = file.tell()
    size = file.seek(0, io.SEEK_END) - start
    file.seek(start)
    budget = Budget(size, instructions=max(size, MAX_INSTRUCTIONS))
    with refusing_malformed("pickle"):
        return decode(parse(cast(IO[bytes], _BoundedFile(file, size)), budget), budget)


class _BoundedFile:
    """A file allocates all that it is asked to read, so a length from the pickle must not reach it."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        self.readline = file.readline

    def read(self, count: int) -> bytes:
        return self._file.read(min(count, self._size))


@contextmanager
def refusing_malformed(kind: str) -> Iterator[None]:
    """Turns the errors that come from a value of the wrong type or size into BadInput."""
    try:
        yield
    except ValueError as error:
        raise BadInput.at("", f"This is not a {kind} that Triga can read: {str(error)[:200]}.") from error
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise BadInput.at("", f"This is not a {kind} that Triga can read: its structure is damaged.") from error


def decode(graph: Any, budget: Budget, storage: Callable[[Any], np.ndarray] | None = None) -> Any:
    """Turns a parsed pickle into a tree of values. `storage` returns the array that a persistent id refers to."""
    return _Decoder(budget, storage).value(graph, 0)


def _initial_items(args: tuple[Any, ...]) -> list[Any] | tuple[Any, ...]:
    """Returns a container's first argument. The items of a text or an array would not have been counted."""
    items = args[0] if args else ()
    if not isinstance(items, list | tuple):
        raise ValueError(f"it makes a container from a {type(items).__name__}")
    return items


class _Decoder:
    def __init__(self, budget: Budget, storage: Callable[[Any], np.ndarray] | None) -> None:
        self._budget = budget
        self._storage = storage

    def value(self, node: Any, depth: int) -> Any:
        self._budget.count_value()
        if depth > MAX_DEPTH:
            raise ValueError(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if isinstance(node, str | bytes | bytearray):
            self._budget.count_bytes(len(node))
        elif isinstance(node, list | tuple):
            return type(node)(self.value(item, depth + 1) for item in node)
        elif isinstance(node, Call):
            return read_code(node, self._budget) or self._call(node, depth + 1)
        elif isinstance(node, PersistentId):
            if self._storage is None:
                raise ValueError("it refers to data outside itself")
            return self._storage(self.value(node.value, depth + 1))
        return node

    def _call(self, call: Call, depth: int) -> Any:
        if not isinstance(call.args, tuple):
            raise ValueError("the arguments of a call are not a tuple")
        callee = self.value(call.callee, depth)
        args = tuple(self.value(argument, depth) for argument in call.args)
        items = [self.value(item, depth) for item in call.items]
        entries = [self.value(entry, depth) for entry in call.entries]
        if not isinstance(callee, Name):
            callee, args = (_NEW if call.new else _CALL), (callee, *args)
        match str(callee):
            case "builtins.dict" | "collections.OrderedDict":
                pairs = [*_initial_items(args), *zip(entries[::2], entries[1::2], strict=True)]
                mapping = dict if callee.qualname == "dict" else OrderedDict
                return mapping((self._key(key), value) for key, value in pairs)
            case "builtins.set" | "builtins.frozenset":
                members = {self._key(item) for item in (*_initial_items(args), *items)}
                return members if callee.qualname == "set" else frozenset(members)
            case "collections.deque":
                return deque([*_initial_items(args), *items], *args[1:])
            case "builtins.bytes" | "builtins.bytearray" if all(isinstance(part, bytes) for part in args):
                return b"".join(args)
            case "_codecs.encode" if args[1:] == ("latin1",):  # bytes, in protocol 2
                return args[0].encode("latin1")
        kwargs = {} if call.kwargs is None else self.value(call.kwargs, depth)
        if not isinstance(kwargs, dict):
            raise ValueError("the keyword arguments of a call are not a dictionary")
        if items or entries:
            raise ValueError(f"it holds a container of the class {callee}")
        record = Record(callee, args, kwargs, self.value(call.state, depth), call.new)
        reader = ARRAY_READERS.get(str(callee))
        return reader(record, self._budget) if reader else record

    def _key(self, key: Any) -> Any:
        """Refuses keys that are slow to hash or to compare."""
        if isinstance(key, str) and len(key) <= MAX_KEY_LENGTH:
            return key
        if isinstance(key, int | np.integer) and abs(int(key)) < 1 << 60:
            return key
        self._budget.count_unusual_key()
        for part in key if isinstance(key, tuple) and len(key) <= _MAX_TUPLE_KEY else (key,):
            is_short_text = isinstance(part, str | bytes) and len(part) <= MAX_KEY_LENGTH
            if not is_short_text and not isinstance(part, int | float | np.number | Name | Record | None):
                raise ValueError("a key is too long or too complex")
        return key
