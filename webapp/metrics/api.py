from typing import Any

from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from triga.core.metric_points import points_to_json
from triga.webapp.experiments.files import downloads
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.metrics import downsampling, exports, storage

router = Router()


class MetricsQuery(Schema):
    name: list[str] = Field([], description="Only these metrics. It can be repeated.")
    after: int = Field(-1, ge=-1, lt=2**63, description="Only points at later steps.")
    max_points: int | None = Field(None, ge=5, description="Downsample each metric to this many, keeping its extremes.")


class SeriesOut(Schema):
    steps: list[int]
    values: list[float | str] = Field(description='A number, "NaN", "Infinity" or "-Infinity".')
    updates: list[int]
    times: list[float] = Field(description="Unix time on the worker.")


@router.get("runs/{int:pk}/metrics", response=dict[str, SeriesOut])
def get_metrics(request: Any, pk: int, query: Query[MetricsQuery]) -> Any:
    """Returns every point, unless the query narrows them down."""
    run = get_object_or_404(runs_for(request.auth), pk=pk)
    return {
        name: points_to_json(downsampling.downsample(points, query.max_points or len(points)))
        for name, points in storage.read(run.pk, query.name, query.after).items()
    }


@router.get("runs/{int:pk}/export")
def export_metrics(request: Any, pk: int, format: exports.ExportFormat = "csv") -> StreamingHttpResponse:  # noqa: A002
    """Exports every point. CSV and Parquet have the columns metric, step, updates, time and value."""
    run = get_object_or_404(runs_for(request.auth), pk=pk)
    return downloads.file_response(exports.export_run(run.pk, format), exports.file_name(format, run.file_stem))
