"""Exports a run's points as CSV, Parquet or a TensorBoard event file, and a chart's curves as CSV.

Each export is a temporary file, positioned at its start. The response that sends it closes it.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, Literal

from triga.core.metric_points import PointArray
from triga.interop.table_writers import escape_formulas, write_csv, write_points
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import returns, storage

ExportFormat = Literal["csv", "parquet", "tensorboard"]
_ROWS_AT_ONCE = 10_000


def file_name(file_format: ExportFormat, stem: str) -> str:
    """TensorBoard reads only files that have tfevents in their name."""
    return f"events.out.tfevents.{stem}" if file_format == "tensorboard" else f"{stem}.{file_format}"


def export_run(run: int, file_format: ExportFormat) -> IO[bytes]:
    if file_format == "tensorboard":
        from triga.interop import tensorboard  # imported late, so that the server starts without protobuf

        return _temporary_file(tensorboard.write, _read_one_metric_at_a_time(run))
    return _temporary_file(write_points, _read_one_metric_at_a_time(run), file_format)


def export_metric(runs: Sequence[Run], name: str) -> IO[bytes]:
    """Exports every point of one metric."""

    def rows() -> Iterator[Sequence[Any]]:
        yield "experiment", "name", "seed", "step", "updates", "time", "value"
        for run in runs:
            label = escape_formulas(run.experiment.name) + label_suffix([run])
            for points in storage.read(run.pk, [returns.resolve_metric(name, run.experiment)]).values():
                for start in range(0, len(points), _ROWS_AT_ONCE):
                    for step, updates, milliseconds, value in points[start : start + _ROWS_AT_ONCE].tolist():
                        yield run.experiment_id, label, run.seed, step, updates, milliseconds / 1000, value

    return _temporary_file(write_csv, rows())


def export_chart(groups: Sequence[Mapping[str, Any]], runs: Sequence[Run], axis: str, centre: str) -> IO[bytes]:
    """Exports every curve that a chart draws from these groups. A run's own line has a seed and no interval."""

    def rows() -> Iterator[Sequence[Any]]:
        yield "experiment", "name", axis, centre, "low", "high", "seeds", "seed", "half_life", "metric", "env"
        for group in groups:
            run_by_id = {run.pk: run for run in runs if run.experiment_id == group["experiment"]}
            experiment = next(iter(run_by_id.values())).experiment
            name, metric = escape_formulas(experiment.name), escape_formulas(group["metric"])
            env = escape_formulas(str(experiment.document.get("env", "")))
            band = group["band"]
            if band:
                label = name + label_suffix(list(run_by_id.values()))
                for point in zip(band["x"], band["y"], band["low"], band["high"], band["seeds"], strict=True):
                    yield experiment.pk, label, *point, "", group["half_life"], metric, env
            for line in group["lines"]:
                label = name + label_suffix([run_by_id[line["run"]]])
                for path, half_life in _drawn_paths(line, group):
                    for x, y in zip(path["x"], path["y"], strict=True):
                        yield experiment.pk, label, x, y, math.nan, math.nan, 1, line["seed"], half_life, metric, env

    return _temporary_file(write_csv, rows())


def label_suffix(runs: Sequence[Run]) -> str:
    """Returns the caveats that follow the name of a curve over these runs, so that an exported figure keeps them."""
    suffix = max(run.name_suffix for run in runs)
    return f"{suffix} (replay lost)" if any(run.execution.replay_lost_at is not None for run in runs) else suffix


def _drawn_paths(line: Mapping[str, Any], group: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], float]]:
    """Yields each path with its half-life. A chart draws the raw line behind the smoothed one, except under a band."""
    if line["smoothed"]:
        yield line["smoothed"], group["half_life"]
    if not (line["smoothed"] and group["band"]):
        yield line, 0.0


def _read_one_metric_at_a_time(run: int) -> Iterator[tuple[str, PointArray]]:
    for name in storage.metric_names(run):
        yield from storage.read(run, [name]).items()


def _temporary_file(write: Callable[..., None], *arguments: Any) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    write(file, *arguments)
    file.seek(0)
    return file
