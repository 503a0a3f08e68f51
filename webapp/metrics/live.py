"""What a run's page is sent: one snapshot, then the news since."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import redis

from triga.core import metric_points
from triga.webapp.common import broker
from triga.webapp.experiments.models import LogLine, Run
from triga.webapp.metrics import storage

SNAPSHOT_LINES = 2500
_WATCH_SECONDS = 10


def group_name(run: int) -> str:
    return f"run.{run}"


def watch(run: int) -> None:
    """For a few seconds. Runs that no page watches are not broadcast."""
    with contextlib.suppress(redis.RedisError):
        broker.client().set(f"watched:{run}", 1, ex=_WATCH_SECONDS)


def watched_runs(runs: Sequence[int]) -> list[int]:
    marks = broker.client().mget([f"watched:{run}" for run in runs]) if runs else []
    return [run for run, mark in zip(runs, marks, strict=True) if mark]


def status(run: Run) -> dict[str, Any]:
    return {"cursor": run.cursor, "state": run.state, "reason": run.reason}


def build_update(run: Run, series: Mapping[str, metric_points.PointArray], lines: Iterable[LogLine]) -> dict[str, Any]:
    return {
        "kind": "news",
        **status(run),
        "series": {name: metric_points.as_json(points) for name, points in series.items()},
        "log": [{"id": line.pk, "text": line.text, "warning": line.warning} for line in lines],
    }


def snapshot(run: Run) -> dict[str, Any]:
    """It has no points, since a page asks for those of the charts in view. The news goes on from `last_steps`.

    The run's cursor was read first, so the rest may be newer than it, and never older.
    """
    lines = reversed(run.log.order_by("-pk")[:SNAPSHOT_LINES])
    return {**build_update(run, {}, lines), "kind": "snapshot", "last_steps": storage.read_last_steps(run.pk)}
