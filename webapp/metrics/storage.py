"""Fresh points wait in batches, and end in compressed chunks. Writers hold a transaction."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from django.db import transaction

from triga.webapp import bulk
from triga.webapp.metrics import columns
from triga.webapp.metrics.columns import POINT, Points
from triga.webapp.metrics.models import Batch, Chunk, Ledger
from triga.workers import protocol

CHUNK_POINTS = 1000
Row = tuple[int, int, int, dict[str, float]]  # step, updates, Unix milliseconds, values


def append(events_by_run: Mapping[int, Sequence[protocol.Points]]) -> dict[int, list[Row]]:
    """Returns what was stored. It leaves out a step that a series already has, and names past a run's limit."""
    ledgers = Ledger.objects.in_bulk(list(events_by_run))
    for ledger in Ledger.objects.bulk_create(Ledger(run_id=run) for run in events_by_run if run not in ledgers):
        ledgers[ledger.pk] = ledger
    stored: dict[int, list[Row]] = {}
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
    Batch.objects.bulk_create(
        Batch(run_id=run, data=json.dumps(rows, separators=(",", ":"))) for run, rows in stored.items()
    )
    bulk.update(ledgers.values(), "last_steps", "loose_rows")
    return stored


def store_series(run: int, series: Mapping[str, Points]) -> None:
    """All of a new run's points, whose steps rise."""
    Ledger.objects.create(run_id=run, last_steps={name: int(points["step"][-1]) for name, points in series.items()})
    _store_chunks(run, series)


def names_of(run: int) -> list[str]:
    return sorted(name for ledger in Ledger.objects.filter(run=run) for name in ledger.last_steps)


def last_finite(points: Points | None) -> float | None:
    return None if points is None or not np.isfinite(last := float(points["value"][-1])) else last


def by_name(rows: Iterable[Row]) -> dict[str, Points]:
    series = defaultdict(list)
    for step, updates, milliseconds, values in rows:
        for name, value in values.items():
            series[name].append((step, updates, milliseconds, value))
    return {name: np.array(points, POINT) for name, points in series.items()}


def pack_some(seconds: float) -> None:
    """Runs that began together fill up together, so this stops after a while."""
    deadline = time.monotonic() + seconds
    for run in Ledger.objects.filter(loose_rows__gte=CHUNK_POINTS).order_by("-loose_rows").values_list("pk", flat=True):
        pack_run(run)
        if time.monotonic() > deadline:
            return


@transaction.atomic
def pack_run(run: int) -> None:
    if Ledger.objects.filter(run=run, loose_rows__gt=0).update(loose_rows=0):
        _store_chunks(run, _loose(run))
        Batch.objects.filter(run=run).delete()


def discard_after(run: int, step: int) -> bool:
    """For a run that starts again from `step`. False if it has no later point."""
    if not any(last > step for ledger in Ledger.objects.filter(run=run) for last in ledger.last_steps.values()):
        return False
    pack_run(run)
    later = Chunk.objects.filter(run=run, last_step__gt=step)
    straddling = [(chunk.name, columns.unpack(bytes(chunk.data))) for chunk in later.filter(first_step__lte=step)]
    later.delete()
    Chunk.objects.bulk_create(_chunk(run, name, points[points["step"] <= step]) for name, points in straddling)
    last_steps = Chunk.objects.filter(run=run).order_by("last_step").values_list("name", "last_step")
    Ledger.objects.filter(run=run).update(last_steps=dict(last_steps))
    return True


def read(run: int, names: Collection[str] = (), after: int = -1) -> dict[str, Points]:
    """Needs no transaction: batches are read first, so a point that is packed meanwhile is never missed."""
    loose = {name: points for name, points in _loose(run).items() if name in names or not names}
    chunks = Chunk.objects.filter(run=run, last_step__gt=after).order_by("name", "first_step")
    parts = defaultdict(list)
    for name, data in (chunks.filter(name__in=names) if names else chunks).values_list("name", "data"):
        parts[name].append(columns.unpack(bytes(data)))
    for name, points in loose.items():
        packed = parts[name]
        packed.append(points[points["step"] > packed[-1]["step"][-1]] if packed else points)
    whole = {name: np.concatenate(parts[name]) for name in sorted(parts)}
    return {name: points[points["step"] > after] for name, points in whole.items()}


def _store_chunks(run: int, series: Mapping[str, Points]) -> None:
    Chunk.objects.bulk_create(
        _chunk(run, name, points[first : first + 2 * CHUNK_POINTS])
        for name, points in series.items()
        for first in range(0, len(points), 2 * CHUNK_POINTS)
    )


def _loose(run: int) -> dict[str, Points]:
    batches = Batch.objects.filter(run=run).order_by("pk").values_list("data", flat=True)
    return by_name(row for data in batches for row in json.loads(data))


def _chunk(run: int, name: str, points: Points) -> Chunk:
    finite = points["value"][np.isfinite(points["value"])].tolist()
    return Chunk(
        run_id=run,
        name=name,
        format=columns.FORMAT,
        first_step=int(points["step"][0]),
        last_step=int(points["step"][-1]),
        count=len(points),
        minimum=min(finite, default=None),
        maximum=max(finite, default=None),
        all_finite=len(finite) == len(points),
        data=columns.pack(points),
    )
