"""Measures how long runs take to reach a target return."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from triga.core.iterables import group_by
from triga.core.metric_points import EVALUATION_RETURN, TRAINING_RETURN
from triga.webapp.comparison.results import TimeToTarget
from triga.webapp.comparison.samples import RunScore
from triga.webapp.metrics import queries, returns
from triga.webapp.metrics.charts import axes
from triga.webapp.metrics.models import MetricIndex

_DEFAULT_TARGET_SHARE = 0.9


class TargetTimer:
    """A run's curve counts up to the step at which it is scored, so training it further gives it no extra chance."""

    def __init__(self, methods: Sequence[Sequence[RunScore]], target: float | None) -> None:
        results = [result for method in methods for result in method]
        self._indexes = MetricIndex.objects.in_bulk([result.run.pk for result in results])
        self.metric = TRAINING_RETURN
        metric_of = {result.run.pk: returns.return_metric_of(result.run.experiment) for result in results}
        self._metric_of = self._only_logged(metric_of)
        stops = [result.run.experiment.stop for result in results]
        thresholds = [stop.reward_threshold for stop in stops if stop and stop.reward_threshold is not None]
        # A curriculum's training returns are not the task's, and a run stops at a return before they catch up.
        if not self._metric_of or thresholds or any(result.run.experiment.curriculum for result in results):
            self.metric = EVALUATION_RETURN
            self._metric_of = self._only_logged(dict.fromkeys(metric_of, EVALUATION_RETURN))
        with_curves = [result for result in results if result.run.pk in self._metric_of]
        self._results_by_metric = group_by(with_curves, lambda result: self._metric_of[result.run.pk])
        if len(self._results_by_metric) == 1:
            (self.metric,) = self._results_by_metric

        if target is None and thresholds:  # A run that stops has no chance to reach a higher one.
            target = min(thresholds)
        self.target = self._default_target(methods) if target is None else target
        self._first_points = {} if self.target is None else self._find_first_points(self.target)
        reached = [result.run for result in results if result.run.pk in self._first_points]
        steps = {run: int(self._first_points[run.pk]["step"]) for run in reached}
        self._training_seconds = axes.training_seconds(steps)

    def time_to_target(self, results: Sequence[RunScore]) -> TimeToTarget | None:
        """A run that never gets there counts as the slowest. Leaving it out would flatter an unreliable method."""
        runs = [result.run.pk for result in results if result.run.pk in self._metric_of]
        if not runs:
            return None
        reached = {run: self._first_points[run] for run in runs if run in self._first_points}

        def censored_median(values: list[float]) -> float | None:
            value = median(values + [math.inf] * (len(runs) - len(values)))
            return value if math.isfinite(value) else None

        has_times = all(point["milliseconds"] > 0 for point in reached.values())  # An imported file may have none.
        return TimeToTarget(
            reached=len(reached),
            runs=len(runs),
            steps=censored_median([int(point["step"]) for point in reached.values()]),
            seconds=censored_median([self._seconds_to_target(run) for run in reached]) if has_times else None,
            is_wall_time=any(run not in self._training_seconds for run in reached),
            metrics=list(dict.fromkeys(self._metric_of[run] for run in runs)),
        )

    def _seconds_to_target(self, run: int) -> float:
        if run in self._training_seconds:
            return self._training_seconds[run]
        return (int(self._first_points[run]["milliseconds"]) - (self._indexes[run].first_milliseconds or 0)) / 1000

    def _only_logged(self, metric_of: dict[int, str]) -> dict[int, str]:
        """Keeps the runs that have logged their metric."""
        return {run: metric_of[run] for run, index in self._indexes.items() if metric_of[run] in index.last_steps}

    def _find_first_points(self, target: float) -> dict[int, np.void]:
        first_points: dict[int, np.void] = {}
        for metric, results in self._results_by_metric.items():
            limits = {result.run.pk: result.steps if result.was_trained_further else math.inf for result in results}
            points = queries.first_points_reaching(list(limits), metric, target)
            first_points |= {run: point for run, point in points.items() if point["step"] <= limits[run]}
        return first_points

    def _default_target(self, methods: Sequence[Sequence[RunScore]]) -> float | None:
        """The default is nine tenths of the way from the lowest median minimum to the highest median maximum."""
        ranges: dict[int, tuple[float, float]] = {}
        for metric, results in self._results_by_metric.items():
            limits = {result.run.pk: result.steps for result in results if result.was_trained_further}
            ranges |= queries.value_ranges([result.run.pk for result in results if result.run.pk not in limits], metric)
            for run, limit in limits.items():
                if value_range := queries.value_range_until(run, metric, limit):
                    ranges[run] = value_range
        by_method = [[ranges[result.run.pk] for result in method if result.run.pk in ranges] for method in methods]
        by_method = [method_ranges for method_ranges in by_method if method_ranges]
        if not by_method:
            return None
        low = min(median(lowest for lowest, _ in method_ranges) for method_ranges in by_method)
        high = max(median(highest for _, highest in method_ranges) for method_ranges in by_method)
        if not 0 < high - low < math.inf:
            return high
        return round(low + _DEFAULT_TARGET_SHARE * (high - low), 1 - math.floor(math.log10(high - low)))
