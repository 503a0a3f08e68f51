"""Fresh points wait in batches, and end in compressed chunks. Writers hold a transaction."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from django.db import transaction
from django.db.models import Max, Min

from triga.core import metric_points, protocol
from triga.core.metric_points import POINT_DTYPE, PointArray
from triga.webapp.common import bulk, isolation
from triga.webapp.metrics.models import Batch, Chunk, Ledger, Outline

CHUNK_POINTS = 1000
_RESTARTS_KEPT = 100
PointRow = tuple[int, int, int, dict[str, float]]  # step, updates, Unix milliseconds, values


def append(events_by_run: Mapping[int, Sequence[protocol.Points]]) -> dict[int, list[PointRow]]:
    """Returns what was stored. It leaves out a step that a series already has, and names past a run's limit."""
    ledgers = Ledger.objects.in_bulk(list(events_by_run))
    for ledger in Ledger.objects.bulk_create(Ledger(run_id=run) for run in events_by_run if run not in ledgers):
        ledgers[ledger.pk] = ledger
    stored: dict[int, list[PointRow]] = {}
    for run, events in events_by_run.items():
        last_steps = ledgers[run].last_steps
        for event in events:
            step, values = event.step, {}
            for name, value in event.values.items():
                if last_steps[name] < step if name in last_steps else len(last_steps) < protocol.MAX_METRICS:
                    last_steps[name], values[name] = step, value
            if values:
                stored.setdefault(run, []).append((step, event.updates, round(1000 * event.time), values))
                ledgers[run].loose_rows += 1
                if ledgers[run].began is None:
                    ledgers[run].began = round(1000 * event.time)
    Batch.objects.bulk_create(
        Batch(run_id=run, data=json.dumps(rows, separators=(",", ":"))) for run, rows in stored.items()
    )
    bulk.update(ledgers.values(), "last_steps", "loose_rows", "began")
    return stored


def store_series(run: int, series: Mapping[str, PointArray]) -> None:
    """All of a new run's points, whose steps rise."""
    last_steps = {name: int(points["step"][-1]) for name, points in series.items()}
    began = min(int(points["milliseconds"][0]) for points in series.values())
    Ledger.objects.create(run_id=run, last_steps=last_steps, began=began)
    _store_chunks(run, series)


def metric_names(*runs: int) -> list[str]:
    return sorted({name for ledger in Ledger.objects.filter(run__in=runs) for name in ledger.last_steps})


def read_last_steps(run: int) -> dict[str, int]:
    return Ledger.objects.filter(run=run).values_list("last_steps", flat=True).first() or {}


def record_restart(run: int, step: int) -> None:
    """Marks past that step go, with the points that they marked."""
    for ledger in Ledger.objects.filter(run=run):
        steps = [*(each for each in ledger.restarts if each < step), *[step] * (step > 0)]
        Ledger.objects.filter(run=run).update(restarts=steps[-_RESTARTS_KEPT:])


def last_finite(points: PointArray | None) -> float | None:
    return None if points is None or not np.isfinite(last := float(points["value"][-1])) else last


def rows_to_series(rows: Iterable[PointRow], names: Collection[str] = ()) -> dict[str, PointArray]:
    series = defaultdict(list)
    for step, updates, milliseconds, values in rows:
        for name, value in values.items():
            if name in names or not names:
                series[name].append((step, updates, milliseconds, value))
    return {name: np.array(points, POINT_DTYPE) for name, points in series.items()}


def pack_full_runs(seconds: float) -> None:
    """Runs that began together fill up together, so this stops after a while."""
    deadline = time.monotonic() + seconds
    for run in Ledger.objects.filter(loose_rows__gte=CHUNK_POINTS).order_by("-loose_rows").values_list("pk", flat=True):
        isolation.run(f"packing the curves of run {run}", partial(pack_run, run))
        if time.monotonic() > deadline:
            return


@transaction.atomic
def pack_run(run: int) -> None:
    if Ledger.objects.filter(run=run, loose_rows__gt=0).update(loose_rows=0):
        _store_chunks(run, loose(run))
        Batch.objects.filter(run=run).delete()


def discard_after(run: int, step: int) -> bool:
    """For a run that starts again from `step`. False if it has no later point."""
    if not any(last > step for ledger in Ledger.objects.filter(run=run) for last in ledger.last_steps.values()):
        return False
    pack_run(run)
    later = Chunk.objects.filter(run=run, last_step__gt=step)
    straddling = [(chunk.name, metric_points.unpack(bytes(chunk.data))) for chunk in later.filter(first_step__lte=step)]
    later.delete()
    _store_chunks(run, {name: points[points["step"] <= step] for name, points in straddling})
    last_steps = dict(Chunk.objects.filter(run=run).order_by("last_step").values_list("name", "last_step"))
    Ledger.objects.filter(run=run).update(last_steps=last_steps, **{} if last_steps else {"began": None})
    return True


