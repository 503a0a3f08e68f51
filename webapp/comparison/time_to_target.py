"""How long runs take to reach a return."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from triga.webapp.comparison.results import Reach
from triga.webapp.comparison.samples import RunScore
from triga.webapp.metrics import returns, storage
from triga.webapp.metrics.charts import axes
from triga.webapp.metrics.models import Ledger

_SHARE = 0.9


class Reaching:
    """A run's curve counts up to the step at which it is scored, so one that went further has no extra chance."""

    def __init__(self, groups: Sequence[Sequence[RunScore]], target: float | None) -> None:
        """Without a target, it is nine tenths of the way from the lowest median low to the highest median peak."""
        results = [each for group in groups for each in group]
        self._ledgers = Ledger.objects.in_bulk([each.run.pk for each in results])
        metrics = {each.run.pk: returns.return_metric_of(each.run.experiment) for each in results}
        self.metric = returns.TRAINING_RETURN
        if not self._having(metrics):
            self.metric = returns.EVALUATION_RETURN
            metrics = dict.fromkeys(metrics, self.metric)
        self._metrics = self._having(metrics)
        self._by_metric: dict[str, list[RunScore]] = defaultdict(list)
        for each in results:
            if each.run.pk in self._metrics:
                self._by_metric[self._metrics[each.run.pk]].append(each)
        if len(self._by_metric) == 1:
            (self.metric,) = self._by_metric

        self.target = self._usual_target(groups) if target is None else target
        self._firsts = {} if self.target is None else self._first_points(self.target)
        steps = {each.run: int(self._firsts[each.run.pk]["step"]) for each in results if each.run.pk in self._firsts}
        self._training_seconds = axes.training_seconds(steps)

    def of(self, results: Sequence[RunScore]) -> Reach | None:
        """A run that never gets there counts as the slowest. Leaving it out would flatter an unreliable method."""
        counted = [each.run.pk for each in results if each.run.pk in self._metrics]
        if not counted:
            return None
        firsts = {run: self._firsts[run] for run in counted if run in self._firsts}

        def middle(values: list[float]) -> float | None:
            value = median(values + [math.inf] * (len(counted) - len(values)))
            return value if math.isfinite(value) else None

        is_timed = all(point["milliseconds"] > 0 for point in firsts.values())  # an imported file may have no times
        return Reach(
            reached=len(firsts),
            runs=len(counted),
            steps=middle([int(point["step"]) for point in firsts.values()]),
            seconds=middle([self._seconds(run) for run in firsts]) if is_timed else None,
            is_wall_time=any(run not in self._training_seconds for run in firsts),
            metrics=list(dict.fromkeys(self._metrics[run] for run in counted)),
        )

    def _seconds(self, run: int) -> float:
        if run in self._training_seconds:
            return self._training_seconds[run]
        return (int(self._firsts[run]["milliseconds"]) - (self._ledgers[run].began or 0)) / 1000

    def _having(self, metrics: dict[int, str]) -> dict[int, str]:
        """Those of the runs that have logged their metric."""
        return {run: metrics[run] for run, ledger in self._ledgers.items() if metrics[run] in ledger.last_steps}

    def _first_points(self, target: float) -> dict[int, np.void]:
        firsts: dict[int, np.void] = {}
        for metric, results in self._by_metric.items():
            limits = {each.run.pk: each.steps if each.went_further else math.inf for each in results}
            found = storage.first_reaching(list(limits), metric, target)
            firsts |= {run: point for run, point in found.items() if point["step"] <= limits[run]}
        return firsts

    def _usual_target(self, groups: Sequence[Sequence[RunScore]]) -> float | None:
        extents: dict[int, tuple[float, float]] = {}
        for metric, results in self._by_metric.items():
            extents |= storage.extents([each.run.pk for each in results if not each.went_further], metric)
            for each in results:
                if each.went_further and (extent := storage.extent_until(each.run.pk, metric, each.steps)):
                    extents[each.run.pk] = extent
        known = [[extents[each.run.pk] for each in group if each.run.pk in extents] for group in groups]
        known = [own for own in known if own]
        if not known:
            return None
        low = min(median(lowest for lowest, _ in own) for own in known)
        high = max(median(highest for _, highest in own) for own in known)
        if not 0 < high - low < math.inf:
            return high
        return round(low + _SHARE * (high - low), 1 - math.floor(math.log10(high - low)))
