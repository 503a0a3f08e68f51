"""Points as arrays: packed for storage, thinned for drawing, and written as JSON."""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT = 1
_STRETCH = 125  # points behind each mean of an outline
POINT_DTYPE = np.dtype([("step", "<i8"), ("updates", "<i8"), ("milliseconds", "<i8"), ("value", "<f8")])
PointArray = NDArray[np.void]


def pack(points: PointArray) -> bytes:
    """Three columns of differences and one of values, split into planes of like bytes, then zlib."""
    columns = np.ascontiguousarray(points).view("<i8").reshape(-1, 4).T.copy()
    columns[:3] = np.diff(columns[:3], prepend=0)
    return zlib.compress(columns.view(np.uint8).reshape(4, -1, 8).transpose(0, 2, 1).tobytes())


def unpack(data: bytes) -> PointArray:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(4, 8, -1)
    columns = planes.transpose(0, 2, 1).copy().view("<i8").reshape(4, -1)
    columns[:3] = np.cumsum(columns[:3], axis=1)
    return columns.T.copy().view(POINT_DTYPE).ravel()


def thin(points: PointArray, most: int) -> PointArray:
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


def means_of(values: NDArray[np.float64], weights: Any, edges: NDArray[np.int64]) -> NDArray[np.float64]:
    """Of the finite values in each stretch that begins at an edge. It is NaN where there are none."""
    weights = np.isfinite(values) * weights
    with np.errstate(all="ignore"):
        return np.add.reduceat(np.where(weights > 0, values, 0) * weights, edges) / np.add.reduceat(weights, edges)


def outline(points: PointArray) -> tuple[bytes, bytes] | None:
    """Its extremes, and the middle of each stretch with that stretch's mean. None for too few to be worth it."""
    if (stretches := len(points) // _STRETCH) < 2:
        return None
    edges = np.linspace(0, len(points), stretches + 1).astype(int)
    means = points[(edges[:-1] + edges[1:]) // 2]
    means["value"] = means_of(points["value"], 1, edges[:-1])
    return thin(points, 3 * stretches + 2).tobytes(), means.tobytes()


def json_number(value: float) -> float | str:
    """JSON has no NaN or infinity. These strings are read back by Python's float and JavaScript's Number."""
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def as_json(points: PointArray) -> dict[str, list[Any]]:
    return {
        "steps": points["step"].tolist(),
        "values": [json_number(value) for value in points["value"].tolist()],
        "updates": points["updates"].tolist(),
        "times": (points["milliseconds"] / 1000).tolist(),
    }
