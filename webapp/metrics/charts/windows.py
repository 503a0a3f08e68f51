"""Reads what lies in a chart's window: a wide window from chunk summaries, and a narrow one from the chunks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from triga.core.metric_points import POINT_DTYPE, Float64Array, PointArray
from triga.webapp.metrics import chunk_format, storage
from triga.webapp.metrics.models import Chunk

XAxis = Literal["steps", "time", "wall_time", "updates"]
AxisMapping = Callable[[PointArray], Float64Array]  # gives the x of one run's points
_POINTS_PER_MEAN = 4  # Summaries are fine enough if they have a mean for every so many points that are wanted.
_MAX_QUERY_VALUES = 10_000  # SQLite takes only so many values in a query.
_NO_POINTS = np.zeros(0, POINT_DTYPE)


class ChartWindow(NamedTuple):
    axis: XAxis = "steps"
    low: float = -np.inf
    high: float = np.inf
    max_points: int = 1000  # in one line


class WindowSeries(NamedTuple):
    """One metric of one run, in a window and a little to each side. Where no summary was used, means are points."""

    points: PointArray  # stored points, which include every extreme and gap
    means: PointArray
    weights: Float64Array  # how many points each mean stands for
    last_step: int  # of the whole metric


class _ChunkRef(NamedTuple):
    id: int
    size: int
    # These are its summary. Without `means`, the chunk itself is unpacked.
    extremes: bytes | None
    means: bytes | None


def read_window(
    mappings: Mapping[int, AxisMapping], names: Collection[str], window: ChartWindow
) -> dict[tuple[int, str], WindowSeries]:
    """The result is keyed by run and metric. Pending points are read first, so none is missed while it is packed."""
    runs = list(mappings)
    pending_by_run = {run: storage.read_pending(run, names) for run in storage.runs_with_pending_points(runs)}
    pending = {(run, name): points for run, by_name in pending_by_run.items() for name, points in by_name.items()}
    refs_by_key, last_steps = defaultdict(list), {}
    chunks = Chunk.objects.filter(run__in=runs, name__in=names).order_by("run", "name", "first_step")
    fields = ("run", "name", "last_step", "pk", "count", "summary__extremes", "summary__means")
    for run, name, last_step, *ref in chunks.values_list(*fields):
        refs_by_key[run, name].append(_ChunkRef(*ref))
        last_steps[run, name] = last_step

    selected = {(run, name): _select_chunks(refs, window, mappings[run]) for (run, name), refs in refs_by_key.items()}
    to_unpack = [ref.id for refs in selected.values() for ref in refs if not ref.means]
    chunk_data: dict[int, Any] = {}
    for start in range(0, len(to_unpack), _MAX_QUERY_VALUES):
        chunk_ids = to_unpack[start : start + _MAX_QUERY_VALUES]
        chunk_data |= dict(Chunk.objects.filter(pk__in=chunk_ids).values_list("pk", "data"))

    series = {}
    for key in selected.keys() | pending.keys():
        last_step = last_steps.get(key, -1)
        newest = pending.get(key, _NO_POINTS)
        newest = newest[newest["step"] > last_step]
        if len(newest):
            last_step = int(newest["step"][-1])
        series[key] = _concatenate(selected.get(key, []), chunk_data, newest, last_step)
    return series


def _select_chunks(refs: list[_ChunkRef], window: ChartWindow, to_x: AxisMapping) -> list[_ChunkRef]:
    """Returns the chunks in and beside the window. If their summaries are too coarse, it drops their `means`."""
    summarised = [index for index, ref in enumerate(refs) if ref.extremes]
    size = POINT_DTYPE.itemsize
    extremes = [bytes(ref.extremes) for ref in refs if ref.extremes]
    end_points = np.frombuffer(b"".join(data[:size] + data[-size:] for data in extremes), POINT_DTYPE)
    starts, ends = to_x(end_points).reshape(-1, 2).T
    # These count the summarised chunks that end before the window, and that start before its end.
    before, after = int(ends.searchsorted(window.low)), int(starts.searchsorted(window.high, "right"))
    first = summarised[before - 1] if before else 0
    stop = summarised[after] + 1 if after < len(summarised) else len(refs)
    inner_means = sum(len(refs[index].means or b"") for index in summarised[before + 1 : max(0, after - 1)]) // size
    if inner_means * _POINTS_PER_MEAN >= window.max_points:
        return refs[first:stop]
    return [ref._replace(means=None) for ref in refs[first:stop]]


def _concatenate(refs: list[_ChunkRef], data: dict[int, bytes], newest: PointArray, last_step: int) -> WindowSeries:
    """`data` has the chunks that are to be unpacked, by id."""
    pieces = []  # extremes, means, and the number of points behind them
    for ref in refs:
        if ref.extremes and ref.means:
            pieces.append((ref.extremes, ref.means, ref.size))
        elif ref.id in data:  # It is missing if its run has just gone back to a checkpoint.
            points = chunk_format.unpack(data[ref.id]).tobytes()
            pieces.append((points, points, ref.size))
    if len(newest):
        pieces.append((newest.tobytes(), newest.tobytes(), len(newest)))
    mean_counts = np.array([len(means) // POINT_DTYPE.itemsize for _, means, _ in pieces], np.int64)
    return WindowSeries(
        points=np.frombuffer(b"".join(extremes for extremes, _, _ in pieces), POINT_DTYPE),
        means=np.frombuffer(b"".join(means for _, means, _ in pieces), POINT_DTYPE),
        weights=(np.array([size for _, _, size in pieces]) / mean_counts).repeat(mean_counts),
        last_step=last_step,
    )
