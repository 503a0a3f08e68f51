"""Every point of a run, as CSV, Parquet or a TensorBoard event file, and a chart's curves as CSV."""

import csv
import io
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, Literal

import numpy as np

from triga.core.metric_points import PointArray
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import returns, storage

Format = Literal["csv", "parquet", "tensorboard"]
# A spreadsheet may trim spaces, take full-width signs for plain ones, and begin a cell at a semicolon or a tab.
_BEFORE_A_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_ROWS_AT_ONCE = 10_000


def file_name(form: Format, stem: str) -> str:
    """TensorBoard reads only files that have tfevents in their name."""
    return f"events.out.tfevents.{stem}" if form == "tensorboard" else f"{stem}.{form}"


def export(run: int, form: Format) -> IO[bytes]:
    """A temporary file, at its start. One series is in memory at a time."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    if form == "tensorboard":
        from triga.interop import tensorboard

        tensorboard.write(file, _each_series(run))
    else:
        _write_table(file, run, form)
    file.seek(0)
    return file


def export_metric(runs: Sequence[Run], name: str) -> IO[bytes]:
    """Every point of one metric, as CSV."""

    def rows() -> Iterator[Sequence[Any]]:
        yield "experiment", "name", "seed", "step", "updates", "time", "value"
        for run in runs:
            about = run.experiment_id, _as_text(run.experiment.name) + mark_of([run]), run.seed
            for points in storage.read(run.pk, [returns.stored_name(name, run.experiment)]).values():
                for first in range(0, len(points), _ROWS_AT_ONCE):
                    for step, updates, milliseconds, value in points[first : first + _ROWS_AT_ONCE].tolist():
                        yield *about, step, updates, milliseconds / 1000, value

    return _csv_file(rows())


def export_chart(groups: Sequence[Mapping[str, Any]], runs: Sequence[Run], axis: str, centre: str) -> IO[bytes]:
    """Every curve that a chart draws from these groups, as CSV. A run's own line has a seed and no interval."""

    def rows() -> Iterator[Sequence[Any]]:
        yield "experiment", "name", axis, centre, "low", "high", "seeds", "seed", "half_life", "metric", "env"
        for group in groups:
            own = {run.pk: run for run in runs if run.experiment_id == group["experiment"]}
            experiment = next(iter(own.values())).experiment
            name = _as_text(experiment.name)
            subject = _as_text(group["metric"]), _as_text(str(experiment.document.get("env", "")))
            if band := group["band"]:
                label = name + mark_of(list(own.values()))
                for point in zip(*(band[key] for key in ("x", "y", "low", "high", "seeds")), strict=True):
                    yield experiment.pk, label, *point, "", group["half_life"], *subject
            for line in group["lines"]:
                label = name + mark_of([own[line["run"]]])
                for path, half_life in _paths_of(line, group):
                    for x, y in zip(path["x"], path["y"], strict=True):
                        yield experiment.pk, label, x, y, math.nan, math.nan, 1, line["seed"], half_life, *subject

    return _csv_file(rows())


def mark_of(runs: Sequence[Run]) -> str:
    """What follows the name of a curve over these runs, so that a figure keeps its caveats when it leaves the page."""
    mark = max(run.name_suffix for run in runs)
    if any(run.replay_lost_at is not None for run in runs):
        mark += " (replay lost)"
    return mark


def _paths_of(line: Mapping[str, Any], group: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], float]]:
    """A chart draws the raw line behind the smoothed one, except under a band."""
    if line["smoothed"]:
        yield line["smoothed"], group["half_life"]
    if not (line["smoothed"] and group["band"]):
        yield line, 0.0


def _csv_file(rows: Iterable[Sequence[Any]]) -> IO[bytes]:
    text = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115 - the response closes it
    csv.writer(text).writerows(rows)
    return text.detach()


def _as_text(name: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return _BEFORE_A_FORMULA.sub("'", name)


def _each_series(run: int) -> Iterator[tuple[str, PointArray]]:
    for name in storage.metric_names(run):
        yield from storage.read(run, [name]).items()


def _write_table(file: IO[bytes], run: int, form: Format) -> None:
    import pyarrow.csv  # only now, so that the server starts without it
    import pyarrow.parquet

    kinds = {"metric": "string", "step": "int64", "updates": "int64", "time": "float64", "value": "float64"}
    schema = pyarrow.schema(kinds.items())
    writer: Any = (pyarrow.csv.CSVWriter if form == "csv" else pyarrow.parquet.ParquetWriter)(file, schema)
    with writer:
        for name, points in _each_series(run):
            text = _as_text(name) if form == "csv" else name
            numbers = (points["step"], points["updates"], points["milliseconds"] / 1000, points["value"])
            columns = [pyarrow.repeat(text, len(points)), *map(np.ascontiguousarray, numbers)]
            writer.write_table(pyarrow.table(columns, schema=schema))
