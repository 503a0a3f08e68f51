from typing import Any

from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from triga.core import metric_points
from triga.webapp.experiments.files import downloads
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.metrics import exports, storage

router = Router()


class Selection(Schema):
    name: list[str] = Field([], description="Only these metrics. It can be repeated.")
    after: int = Field(-1, ge=-1, lt=2**63, description="Only points at later steps.")
    max_points: int | None = Field(None, ge=5, description="Thin each series to this many, keeping its extremes.")


class SeriesOut(Schema):
    steps: list[int]
    values: list[float | str] = Field(description='A number, "NaN", "Infinity" or "-Infinity".')
    updates: list[int]
    times: list[float] = Field(description="Unix time on the worker.")


@router.get("runs/{int:pk}/metrics", response=dict[str, SeriesOut])
def get_metrics(request: Any, pk: int, selection: Query[Selection]) -> Any:
    """Every point, unless the selection says otherwise."""
    run, found = get_object_or_404(runs_for(request.auth), pk=pk), {}
    for name, every in storage.read(run.pk, selection.name, selection.after).items():
        found[name] = metric_points.as_json(metric_points.thin(every, selection.max_points or len(every)))
    return found


@router.get("runs/{int:pk}/export")
def export_metrics(request: Any, pk: int, format: exports.Format = "csv") -> StreamingHttpResponse:  # noqa: A002
    """Every point. CSV and Parquet have the columns metric, step, updates, time and value."""
    run = get_object_or_404(runs_for(request.auth), pk=pk)
    return downloads.file_response(exports.export(run.pk, format), exports.file_name(format, run.file_stem))
