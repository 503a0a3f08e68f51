"""Every point of a run, as CSV, Parquet or a TensorBoard event file."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any, Literal

import numpy as np

from triga.webapp.metrics import storage
from triga.webapp.metrics.columns import Points

Format = Literal["csv", "parquet", "tensorboard"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def _each_series(run: int) -> Iterator[tuple[str, Points]]:
    for name in storage.names_of(run):
        yield from storage.read(run, [name]).items()


def _write_table(file: IO[bytes], run: int, form: Format) -> None:
    import pyarrow  # only now, so that the server starts without it
    from pyarrow import csv, parquet

    kinds = {"metric": "string", "step": "int64", "updates": "int64", "time": "float64", "value": "float64"}
    schema = pyarrow.schema(kinds.items())
    writer: Any = csv.CSVWriter(file, schema) if form == "csv" else parquet.ParquetWriter(file, schema)
    with writer:
        for name, points in _each_series(run):
            text = f"'{name}" if form == "csv" and name.startswith(_FORMULA_STARTS) else name
            numbers = (points["step"], points["updates"], points["milliseconds"] / 1000, points["value"])
            columns = [pyarrow.repeat(text, len(points)), *map(np.ascontiguousarray, numbers)]
            writer.write_table(pyarrow.table(columns, schema=schema))
