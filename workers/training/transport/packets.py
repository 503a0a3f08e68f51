"""The base class of role messages, and their wire format: a JSON header, then each array as it lies in memory."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar, dataclass_transform, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel, TypeAdapter

from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.transitions import as_words, decode_dtype, encode_dtype

_ALIGNMENT = 8
_MESSAGE_TYPES: dict[str, type["RoleMessage"]] = {}
_ENCODER = json.JSONEncoder(default=BaseModel.model_dump, check_circular=False, separators=(",", ":"))
_DECODER = json.JSONDecoder()


@dataclass_transform()
class RoleMessage:
    """Each subclass is a dataclass that can be sent over a link, under its class name.

    A field may be an array, which may hold transitions, a StateDict, or any JSON value, in which named tuples and
    pydantic models may be nested.
    """

    def __init_subclass__(cls) -> None:
        _MESSAGE_TYPES[cls.__name__] = dataclass(cls)


M = TypeVar("M", bound=RoleMessage)


def expect(message_type: type[M], message: RoleMessage) -> M:
    assert isinstance(message, message_type), f"Expected {message_type.__name__}, but got {type(message).__name__}."
    return message


class Packet(NamedTuple):
    """A message, with its arrays separated from its JSON values."""

    kind: str
    values: dict[str, Any]
    arrays: StateDict  # The arrays of a StateDict field are named FIELD.KEY.


class _MessageSchema(NamedTuple):
    array_fields: list[str]
    state_fields: list[str]
    parsers: dict[str, Callable[[Any], Any]]  # These rebuild the fields that are not scalars from their JSON.


@cache
def _schema_of(kind: str) -> _MessageSchema:
    schema = _MessageSchema([], [], {})
    for name, hint in get_type_hints(_MESSAGE_TYPES[kind]).items():
        if get_origin(hint) is get_origin(Floats):
            schema.array_fields.append(name)
        elif hint == StateDict:
            schema.state_fields.append(name)
        elif hint not in (bool, int, float, str):
            schema.parsers[name] = TypeAdapter(hint).validator.validate_python
    return schema


def to_packet(message: RoleMessage) -> Packet:
    kind = type(message).__name__
    schema, values, arrays = _schema_of(kind), vars(message).copy(), {}
    for name in schema.array_fields:
        arrays[name] = values.pop(name)
    for name in schema.state_fields:
        for key, array in values.pop(name).items():
            arrays[f"{name}.{key}"] = array
    return Packet(kind, values, arrays)


def to_message(packet: Packet) -> RoleMessage:
    schema, fields = _schema_of(packet.kind), packet.values.copy()
    for name, parse in schema.parsers.items():
        fields[name] = parse(fields[name])
    for name in schema.state_fields:
        fields[name] = {}
    for path, array in packet.arrays.items():
        name, dot, key = path.partition(".")
        if dot:
            fields[name][key] = array
        else:
            fields[name] = array
    return _MESSAGE_TYPES[packet.kind](**fields)


def pack(packet: Packet) -> bytes:
    shapes = [(name, _describe(array.dtype), array.shape) for name, array in packet.arrays.items()]
    header = _ENCODER.encode([packet.kind, packet.values, shapes]).encode()
    pieces: list[Any] = [len(header).to_bytes(_ALIGNMENT, "little"), header, bytes(-len(header) % _ALIGNMENT)]
    for array in packet.arrays.values():
        memory = as_words(array) if array.dtype.names else array
        pieces += [memory.ravel().data, bytes(-array.nbytes % _ALIGNMENT)]
    return b"".join(pieces)


def unpack(data: bytearray) -> Packet:
    """The arrays are views of `data`. NumPy refuses to make an object array from bytes, so no code can arrive."""
    offset = _ALIGNMENT + int.from_bytes(data[:_ALIGNMENT], "little")
    (kind, values, shapes), _ = _DECODER.raw_decode(data[_ALIGNMENT:offset].decode())
    arrays = {}
    for name, description, shape in shapes:
        dtype = decode_dtype(description) if description.startswith("[") else description
        offset += -offset % _ALIGNMENT
        arrays[name] = array = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        offset += array.nbytes
    return Packet(kind, values, arrays)


def _describe(dtype: np.dtype[Any]) -> str:
    return encode_dtype(dtype) if dtype.names else dtype.str


def encode(message: RoleMessage) -> bytes:
    return pack(to_packet(message))


def decode(data: bytearray) -> RoleMessage:
    return to_message(unpack(data))
