"""Packs a step's info into a field of its transition, so that it reaches the replay and its checkpoints."""

import struct
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from triga.core.errors import shorten
from triga.kernels.interfaces import Floats
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack.autoreset import FINAL_OBSERVATION_KEYS

_LENGTH = struct.Struct("<I")  # It comes first, and MessagePack follows.
_TUPLE, _ARRAY, _SCALAR = range(3)  # the codes of the extension types
_NUMERIC_KINDS = "biuf"


def write_info(info: Mapping[Any, Any], words: Floats) -> None:
    """Raises InvalidEnvValue if the info holds something that cannot be stored, or does not fit."""
    try:
        data = _pack({key: value for key, value in info.items() if key not in FINAL_OBSERVATION_KEYS})
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidEnvValue(
            f"returned an info that copy_info_dict cannot store: {error}. "
            "It may hold numbers, text, None, numeric arrays, and lists, tuples and dicts of those."
        ) from None
    data = _LENGTH.pack(len(data)) + data
    if len(data) > words.nbytes:
        raise InvalidEnvValue(
            f"returned an info of {len(data):,} bytes, and the replay keeps {words.nbytes:,} for each. "
            "Raise max_info_bytes in replay_buffer_kwargs."
        )
    words.data.cast("B")[:] = data.ljust(words.nbytes, b"\0")


def read_infos(rows: Floats) -> list[dict[Any, Any]]:
    data, size = rows.tobytes(), rows.shape[1] * rows.itemsize
    starts = range(_LENGTH.size, len(data), size)
    return [_unpack(data[start : start + _LENGTH.unpack_from(data, start - _LENGTH.size)[0]]) for start in starts]


def _pack(value: Any) -> bytes:
    data: bytes = msgpack.packb(value, default=_convert, strict_types=True)
    return data


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_restore, strict_map_key=False)


def _convert(value: Any) -> Any:
    """Returns what MessagePack can store for a value of a type that it lacks."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _NUMERIC_KINDS:
        code = _ARRAY if isinstance(value, np.ndarray) else _SCALAR
        return msgpack.ExtType(code, _pack([value.dtype.str, list(value.shape), value.tobytes()]))
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, _pack(list(value)))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.str_):
        return str(value)
    raise TypeError(f"it holds {shorten(value)}, of type {type(value).__name__}")


def _restore(code: int, data: bytes) -> Any:
    if code == _TUPLE:
        return tuple(_unpack(data))
    dtype, shape, content = _unpack(data)
    array = np.frombuffer(content, dtype).reshape(shape)  # NumPy refuses to make objects from a buffer.
    return array.copy() if code == _ARRAY else array[()]
