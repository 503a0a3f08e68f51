"""The API routes from which the charts load their curves."""

import math
from typing import Annotated, Any, Literal

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.text import slugify
from ninja import Field, Query, Router, Schema
from pydantic_core import to_json

from triga.core.errors import BadInput
from triga.core.protocol import Finite, Name
from triga.webapp.experiments.files import downloads
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import chosen_runs, version_of
from triga.webapp.metrics import exports, returns, storage
from triga.webapp.metrics.charts import curves
from triga.webapp.metrics.charts.windows import ChartWindow, XAxis

MAX_POINTS = 2_000_000  # One request may ask for this many: metrics times runs times points.
RowId = Annotated[int, Field(ge=1, lt=2**63)]
JsonNumbers = Annotated[list[float | str], Field(description='Numbers, "NaN", "Infinity" or "-Infinity".')]
router = Router()


class RunsQuery(Schema):
    experiment: list[RowId] = Field([], description="An experiment, with all of its seeds. It can be repeated.")
    run: list[RowId] = Field([], description="A run. It can be repeated. Runs of one experiment make one band.")

    def find_runs(self, request: Any) -> list[Run]:
        return chosen_runs(request.auth, self.experiment, self.run)


class CurvesQuery(RunsQuery):
    name: list[Name] = Field(
        min_length=1,
        max_length=30,
        description=f"A metric, or {returns.OWN_RETURN} for each experiment's return. It can be repeated.",
    )
    x: XAxis = Field(
        "steps",
        description="time is seconds of training. wall_time is seconds since the run's first point, with pauses.",
    )
    start: Finite | None = None
    end: Finite | None = None
    points: int = Field(1000, ge=10, le=10_000, description="The most points in a line. Extremes are kept.")
    smoothing: float = Field(
        0,
        ge=0,
        lt=1,
        description="The weight that a moving average keeps over each 200th of the shortest curve on the x axis.",
    )
    centre: curves.BandCentre = "mean"
    seeds: bool = Field(False, description="Give each seed's line beside its band.")

    def compute_curves(self, runs: list[Run]) -> dict[str, list[dict[str, Any]]]:
        low = -math.inf if self.start is None else self.start
        high = math.inf if self.end is None else self.end
        if low >= high:
            raise BadInput.at("end", "Must be above start.")
        if len(self.name) * len(runs) * self.points > MAX_POINTS:
            raise BadInput.at("points", f"Metrics times runs times points must be at most {MAX_POINTS:,}.")
        style = curves.CurveStyle(self.smoothing, self.centre, self.seeds)
        return curves.compute_curves(runs, self.name, ChartWindow(self.x, low, high, self.points), style)


class PathOut(Schema):
    x: list[float]
    y: JsonNumbers


class LineOut(PathOut):
    run: int
    seed: int
    count: int = Field(description="How many stored points the line stands for.")
    last_step: int
    began: float = Field(description="The Unix time of the run's first point.")
    restarts: list[float] = Field(description="Each x at which the run resumed from a checkpoint.")
    smoothed: PathOut | None


class BandOut(PathOut):
    low: JsonNumbers
    high: JsonNumbers
    seeds: list[int] = Field(description="How many seeds have a value at each x.")
    gaps: list[float] = Field(description="Each x at which a seed's value is NaN or infinite.")


class GroupOut(Schema):
    experiment: int
    metric: str
    seeds: int = Field(description="How many of its runs have this metric.")
    half_life: float = Field(description="The distance on the x axis over which smoothing halves a weight, or 0.")
    lacks_training_time: bool = Field(description="x is time, and its runs have only wall time, as imported runs do.")
    lines: list[LineOut]
    band: BandOut | None = Field(description="The centre and 95% interval, if there are several seeds.")


class ContentsOut(Schema):
    names: list[str]
    version: str = Field(description="It changes whenever the curves may have.")
    steps: int = Field(description="The most steps that any of the runs is to take.")


@router.get("curves/contents", response=ContentsOut)
def list_metrics(request: Any, query: Query[RunsQuery]) -> Any:
    runs = query.find_runs(request)
    names = storage.metric_names(*(run.pk for run in runs))
    steps = max(run.step if run.stopped_early else run.total_steps for run in runs)
    return {"names": names, "version": version_of(runs), "steps": steps}


@router.get("curves", response=dict[str, list[GroupOut]])
def get_curves(request: Any, query: Query[CurvesQuery]) -> HttpResponse:
    """Returns, for each metric, each experiment's curve as a chart draws it."""
    charts = query.compute_curves(query.find_runs(request))
    return HttpResponse(to_json(charts, inf_nan_mode="strings"), "application/json")


@router.get("curves/export")
def export_curves(
    request: Any, query: Query[CurvesQuery], rows: Literal["points", "bands"] = "points"
) -> StreamingHttpResponse:
    """Exports one metric as CSV: every point of every run, whatever the view, or each band and line as drawn."""
    runs = query.find_runs(request)
    if len(query.name) > 1:
        raise BadInput.at("name", "Name one metric.")
    name = query.name[0]
    if rows == "points":
        file = exports.export_metric(runs, name)
    else:
        file = exports.export_chart(query.compute_curves(runs)[name], runs, query.x, query.centre)
    return downloads.file_response(file, f"{slugify(name.replace('/', ' ')) or 'metric'}-{rows}.csv")
