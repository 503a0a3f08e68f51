"""Stores a run's metrics in the database, and reads them back. A caller that writes holds a transaction.

New points are appended as JSON, in a PointBatch. Once a run has enough of these pending points, they are packed into a
compressed Chunk for each metric.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from django.db import transaction

from triga.core import protocol
from triga.core.metric_points import POINT_DTYPE, PointArray
from triga.webapp.common import bulk, isolation
from triga.webapp.metrics import chunk_format, downsampling
from triga.webapp.metrics.models import Chunk, ChunkSummary, MetricIndex, PointBatch

CHUNK_POINTS = 1000
_SUMMARY_BUCKET_POINTS = 125
_RESTARTS_KEPT = 100
PointRow = tuple[int, int, int, dict[str, float]]  # step, updates, Unix milliseconds, and values by metric


def append(events_by_run: Mapping[int, Sequence[protocol.Points]]) -> dict[int, list[PointRow]]:
    """Returns what was stored. It leaves out a step that a metric already has, and metrics past a run's limit."""
    indexes = MetricIndex.objects.in_bulk(list(events_by_run))
    created = MetricIndex.objects.bulk_create(MetricIndex(run_id=run) for run in events_by_run if run not in indexes)
    indexes |= {index.pk: index for index in created}
    stored: dict[int, list[PointRow]] = {}
    for run, events in events_by_run.items():
        index = indexes[run]
        for event in events:
            if values := _take_new_values(event, index.last_steps):
                milliseconds = round(1000 * event.time)
                stored.setdefault(run, []).append((event.step, event.updates, milliseconds, values))
                index.pending_rows += 1
                if index.first_milliseconds is None:
                    index.first_milliseconds = milliseconds
    PointBatch.objects.bulk_create(PointBatch(run_id=run, data=_to_json(rows)) for run, rows in stored.items())
    bulk.update(indexes.values(), "last_steps", "pending_rows", "first_milliseconds")
    return stored


def store_series(run: int, series: Mapping[str, PointArray]) -> None:
    """Stores all of a new run's points at once. Each metric's steps must rise."""
    last_steps = {name: int(points["step"][-1]) for name, points in series.items()}
    first_milliseconds = min(int(points["milliseconds"][0]) for points in series.values())
    MetricIndex.objects.create(run_id=run, last_steps=last_steps, first_milliseconds=first_milliseconds)
    _store_chunks(run, series)


def replace_last_value(run: int, name: str, value: float, milliseconds: int) -> bool:
    """Replaces a metric's last value, for a script that logs again at the same step.

    Returns False, and changes nothing, if the stored value was logged later: a request can arrive twice.
    """
    for batch in PointBatch.objects.filter(run=run).order_by("-pk").iterator(chunk_size=10):
        rows = json.loads(batch.data)
        for index in reversed(range(len(rows))):
            step, updates, stored_milliseconds, values = rows[index]
            if name not in values:
                continue
            if stored_milliseconds > milliseconds:
                return False
            del values[name]
            rows.insert(index + 1, [step, updates, milliseconds, {name: value}])
            batch.data = _to_json([row for row in rows if row[-1]])
            batch.save(update_fields=["data"])
            return True
    chunk = Chunk.objects.filter(run=run, name=name).latest("first_step")
    points = chunk_format.unpack(chunk.data)
    if points["milliseconds"][-1] > milliseconds:
        return False
    points["value"][-1], points["milliseconds"][-1] = value, milliseconds
    chunk.delete()
    _store_chunks(run, {name: points})
    return True


def record_restart(run: int, step: int) -> None:
    """Records that the run starts from `step`. Later restarts are dropped, as their points are."""
    for index in MetricIndex.objects.filter(run=run):
        steps = [earlier for earlier in index.restart_steps if earlier < step]
        if step > 0:
            steps.append(step)
        MetricIndex.objects.filter(run=run).update(restart_steps=steps[-_RESTARTS_KEPT:])


def discard_after(run: int, step: int) -> bool:
    """Deletes the points after `step`, from which the run starts again. Returns False if it had none."""
    if not any(last_step > step for last_step in read_last_steps(run).values()):
        return False
    pack_run(run)
    later = Chunk.objects.filter(run=run, last_step__gt=step)
    straddling = {chunk.name: chunk_format.unpack(chunk.data) for chunk in later.filter(first_step__lte=step)}
    later.delete()
    _store_chunks(run, {name: points[points["step"] <= step] for name, points in straddling.items()})
    last_steps = dict(Chunk.objects.filter(run=run).order_by("last_step").values_list("name", "last_step"))
    MetricIndex.objects.filter(run=run).update(last_steps=last_steps)
    if not last_steps:
        MetricIndex.objects.filter(run=run).update(first_milliseconds=None)
    return True


