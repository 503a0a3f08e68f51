"""Compresses a chunk's points: delta-encoded columns, split into byte planes, then zlib. The values are not deltas."""

import zlib

import numpy as np

from triga.core.metric_points import POINT_DTYPE, PointArray

FORMAT = 1


def pack(points: PointArray) -> bytes:
    columns = np.ascontiguousarray(points).view("<i8").reshape(-1, 4).T.copy()  # [column, point]
    columns[:3] = np.diff(columns[:3], prepend=0)
    planes = columns.view(np.uint8).reshape(4, -1, 8).transpose(0, 2, 1)  # [column, byte, point]
    return zlib.compress(planes.tobytes())


def unpack(data: bytes | memoryview) -> PointArray:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(4, 8, -1)
    columns = planes.transpose(0, 2, 1).copy().view("<i8").reshape(4, -1)
    columns[:3] = np.cumsum(columns[:3], axis=1)
    return columns.T.copy().view(POINT_DTYPE).ravel()
