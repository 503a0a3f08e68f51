"""Writes CSV and Parquet files."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any, Literal

import numpy as np

from triga.core.metric_points import PointArray

# A spreadsheet may trim spaces, take full-width signs for plain ones, and begin a cell at a semicolon or a tab.
_BEFORE_A_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_POINT_COLUMNS = {"metric": "string", "step": "int64", "updates": "int64", "time": "float64", "value": "float64"}


def escape_formulas(text: str) -> str:
    """Escapes a cell's text, so that no spreadsheet takes it for a formula."""
    return _BEFORE_A_FORMULA.sub("'", text)


def write_csv(file: IO[bytes], rows: Iterable[Sequence[Any]]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    csv.writer(text).writerows(rows)
    text.detach()  # This flushes it, and leaves the file open.


def write_points(
    file: IO[bytes], series: Iterable[tuple[str, PointArray]], file_format: Literal["csv", "parquet"]
) -> None:
    """Writes a row for each point of each metric."""
    import pyarrow.csv  # imported late, so that the server starts without it
    import pyarrow.parquet

    schema = pyarrow.schema(_POINT_COLUMNS.items())
    writer_class: Any = pyarrow.csv.CSVWriter if file_format == "csv" else pyarrow.parquet.ParquetWriter
    with writer_class(file, schema) as writer:
        for name, points in series:
            text = escape_formulas(name) if file_format == "csv" else name
            numbers = (points["step"], points["updates"], points["milliseconds"] / 1000, points["value"])
            columns = [pyarrow.repeat(text, len(points)), *map(np.ascontiguousarray, numbers)]
            writer.write_table(pyarrow.table(columns, schema=schema))
