"""What a run's page is sent: one snapshot, then the news since."""

from collections.abc import Iterable, Mapping
from typing import Any

from triga.webapp.experiments.models import LogLine, Run
from triga.webapp.metrics import columns, storage

SNAPSHOT_POINTS = 6000  # for each series; a longer one is thinned
SNAPSHOT_LINES = 2500


def group(run: int) -> str:
    return f"run.{run}"


def status(run: Run) -> dict[str, Any]:
    return {"cursor": run.cursor, "state": run.state, "reason": run.reason}


def news(run: Run, series: Mapping[str, columns.Points], lines: Iterable[LogLine]) -> dict[str, Any]:
    return {
        "kind": "news",
        **status(run),
        "series": {name: columns.as_json(points) for name, points in series.items()},
        "log": [{"id": line.pk, "text": line.text, "warning": line.warning} for line in lines],
    }


def snapshot(run: Run) -> dict[str, Any]:
    """The run's cursor was read first, so the points may be newer than it, and never older."""
    series = {series.name: columns.thin(storage.read(series), SNAPSHOT_POINTS) for series in run.series.all()}
    lines = reversed(run.log.order_by("-pk")[:SNAPSHOT_LINES])
    return {**news(run, series, lines), "kind": "snapshot"}
