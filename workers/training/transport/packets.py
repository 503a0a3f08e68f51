"""What travels on a link: a little JSON, and then arrays as they lie in memory."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from triga.kernels.interfaces import StateDict

_ALIGNMENT = 8


class Packet(NamedTuple):
    kind: str
    facts: Mapping[str, Any] = {}
    arrays: StateDict = {}


def pack(parcel: Packet) -> bytes:
    shapes = [(name, array.dtype.str, array.shape) for name, array in parcel.arrays.items()]
    head = json.dumps([parcel.kind, parcel.facts, shapes]).encode()
    pieces: list[Any] = [len(head).to_bytes(_ALIGNMENT, "little"), head, bytes(-len(head) % _ALIGNMENT)]
    for array in parcel.arrays.values():
        pieces += [array.ravel().data, bytes(-array.nbytes % _ALIGNMENT)]
    return b"".join(pieces)


def unpack(data: bytearray) -> Packet:
    """Its arrays are views of `data`. NumPy makes no array of objects from bytes, so nothing here is ever run."""
    place = _ALIGNMENT + int.from_bytes(data[:_ALIGNMENT], "little")
    kind, facts, shapes = json.loads(data[_ALIGNMENT:place])
    arrays = {}
    for name, dtype, shape in shapes:
        place += -place % _ALIGNMENT
        arrays[name] = array = np.frombuffer(data, dtype, math.prod(shape), place).reshape(shape)
        place += array.nbytes
    return Packet(kind, facts, arrays)
