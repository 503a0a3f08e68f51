"""Keeps the few points of a run's return that lists show. The caller saves the run's summary."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from triga.core.metric_points import TRAINING_RETURN, PointArray
from triga.core.protocol import Points
from triga.webapp.experiments.models import Run

_BUCKETS = 50


def extend(run: Run, events: Sequence[Points], metric: str = TRAINING_RETURN) -> None:
    _append(run, [[event.step, event.values[metric]] for event in events if metric in event.values])


def rebuild(run: Run, returns: PointArray | None) -> None:
    """Replaces the sparkline with that of a whole curve."""
    points = [] if returns is None else returns.tolist()
    run.summary.sparkline = []
    _append(run, [[step, value] for step, _, _, value in points])


def _append(run: Run, pairs: list[list[Any]]) -> None:
    """Divides the run's steps into buckets, and keeps the last finite point of each."""
    summary, total_steps = run.summary, run.total_steps
    if run.experiment.stop:  # It may end at any step, so the buckets double in size as it goes on.
        total_steps = min(total_steps, 2 ** run.step.bit_length())
    finite_pairs = [pair for pair in pairs if math.isfinite(pair[1])]
    buckets = itertools.groupby([*summary.sparkline, *finite_pairs], key=lambda pair: pair[0] * _BUCKETS // total_steps)
    summary.sparkline = [list(bucket)[-1] for _, bucket in buckets]
    summary.last_return = summary.sparkline[-1][1] if summary.sparkline else None
