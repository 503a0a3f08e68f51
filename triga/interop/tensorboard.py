"""Reads and writes the scalars of TensorBoard event files.

A file is a sequence of records. Each has a length, that length's checksum, an Event, and the Event's checksum.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.types_pb2 import DT_DOUBLE, DT_FLOAT

from triga.core.metric_points import PointArray

_HEADER = struct.Struct("<QI")
_TENSOR_TYPES = {DT_FLOAT: ("<f4", "float_val"), DT_DOUBLE: ("<f8", "double_val")}


class DamagedEventFile(Exception):
    pass


class LoggedValue(NamedTuple):
    tag: str
    step: int
    seconds: float  # Unix time
    number: float | None  # None for text, an image or a histogram


class SessionRestart(NamedTuple):
    """The writer says that the run began again from this step, as `purge_step` makes it."""

    step: int


class TruncatedRecord:
    """The last record is incomplete, as a killed run leaves it."""


def is_event_file(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[1] == _checksum(data[:8])


def read(data: bytes) -> Iterator[LoggedValue | SessionRestart | TruncatedRecord]:
    """Yields the entries in order. Raises DamagedEventFile for a record that fails its checksum."""
    offset = 0
    while offset < len(data):
        start = offset + _HEADER.size
        if start > len(data):
            yield TruncatedRecord()
            return
        length, length_checksum = _HEADER.unpack_from(data, offset)
        end = start + length
        if length_checksum == _checksum(data[offset : offset + 8]) and end + 4 > len(data):
            yield TruncatedRecord()
            return
        record, checksum = data[start:end], data[end : end + 4]
        try:
            event = Event.FromString(record) if checksum == _checksum(record).to_bytes(4, "little") else None
        except DecodeError:
            event = None
        if event is None:
            raise DamagedEventFile(f"The record at byte {offset:,} is damaged.")
        offset = end + 4
        if event.session_log.status == SessionLog.START:
            yield SessionRestart(event.step)
        for value in event.summary.value:
            yield LoggedValue(value.tag, event.step, event.wall_time, _read_scalar(value))


def write(file: IO[bytes], series: Iterable[tuple[str, PointArray]]) -> None:
    _write_record(file, Event(file_version="brain.Event:2"))
    for name, points in series:
        with np.errstate(over="ignore"):
            values = points["value"].astype(np.float32).tolist()
        steps, times = points["step"].tolist(), points["milliseconds"].tolist()
        for step, milliseconds, value in zip(steps, times, values, strict=True):
            event = Event(wall_time=milliseconds / 1000, step=step)
            event.summary.value.add(tag=name, simple_value=value)
            _write_record(file, event)


def _read_scalar(value: Any) -> float | None:
    """torch writes a plain number, and TensorFlow 2 a tensor of no dimensions."""
    if value.WhichOneof("value") == "simple_value":
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in _TENSOR_TYPES or tensor.tensor_shape.dim:
        return None
    dtype, field = _TENSOR_TYPES[tensor.dtype]
    is_packed = len(tensor.tensor_content) == np.dtype(dtype).itemsize
    numbers = np.frombuffer(tensor.tensor_content, dtype) if is_packed else getattr(tensor, field)
    return float(numbers[0]) if len(numbers) else None


def _write_record(file: IO[bytes], event: Any) -> None:
    record = event.SerializeToString()
    header = _HEADER.pack(len(record), _checksum(len(record).to_bytes(8, "little")))
    file.write(header + record + _checksum(record).to_bytes(4, "little"))


def _checksum(data: bytes) -> int:
    """Returns the masked CRC-32C of the TFRecord format."""
    crc = int(crc32c(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
