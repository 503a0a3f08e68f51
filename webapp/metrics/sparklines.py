"""The few points of a run's return that lists show."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from triga.core import metric_points
from triga.core.protocol import Points
from triga.webapp.experiments.models import Run
from triga.webapp.metrics.returns import TRAINING_RETURN

_POINTS = 50


def extend(run: Run, events: Sequence[Points], metric: str = TRAINING_RETURN) -> None:
    """It keeps the last point in each stretch of the run."""
    fresh = [[event.step, value] for event in events if math.isfinite(value := event.values.get(metric, math.nan))]
    _keep(run, fresh)


def draw(run: Run, returns: metric_points.PointArray | None) -> None:
    """Replaces the sparkline with one of a whole curve."""
    points = [] if returns is None else returns.tolist()
    run.sparkline = []
    _keep(run, [[step, value] for step, _, _, value in points if math.isfinite(value)])


def _keep(run: Run, fresh: list[list[Any]]) -> None:
    total = run.total_steps
    stretches = itertools.groupby([*run.sparkline, *fresh], key=lambda pair: pair[0] * _POINTS // total)
    run.sparkline = [list(stretch)[-1] for _, stretch in stretches]
    run.last_return = run.sparkline[-1][1] if run.sparkline else None
