"""Builds the messages that a run's page is sent over its websocket: one snapshot, and then updates."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import redis

from triga.core.metric_points import PointArray, points_to_json
from triga.webapp.common import broker
from triga.webapp.experiments.models import LogLine, Run
from triga.webapp.metrics import storage

SNAPSHOT_LINES = 2500
_WATCH_SECONDS = 10


def group_name(run: int) -> str:
    """Returns the Channels group of the run's open pages."""
    return f"run.{run}"


def mark_watched(run: int) -> None:
    """Marks the run as watched for a few seconds. Runs that no page watches are not broadcast."""
    with contextlib.suppress(redis.RedisError):
        broker.client().set(f"watched:{run}", 1, ex=_WATCH_SECONDS)


def watched_runs(runs: Sequence[int]) -> list[int]:
    flags = broker.client().mget([f"watched:{run}" for run in runs]) if runs else []
    return [run for run, is_watched in zip(runs, flags, strict=True) if is_watched]


def build_status(run: Run) -> dict[str, Any]:
    return {"cursor": run.cursor, "state": run.state, "reason": run.reason}


def build_update(run: Run, series: Mapping[str, PointArray], lines: Iterable[LogLine]) -> dict[str, Any]:
    return {
        "kind": "update",
        **build_status(run),
        "series": {name: points_to_json(points) for name, points in series.items()},
        "log": [{"id": line.pk, "text": line.text, "warning": line.warning} for line in lines],
    }


def build_snapshot(run: Run) -> dict[str, Any]:
    """A snapshot has no points, since a page asks for those of the charts in view. Updates follow `last_steps`.

    The run's cursor was read first, so the rest may be newer than it, and never older.
    """
    lines = reversed(run.log.order_by("-pk")[:SNAPSHOT_LINES])
    return {**build_update(run, {}, lines), "kind": "snapshot", "last_steps": storage.read_last_steps(run.pk)}
