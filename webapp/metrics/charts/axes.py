"""Where a run's points lie on each x axis, and how long it had trained at a step.

A point stores only its wall time. Training time comes from `time/fps`, which Triga logs with every point as the
step over the seconds of training so far. Those leave out queues, pauses, evaluations and checkpoints. Other tools
mean other things by that name, so the runs that Triga did not train have only wall time.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from triga.core.metric_points import PointArray
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import storage
from triga.webapp.metrics.charts import windows
from triga.webapp.metrics.charts.windows import Axis, Positions, Window
from triga.webapp.metrics.statistics import Numbers

_SPEED = "time/fps"


class Clock(NamedTuple):
    """A run's seconds of training at some of its steps."""

    steps: Numbers
    seconds: Numbers


def positions(axis: Axis, began: int = 0, clock: Clock | None = None) -> Positions:
    """Wall time counts from `began`, in Unix milliseconds. It stands in for training time where there is no clock."""

    def along(points: PointArray) -> Numbers:
        if axis == "steps":
            x = points["step"]
        elif axis == "updates":
            x = points["updates"]
        elif axis == "time" and clock:
            x = np.interp(points["step"], clock.steps, clock.seconds)
        else:
            x = (points["milliseconds"] - began) / 1000
        return np.maximum.accumulate(x, dtype=np.float64)  # wall time can go back when a run moves to another host

    return along


def training_clocks(runs: Collection[Run]) -> dict[int, Clock]:
    """For each of these runs that has one. A long run's clock is read from its outlines."""
    trained = {run.pk: positions("steps") for run in runs if not run.experiment.source}
    clocks = {}
    for (run, _), series in windows.read(trained, [_SPEED], Window()).items():
        points = series.points[series.points["value"] > 0]
        if len(points):
            clocks[run] = Clock(np.append(0.0, points["step"]), np.append(0.0, points["step"] / points["value"]))
    return clocks


def training_seconds(steps: Mapping[Run, int]) -> dict[int, float]:
    """How long each run had trained at its step, for the runs that have a clock."""
    trained = {run.pk: step for run, step in steps.items() if not run.experiment.source}
    speeds = storage.first_from(trained, _SPEED)
    return {run: trained[run] / float(point["value"]) for run, point in speeds.items() if point["value"] > 0}
