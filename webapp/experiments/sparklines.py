"""The few points of a run's return that lists show."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from triga.webapp.experiments.models import Run
from triga.webapp.metrics import columns
from triga.workers.protocol import Points

_METRIC = "rollout/ep_rew_mean"
_POINTS = 50


def extend(run: Run, events: Sequence[Points]) -> None:
    """It keeps the last point in each stretch of the run."""
    fresh = [[event.step, value] for event in events if math.isfinite(value := event.values.get(_METRIC, math.nan))]
    _keep(run, fresh)


def draw(run: Run, series: Mapping[str, columns.Points]) -> None:
    if _METRIC in series:
        _keep(run, [[step, value] for step, _, _, value in series[_METRIC].tolist() if math.isfinite(value)])


def _keep(run: Run, fresh: list[list[Any]]) -> None:
    total = run.total_steps
    stretches = itertools.groupby([*run.sparkline, *fresh], key=lambda pair: pair[0] * _POINTS // total)
    run.sparkline = [list(stretch)[-1] for _, stretch in stretches]
    run.last_return = run.sparkline[-1][1] if run.sparkline else None
