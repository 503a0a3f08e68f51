"""Reading as much of many series as a chart needs: a long stretch from outlines, and a short one from its points."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from triga.core import metric_points
from triga.core.metric_points import POINT_DTYPE, PointArray
from triga.webapp.metrics import storage
from triga.webapp.metrics.models import Chunk
from triga.webapp.metrics.statistics import Numbers

Axis = Literal["steps", "time", "wall_time", "updates"]
Positions = Callable[[PointArray], Numbers]  # where one run's points lie on an axis
_COARSEST = 4  # outlines will do once they have a mean for every so many points that are wanted
_NO_POINTS = np.zeros(0, POINT_DTYPE)


class Window(NamedTuple):
    axis: Axis = "steps"
    low: float = -np.inf
    high: float = np.inf
    points: int = 1000  # that a line may have


class Series(NamedTuple):
    """What lies in a window, and a little to each side. Where nothing was outlined, the means are the points."""

    points: PointArray  # real ones, with every extreme and gap
    means: PointArray
    weights: Numbers  # how many points each mean stands for
    last_step: int  # of the whole series


class _Part(NamedTuple):
    chunk: int
    size: int
    extremes: bytes | None
    means: bytes | None


def read(positions: Mapping[int, Positions], names: Collection[str], window: Window) -> dict[tuple[int, str], Series]:
    """By run and name. Fresh points are read first, so one that is packed meanwhile is never missed."""
    runs = list(positions)
    loose = {
        (run, name): it
        for run in storage.runs_with_pending_points(runs)
        for name, it in storage.loose(run, names).items()
    }
    parts, last_steps = defaultdict(list), {}
    chunks = Chunk.objects.filter(run__in=runs, name__in=names).order_by("run", "name", "first_step")
    fields = ("run", "name", "last_step", "pk", "count", "outline__extremes", "outline__means")
    for run, name, last_step, *part in chunks.values_list(*fields):
        parts[run, name].append(_Part(*part))
        last_steps[run, name] = last_step

    chosen = {key: _to_read(own, window, positions[key[0]]) for key, own in parts.items()}
    wanted = [part.chunk for own in chosen.values() for part in own if not part.means]
    data: dict[int, Any] = {}
    for first in range(0, len(wanted), 10_000):  # SQLite takes only so many values in a query
        data |= dict(Chunk.objects.filter(pk__in=wanted[first : first + 10_000]).values_list("pk", "data"))

    found = {}
    for key in parts.keys() | loose.keys():
        fresh, last_step = loose.get(key, _NO_POINTS), last_steps.get(key, -1)
        fresh = fresh[fresh["step"] > last_step]
        found[key] = _joined(chosen.get(key, []), data, fresh, int(fresh["step"][-1]) if len(fresh) else last_step)
    return found


def _to_read(parts: list[_Part], window: Window, along: Positions) -> list[_Part]:
    """Those without `means` are to be unpacked."""
    outlined = [(at, bytes(part.extremes)) for at, part in enumerate(parts) if part.extremes]
    size = POINT_DTYPE.itemsize
    ends = np.frombuffer(b"".join(each[:size] + each[-size:] for _, each in outlined), POINT_DTYPE)
    starts, stops = along(ends).reshape(-1, 2).T
    before, after = int(stops.searchsorted(window.low)), int(starts.searchsorted(window.high, "right"))
    near = parts[outlined[before - 1][0] if before else 0 : outlined[after][0] + 1 if after < len(outlined) else None]
    means = sum(len(parts[at].means or b"") for at, _ in outlined[before + 1 : max(0, after - 1)]) // size
    return near if means * _COARSEST >= window.points else [part._replace(means=None) for part in near]


def _joined(parts: list[_Part], data: dict[int, bytes], fresh: PointArray, last_step: int) -> Series:
    pieces = []  # extremes, means, and the points behind those
    for part in parts:
        if part.extremes and part.means:
            pieces.append((part.extremes, part.means, part.size))
        elif part.chunk in data:  # or its run has just gone back to a checkpoint
            points = metric_points.unpack(bytes(data[part.chunk])).tobytes()
            pieces.append((points, points, part.size))
    pieces += [(fresh.tobytes(), fresh.tobytes(), len(fresh))] * bool(len(fresh))
    counts = np.array([len(piece[1]) // POINT_DTYPE.itemsize for piece in pieces], np.int64)
    extremes, means = (
        np.frombuffer(b"".join(each), POINT_DTYPE) for each in ([it[0] for it in pieces], [it[1] for it in pieces])
    )
    return Series(extremes, means, (np.array([piece[2] for piece in pieces]) / counts).repeat(counts), last_step)
