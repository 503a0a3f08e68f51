"""Maps a run's points to a chart's x axis, and works out how long the run had trained at a step.

A point stores only its wall time. Training time comes from `time/fps`, which Triga logs with every point as the
step over the seconds of training so far. Those leave out queues, pauses, evaluations and checkpoints. Other tools
mean other things by that name, so the runs that Triga did not train have only wall time.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from triga.core.metric_points import Float64Array, PointArray
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import queries
from triga.webapp.metrics.charts import windows
from triga.webapp.metrics.charts.windows import AxisMapping, ChartWindow, XAxis

_SPEED_METRIC = "time/fps"


class TrainingClock(NamedTuple):
    """A run's seconds of training at some of its steps."""

    steps: Float64Array
    seconds: Float64Array


def axis_mapping(axis: XAxis, first_milliseconds: int = 0, clock: TrainingClock | None = None) -> AxisMapping:
    """Wall time counts from `first_milliseconds`. It stands in for training time where there is no clock."""

    def to_x(points: PointArray) -> Float64Array:
        if axis == "steps":
            x = points["step"]
        elif axis == "updates":
            x = points["updates"]
        elif axis == "time" and clock:
            x = np.interp(points["step"], clock.steps, clock.seconds)
        else:
            x = (points["milliseconds"] - first_milliseconds) / 1000
        return np.maximum.accumulate(x, dtype=np.float64)  # Wall time can go back when a run moves to another host.

    return to_x


def training_clocks(runs: Collection[Run]) -> dict[int, TrainingClock]:
    """Returns the clock of each of these runs that has one. A long run's clock is read from its chunk summaries."""
    mappings = {run.pk: axis_mapping("steps") for run in runs if not run.experiment.source}
    clocks = {}
    for (run, _), series in windows.read_window(mappings, [_SPEED_METRIC], ChartWindow()).items():
        points = series.points[series.points["value"] > 0]
        if len(points):
            seconds = points["step"] / points["value"]
            clocks[run] = TrainingClock(np.append(0.0, points["step"]), np.append(0.0, seconds))
    return clocks


def training_seconds(steps: Mapping[Run, int]) -> dict[int, float]:
    """Returns how long each run had trained at its step, for the runs that have a clock."""
    step_by_run = {run.pk: step for run, step in steps.items() if not run.experiment.source}
    speeds = queries.first_points_from(step_by_run, _SPEED_METRIC)
    return {run: step_by_run[run] / float(point["value"]) for run, point in speeds.items() if point["value"] > 0}
