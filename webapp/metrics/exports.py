"""Every point of a run, as CSV, Parquet or a TensorBoard event file."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, Literal

import numpy as np

from triga.webapp.experiments.models import Run
from triga.webapp.metrics import storage
from triga.webapp.metrics.columns import Points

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
        from triga.webapp.metrics import event_files

        event_files.write(file, _each_series(run))
    else:
        _write_table(file, run, form)
    file.seek(0)
    return file


def export_metric(runs: Sequence[Run], name: str) -> IO[bytes]:
    """Every point of one metric, as CSV."""

    def rows() -> Iterator[Sequence[Any]]:
        yield "experiment", "name", "seed", "step", "updates", "time", "value"
        for run in runs:
            about = run.experiment_id, _as_text(run.experiment.name) + run.mark, run.seed
            for points in storage.read(run.pk, [name]).values():
                for first in range(0, len(points), _ROWS_AT_ONCE):
                    for step, updates, milliseconds, value in points[first : first + _ROWS_AT_ONCE].tolist():
                        yield *about, step, updates, milliseconds / 1000, value

    return _csv_file(rows())


def export_bands(groups: Sequence[Mapping[str, Any]], names: Mapping[int, str], axis: str, centre: str) -> IO[bytes]:
    """As a chart draws them."""
    rows = (
        (group["experiment"], _as_text(names[group["experiment"]]), *row)
        for group in groups
        if (band := group["band"])
        for row in zip(*(band[key] for key in ("x", "y", "low", "high", "seeds")), strict=True)
    )
    return _csv_file([("experiment", "name", axis, centre, "low", "high", "seeds"), *rows])


def _csv_file(rows: Iterable[Sequence[Any]]) -> IO[bytes]:
    text = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115 - the response closes it
    csv.writer(text).writerows(rows)
    return text.detach()


def _as_text(name: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return _BEFORE_A_FORMULA.sub("'", name)


def _each_series(run: int) -> Iterator[tuple[str, Points]]:
    for name in storage.names_of(run):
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
