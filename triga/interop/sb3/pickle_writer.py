"""Writes plain data and records as a pickle, without importing the classes that they name."""

import pickle
import struct
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.interop.sb3.records import Name, Record


def write_pickle(value: Any, tensor: Callable[[np.ndarray], Record] | None = None) -> bytes:
    """With `tensor`, which describes an array as torch does, the pickle has the protocol that `torch.load` requires."""
    return pickle.PROTO + bytes([2 if tensor else 5]) + _encode(value, tensor) + pickle.STOP


class StorageId(tuple[Any, ...]):
    """A tuple that is written as a persistent id."""


def _encode(value: Any, tensor: Callable[[np.ndarray], Record] | None) -> bytes:
    def each(items: Any) -> bytes:
        return pickle.MARK + b"".join(_encode(item, tensor) for item in items)

    def entries(mapping: dict[Any, Any]) -> bytes:
        return each(part for pair in mapping.items() for part in pair) + pickle.SETITEMS

    match value:
        case None:
            return pickle.NONE
        case np.generic() if tensor:
            return _encode(value.item(), tensor)
        case np.generic() | np.ndarray() | np.dtype():
            return _encode(tensor(value) if tensor and isinstance(value, np.ndarray) else _numpy_record(value), tensor)
        case bool():
            return pickle.NEWTRUE if value else pickle.NEWFALSE
        case int():
            digits = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
            return pickle.LONG1 + bytes([len(digits)]) + digits
        case float():
            return pickle.BINFLOAT + struct.pack(">d", value)
        case str():
            text = value.encode("utf-8", "surrogatepass")
            return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
        case bytes() | bytearray() if not tensor:
            opcode = pickle.BINBYTES8 if isinstance(value, bytes) else pickle.BYTEARRAY8
            return opcode + struct.pack("<Q", len(value)) + value
        case StorageId():
            return each(value) + pickle.TUPLE + pickle.BINPERSID
        case tuple():
            return each(value) + pickle.TUPLE
        case list():
            return pickle.EMPTY_LIST + each(value) + pickle.APPENDS
        case OrderedDict():
            return _encode(Record(Name("collections", "OrderedDict")), tensor) + entries(value)
        case dict():
            return pickle.EMPTY_DICT + entries(value)
        case deque() if not tensor:
            return _encode(Record(Name("collections", "deque"), (list(value), value.maxlen)), tensor)
        case Name(by_value=False) if str(value).isprintable():
            return pickle.GLOBAL + f"{value.module}\n{value.qualname}\n".encode()
        case Record() if not value.kwargs:
            call = _encode(value.type, tensor) + _encode(value.args, tensor)
            call += pickle.NEWOBJ if value.new else pickle.REDUCE
            return call if value.state is None else call + _encode(value.state, tensor) + pickle.BUILD
    raise TypeError(f"A {type(value).__name__} cannot be written to this file.")


def _numpy_record(value: Any) -> Record:
    """Uses only NumPy's public names, which are the same in NumPy 1 and 2."""
    if isinstance(value, np.dtype):
        return Record(Name("numpy", "dtype"), (value.str,))
    if value.dtype.kind not in "biuf":
        raise TypeError(f"An array of {value.dtype} cannot be written to this file.")
    if isinstance(value, np.generic):
        return Record(Name("numpy", "bool_" if value.dtype.kind == "b" else value.dtype.name), (value.item(),))
    return Record(Name("numpy", "ndarray"), (value.shape, value.dtype, bytearray(value.tobytes())))
