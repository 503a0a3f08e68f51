"""Points as arrays: packed for storage, thinned for drawing, and written as JSON."""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT = 1
POINT = np.dtype([("step", "<i8"), ("updates", "<i8"), ("milliseconds", "<i8"), ("value", "<f8")])
Points = NDArray[np.void]


def pack(points: Points) -> bytes:
    """Three columns of differences and one of values, split into planes of like bytes, then zlib."""
    columns = np.ascontiguousarray(points).view("<i8").reshape(-1, 4).T.copy()
    columns[:3] = np.diff(columns[:3], prepend=0)
    return zlib.compress(columns.view(np.uint8).reshape(4, -1, 8).transpose(0, 2, 1).tobytes())


def unpack(data: bytes) -> Points:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(4, 8, -1)
    columns = planes.transpose(0, 2, 1).copy().view("<i8").reshape(4, -1)
    columns[:3] = np.cumsum(columns[:3], axis=1)
    return columns.T.copy().view(POINT).ravel()


def thin(points: Points, most: int) -> Points:
    """At most `most` points that draw like all of them: the ends, and each stretch's lowest, highest and a gap."""
    if len(points) <= most:
        return points
    width = math.ceil(len(points) / ((most - 2) // 3))
    values = np.pad(points["value"], (0, -len(points) % width), mode="edge").reshape(-1, width)
    finite = np.isfinite(values)
    picks = [np.where(finite, values, np.inf).argmin(1), np.where(finite, values, -np.inf).argmax(1)]
    picks.append(np.where(finite.all(1), picks[0], finite.argmin(1)))
    indices = (np.array(picks) + width * np.arange(len(values))).ravel()
    last = len(points) - 1
    return points.take(np.unique(np.append(indices, [0, last]).clip(max=last)))


def json_number(value: float) -> float | str:
    """JSON has no NaN or infinity. These strings are read back by Python's float and JavaScript's Number."""
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def as_json(points: Points) -> dict[str, list[Any]]:
    return {"steps": points["step"].tolist(), "values": [json_number(value) for value in points["value"].tolist()]}
