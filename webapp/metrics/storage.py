"""Fresh points wait as rows, and end in compressed chunks. Writers hold a transaction."""

import math
from collections.abc import Sequence

import numpy as np
from django.db import connection
from django.db.models import F

from triga.webapp.metrics import columns
from triga.webapp.metrics.columns import POINT, Points
from triga.webapp.metrics.models import Chunk, Point, Series
from triga.workers import protocol

CHUNK_POINTS = 1000
_INSERT = f"INSERT INTO {Point._meta.db_table} (series_id, step, updates, milliseconds, value) "
_INSERT += "VALUES (%s, %s, %s, %s, %s)"


def append(run: int, events: Sequence[protocol.Points]) -> dict[str, Points]:
    """Store the events' points, and return them by name. Names past the limit for one run are dropped."""
    by_name: dict[str, list[tuple[int, int, int, float]]] = {}
    for event in events:
        for name, value in event.values.items():
            by_name.setdefault(name, []).append((event.step, event.updates, round(1000 * event.time), value))
    known = {series.name: series for series in Series.objects.filter(run=run)}
    for name in by_name:
        if name not in known and len(known) < protocol.MAX_METRICS:
            known[name] = Series.objects.create(run_id=run, name=name)
    by_name = {name: points for name, points in by_name.items() if name in known}

    rows = [
        (known[name].pk, *place, None if math.isnan(value) else value)
        for name, points in by_name.items()
        for *place, value in points
    ]
    with connection.cursor() as cursor:  # three times as fast as bulk_create
        cursor.executemany(_INSERT, rows)
    for added in {len(points) for points in by_name.values()}:
        grown = [known[name].pk for name, points in by_name.items() if len(points) == added]
        Series.objects.filter(pk__in=grown).update(loose_points=F("loose_points") + added)
    for name, points in by_name.items():
        if known[name].loose_points + len(points) >= CHUNK_POINTS:
            _pack(known[name])
    return {name: np.array(points, POINT) for name, points in by_name.items()}


def pack_run(run: int) -> None:
    for series in Series.objects.filter(run=run, loose_points__gt=0):
        _pack(series)


def discard_after(run: int, step: int) -> None:
    """For a run that starts again from `step`."""
    pack_run(run)
    for chunk in Chunk.objects.filter(series__run=run, last_step__gt=step):
        points = columns.unpack(bytes(chunk.data))
        _add_chunk(chunk.series, points[points["step"] <= step])
        chunk.delete()


def read(series: Series, after: int = -1) -> Points:
    """Needs no transaction: rows are read before chunks, so a point packed in between is seen twice, never missed."""
    loose = _loose(series, after)
    chunks = series.chunks.filter(last_step__gt=after).order_by("first_step").values_list("data", flat=True)
    packed = np.concatenate([np.empty(0, POINT), *(columns.unpack(bytes(data)) for data in chunks)])
    last_packed = packed["step"][-1] if len(packed) else after
    return np.concatenate([packed[packed["step"] > after], loose[loose["step"] > last_packed]])


def _loose(series: Series, after: int = -1) -> Points:
    rows = series.points.filter(step__gt=after).order_by("step").values_list(*POINT.names or ())
    return np.array([(*place, math.nan if value is None else value) for *place, value in rows], POINT)


def _pack(series: Series) -> None:
    _add_chunk(series, _loose(series))
    series.points.all().delete()
    Series.objects.filter(pk=series.pk).update(loose_points=0)


def _add_chunk(series: Series, points: Points) -> None:
    if len(points):
        finite = points["value"][np.isfinite(points["value"])].tolist()
        series.chunks.create(
            format=columns.FORMAT,
            first_step=int(points["step"][0]),
            last_step=int(points["step"][-1]),
            count=len(points),
            minimum=min(finite, default=None),
            maximum=max(finite, default=None),
            all_finite=len(finite) == len(points),
            data=columns.pack(points),
        )
