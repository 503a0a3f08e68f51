"""The scalars of TensorBoard's event files. Each record is a length, an Event, and a checksum after each."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.types_pb2 import DT_DOUBLE, DT_FLOAT

from triga.core.metric_points import PointArray

_HEAD = struct.Struct("<QI")
_TENSORS = {DT_FLOAT: ("<f4", "float_val"), DT_DOUBLE: ("<f8", "double_val")}


class DamagedEventFile(Exception):
    pass


class Value(NamedTuple):
    tag: str
    step: int
    seconds: float  # Unix time
    number: float | None  # None for text, an image or a histogram


class Restart(NamedTuple):
    """The writer says that the run began again from this step, as `purge_step` makes it."""

    step: int


class CutShort:
    """The last record is incomplete, as a killed run leaves it."""


def is_event_file(data: bytes) -> bool:
    return len(data) >= _HEAD.size and _HEAD.unpack_from(data)[1] == _checksum(data[:8])


def read(data: bytes) -> Iterator[Value | Restart | CutShort]:
    """Yields what the file holds, in its order. Raises Damaged for a record that fails its checksum."""
    place = 0
    while place < len(data):
        if place + _HEAD.size > len(data):
            yield CutShort()
            return
        (length, checksum), first = _HEAD.unpack_from(data, place), place + _HEAD.size
        if checksum == _checksum(data[place : place + 8]) and first + length + 4 > len(data):
            yield CutShort()
            return
        record, ending = data[first : first + length], data[first + length : first + length + 4]
        try:
            event = Event.FromString(record) if ending == _checksum(record).to_bytes(4, "little") else None
        except DecodeError:
            event = None
        if event is None:
            raise DamagedEventFile(f"The record at byte {place:,} is damaged.")
        place = first + length + 4
        if event.session_log.status == SessionLog.START:
            yield Restart(event.step)
        for each in event.summary.value:
            yield Value(each.tag, event.step, event.wall_time, _scalar(each))


def write(file: IO[bytes], series: Iterable[tuple[str, PointArray]]) -> None:
    _write_record(file, Event(file_version="brain.Event:2"))
    for name, points in series:
        with np.errstate(over="ignore"):
            values = points["value"].astype(np.float32).tolist()
        for step, milliseconds, value in zip(
            points["step"].tolist(), points["milliseconds"].tolist(), values, strict=True
        ):
            event = Event(wall_time=milliseconds / 1000, step=step)
            event.summary.value.add(tag=name, simple_value=value)
            _write_record(file, event)


def _scalar(value: Any) -> float | None:
    """torch writes a plain number, and TensorFlow 2 a tensor of no dimensions."""
    if value.WhichOneof("value") == "simple_value":
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in _TENSORS or tensor.tensor_shape.dim:
        return None
    dtype, field = _TENSORS[tensor.dtype]
    is_packed = len(tensor.tensor_content) == np.dtype(dtype).itemsize
    numbers = np.frombuffer(tensor.tensor_content, dtype) if is_packed else getattr(tensor, field)
    return float(numbers[0]) if len(numbers) else None


def _write_record(file: IO[bytes], event: Any) -> None:
    record = event.SerializeToString()
    head = _HEAD.pack(len(record), _checksum(len(record).to_bytes(8, "little")))
    file.write(head + record + _checksum(record).to_bytes(4, "little"))


def _checksum(data: bytes) -> int:
    plain = int(crc32c(data))
    return ((plain >> 15 | plain << 17) + 0xA282EAD8) & 0xFFFFFFFF
