"""Finds single points and ranges of values in one metric of many runs. It unpacks as few chunks as it can."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from django.db.models import Max, Min

from triga.core.metric_points import PointArray
from triga.webapp.metrics import chunk_format, storage
from triga.webapp.metrics.models import Chunk


def first_points_reaching(runs: Collection[int], name: str, target: float) -> dict[int, np.void]:
    """Returns each run's first point at or above the target, if it has one."""
    pending = _read_pending(runs, name)
    reaching = Chunk.objects.filter(run__in=runs, name=name, maximum__gte=target).order_by("-first_step")
    earliest = dict(reaching.values_list("run", "pk"))
    series = {run: _finite(points) for run, points in (pending | _unpack_by_run(earliest.values())).items()}
    reached = {run: points[points["value"] >= target] for run, points in series.items()}
    return {run: points[0] for run, points in reached.items() if len(points)}


def first_points_from(steps: Mapping[int, int], name: str) -> dict[int, np.void]:
    """Returns each run's first point at or after its step in `steps`, if it has one."""
    series = _read_pending(steps, name)
    chunks = Chunk.objects.filter(run__in=list(steps), name=name).order_by("-first_step")
    earliest = {run: pk for run, pk, last in chunks.values_list("run", "pk", "last_step") if last >= steps[run]}
    series |= _unpack_by_run(earliest.values())
    later = {run: points[points["step"] >= steps[run]] for run, points in series.items()}
    return {run: points[0] for run, points in later.items() if len(points)}


def value_ranges(runs: Collection[int], name: str) -> dict[int, tuple[float, float]]:
    """Returns each run's lowest and highest finite value, if it has one."""
    values_by_run = {run: _finite(points)["value"].tolist() for run, points in _read_pending(runs, name).items()}
    chunks = Chunk.objects.filter(run__in=runs, name=name, minimum__isnull=False).values_list("run")
    for run, *extremes in chunks.annotate(Min("minimum"), Max("maximum")):
        values_by_run[run] = values_by_run.get(run, []) + extremes
    return {run: (min(values), max(values)) for run, values in values_by_run.items() if values}


def value_range_until(run: int, name: str, step: int) -> tuple[float, float] | None:
    """Returns a run's lowest and highest finite value up to that step."""
    series = list(storage.read_pending(run, [name]).values())
    chunks = Chunk.objects.filter(run=run, name=name, first_step__lte=step, minimum__isnull=False)
    series += map(chunk_format.unpack, chunks.filter(last_step__gt=step).values_list("data", flat=True))
    extremes = chunks.filter(last_step__lte=step).aggregate(Min("minimum"), Max("maximum"))
    values = [extreme for extreme in extremes.values() if extreme is not None]
    for points in series:
        values += _finite(points[points["step"] <= step])["value"].tolist()
    return (min(values), max(values)) if values else None


def _read_pending(runs: Iterable[int], name: str) -> dict[int, PointArray]:
    pending = {run: storage.read_pending(run, [name]) for run in storage.runs_with_pending_points(runs)}
    return {run: series[name] for run, series in pending.items() if series}


def _unpack_by_run(chunk_ids: Iterable[int]) -> dict[int, PointArray]:
    rows = Chunk.objects.filter(pk__in=chunk_ids).values_list("run", "data")
    return {run: chunk_format.unpack(data) for run, data in rows}


def _finite(points: PointArray) -> PointArray:
    return points.compress(np.isfinite(points["value"]))