def pack_full_runs(seconds: float) -> None:
    """Packs the runs that have enough pending points. Runs that began together fill up together, so it has a limit."""
    deadline = time.monotonic() + seconds
    full = MetricIndex.objects.filter(pending_rows__gte=CHUNK_POINTS).order_by("-pending_rows")
    for run in full.values_list("pk", flat=True):
        isolation.run(f"packing the curves of run {run}", partial(pack_run, run))
        if time.monotonic() > deadline:
            return


@transaction.atomic
def pack_run(run: int) -> None:
    if MetricIndex.objects.filter(run=run, pending_rows__gt=0).update(pending_rows=0):
        _store_chunks(run, read_pending(run))
        PointBatch.objects.filter(run=run).delete()


def read(run: int, names: Collection[str] = (), after: int = -1) -> dict[str, PointArray]:
    """Returns every point after that step, of the named metrics or of all.

    It needs no transaction: pending points are read first, so one that is packed meanwhile is never missed.
    """
    pending = read_pending(run, names)
    chunks = Chunk.objects.filter(run=run, last_step__gt=after).order_by("name", "first_step")
    if names:
        chunks = chunks.filter(name__in=names)
    parts = defaultdict(list)
    for name, data in chunks.values_list("name", "data"):
        parts[name].append(chunk_format.unpack(data))
    for name, points in pending.items():
        packed = parts[name]
        packed.append(points[points["step"] > packed[-1]["step"][-1]] if packed else points)
    series = {name: np.concatenate(parts[name]) for name in sorted(parts)}
    return {name: points[points["step"] > after] for name, points in series.items()}


def read_pending(run: int, names: Collection[str] = ()) -> dict[str, PointArray]:
    batches = PointBatch.objects.filter(run=run).order_by("pk").values_list("data", flat=True)
    return rows_to_series((row for data in batches for row in json.loads(data)), names)


def runs_with_pending_points(runs: Iterable[int]) -> list[int]:
    return list(MetricIndex.objects.filter(run__in=list(runs), pending_rows__gt=0).values_list("pk", flat=True))


def metric_names(*runs: int) -> list[str]:
    return sorted({name for index in MetricIndex.objects.filter(run__in=runs) for name in index.last_steps})


def read_last_steps(run: int) -> dict[str, int]:
    return MetricIndex.objects.filter(run=run).values_list("last_steps", flat=True).first() or {}


def last_finite(points: PointArray | None) -> float | None:
    """Returns the last value, or None if it is not finite."""
    return float(points["value"][-1]) if points is not None and np.isfinite(points["value"][-1]) else None


def rows_to_series(rows: Iterable[PointRow], names: Collection[str] = ()) -> dict[str, PointArray]:
    series = defaultdict(list)
    for step, updates, milliseconds, values in rows:
        for name, value in values.items():
            if name in names or not names:
                series[name].append((step, updates, milliseconds, value))
    return {name: np.array(points, POINT_DTYPE) for name, points in series.items()}


def _take_new_values(event: protocol.Points, last_steps: dict[str, int]) -> dict[str, float]:
    """Returns the event's values that are to be stored, and advances `last_steps` for them."""
    step, values = event.step, {}
    for name, value in event.values.items():
        is_new = last_steps[name] < step if name in last_steps else len(last_steps) < protocol.MAX_METRICS
        if is_new:
            last_steps[name], values[name] = step, value
    return values


def _to_json(rows: list[PointRow]) -> str:
    return json.dumps(rows, separators=(",", ":"))


def _store_chunks(run: int, series: Mapping[str, PointArray]) -> None:
    size = 2 * CHUNK_POINTS
    chunks = []  # each with its points
    for name, points in series.items():
        pieces = [points[start : start + size] for start in range(0, len(points), size)]
        chunks += [(_build_chunk(run, name, piece), piece) for piece in pieces]
    Chunk.objects.bulk_create(chunk for chunk, _ in chunks)
    summaries = [_build_summary(chunk, points) for chunk, points in chunks if chunk.count >= 2 * _SUMMARY_BUCKET_POINTS]
    ChunkSummary.objects.bulk_create(summaries)


def _build_chunk(run: int, name: str, points: PointArray) -> Chunk:
    finite = points["value"][np.isfinite(points["value"])]
    return Chunk(
        run_id=run,
        name=name,
        format=chunk_format.FORMAT,
        first_step=int(points["step"][0]),
        last_step=int(points["step"][-1]),
        count=len(points),
        minimum=float(finite.min()) if len(finite) else None,
        maximum=float(finite.max()) if len(finite) else None,
        all_finite=len(finite) == len(points),
        data=chunk_format.pack(points),
    )


def _build_summary(chunk: Chunk, points: PointArray) -> ChunkSummary:
    buckets = len(points) // _SUMMARY_BUCKET_POINTS
    extremes = downsampling.downsample(points, 3 * buckets + 2)
    means = downsampling.mean_points(points, buckets)
    return ChunkSummary(chunk=chunk, extremes=extremes.tobytes(), means=means.tobytes())