def read(run: int, names: Collection[str] = (), after: int = -1) -> dict[str, PointArray]:
    """Needs no transaction: batches are read first, so a point that is packed meanwhile is never missed."""
    fresh = loose(run, names)
    chunks = Chunk.objects.filter(run=run, last_step__gt=after).order_by("name", "first_step")
    parts = defaultdict(list)
    for name, data in (chunks.filter(name__in=names) if names else chunks).values_list("name", "data"):
        parts[name].append(metric_points.unpack(bytes(data)))
    for name, points in fresh.items():
        packed = parts[name]
        packed.append(points[points["step"] > packed[-1]["step"][-1]] if packed else points)
    whole = {name: np.concatenate(parts[name]) for name in sorted(parts)}
    return {name: points[points["step"] > after] for name, points in whole.items()}


def first_reaching(runs: Collection[int], name: str, target: float) -> dict[int, np.void]:
    """Each run's first point at or above the target, if it has one."""
    series = {run: fresh[name] for run in runs_with_pending_points(runs) if (fresh := loose(run, [name]))}
    reaching = Chunk.objects.filter(run__in=runs, name=name, maximum__gte=target).order_by("-first_step")
    firsts = Chunk.objects.filter(pk__in=dict(reaching.values_list("run", "pk")).values())
    series |= {run: metric_points.unpack(bytes(data)) for run, data in firsts.values_list("run", "data")}
    reached = {run: it[np.isfinite(it["value"]) & (it["value"] >= target)] for run, it in series.items()}
    return {run: points[0] for run, points in reached.items() if len(points)}


def first_from(steps: Mapping[int, int], name: str) -> dict[int, np.void]:
    """Each run's first point at or after its step in `steps`, if it has one."""
    series = {run: fresh[name] for run in runs_with_pending_points(steps) if (fresh := loose(run, [name]))}
    chunks = Chunk.objects.filter(run__in=list(steps), name=name).order_by("-first_step")
    earliest = {run: pk for run, pk, last in chunks.values_list("run", "pk", "last_step") if last >= steps[run]}
    for run, data in Chunk.objects.filter(pk__in=earliest.values()).values_list("run", "data"):
        series[run] = metric_points.unpack(bytes(data))
    later = {run: points[points["step"] >= steps[run]] for run, points in series.items()}
    return {run: points[0] for run, points in later.items() if len(points)}


def extent_until(run: int, name: str, step: int) -> tuple[float, float] | None:
    """A run's lowest and highest finite value up to that step. Only a chunk that straddles the step is unpacked."""
    series = list(loose(run, [name]).values())
    chunks = Chunk.objects.filter(run=run, name=name, first_step__lte=step, minimum__isnull=False)
    series += [
        metric_points.unpack(bytes(it)) for it in chunks.filter(last_step__gt=step).values_list("data", flat=True)
    ]
    ends = chunks.filter(last_step__lte=step).aggregate(Min("minimum"), Max("maximum"))
    values = [end for end in ends.values() if end is not None]
    for points in series:
        values += points["value"][(points["step"] <= step) & np.isfinite(points["value"])].tolist()
    return (min(values), max(values)) if values else None


def extents(runs: Collection[int], name: str) -> dict[int, tuple[float, float]]:
    """Each run's lowest and highest finite value, if it has one."""
    values = {
        run: it[np.isfinite(it)].tolist()
        for run in runs_with_pending_points(runs)
        for points in loose(run, [name]).values()
        for it in [points["value"]]
    }
    chunks = Chunk.objects.filter(run__in=runs, name=name, minimum__isnull=False).values_list("run")
    for run, *ends in chunks.annotate(Min("minimum"), Max("maximum")):
        values[run] = values.get(run, []) + ends
    return {run: (min(own), max(own)) for run, own in values.items() if own}


def runs_with_pending_points(runs: Iterable[int]) -> list[int]:
    return list(Ledger.objects.filter(run__in=list(runs), loose_rows__gt=0).values_list("pk", flat=True))


def loose(run: int, names: Collection[str] = ()) -> dict[str, PointArray]:
    batches = Batch.objects.filter(run=run).order_by("pk").values_list("data", flat=True)
    return rows_to_series((row for data in batches for row in json.loads(data)), names)


def _store_chunks(run: int, series: Mapping[str, PointArray]) -> None:
    size = 2 * CHUNK_POINTS
    pieces = [(name, it[first : first + size]) for name, it in series.items() for first in range(0, len(it), size)]
    chunks = Chunk.objects.bulk_create(_chunk(run, name, points) for name, points in pieces)
    Outline.objects.bulk_create(
        Outline(chunk=chunk, extremes=outline[0], means=outline[1])
        for chunk, (_, points) in zip(chunks, pieces, strict=True)
        if (outline := metric_points.outline(points))
    )


def _chunk(run: int, name: str, points: PointArray) -> Chunk:
    finite = points["value"][np.isfinite(points["value"])]
    return Chunk(
        run_id=run,
        name=name,
        format=metric_points.FORMAT,
        first_step=int(points["step"][0]),
        last_step=int(points["step"][-1]),
        count=len(points),
        minimum=float(finite.min()) if len(finite) else None,
        maximum=float(finite.max()) if len(finite) else None,
        all_finite=len(finite) == len(points),
        data=metric_points.pack(points),
    )
