"""How long runs take to reach a return."""

import math
from collections.abc import Sequence
from statistics import median

from triga.webapp.comparison.results import Reach
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import storage
from triga.webapp.metrics.models import Ledger

_METRICS = ("rollout/ep_rew_mean", "eval/mean_reward")
_SHARE = 0.9


class Reaching:
    def __init__(self, groups: Sequence[Sequence[Run]], target: float | None) -> None:
        """Without a target, it is nine tenths of the way from the lowest median low to the highest median peak."""
        ledgers = Ledger.objects.in_bulk([run.pk for runs in groups for run in runs])
        self.metric = max(_METRICS, key=lambda name: sum(name in each.last_steps for each in ledgers.values()))
        self._began = {run: each.began or 0 for run, each in ledgers.items() if self.metric in each.last_steps}
        self.target = self._usual_target(groups) if target is None else target
        self._firsts = {} if self.target is None else storage.first_reaching(self._began, self.metric, self.target)

    def of(self, runs: Sequence[Run]) -> Reach | None:
        """A run that never gets there counts as the slowest. Leaving it out would flatter an unreliable method."""
        if not (counted := [run.pk for run in runs if run.pk in self._began]):
            return None
        firsts = {run: self._firsts[run] for run in counted if run in self._firsts}

        def middle(values: list[float]) -> float | None:
            value = median(values + [math.inf] * (len(counted) - len(values)))
            return value if math.isfinite(value) else None

        steps = middle([int(point["step"]) for point in firsts.values()])
        seconds = middle([(int(point["milliseconds"]) - self._began[run]) / 1000 for run, point in firsts.items()])
        return Reach(reached=len(firsts), runs=len(counted), steps=steps, seconds=seconds)

    def _usual_target(self, groups: Sequence[Sequence[Run]]) -> float | None:
        extents = storage.extents(self._began, self.metric)
        known = [own for runs in groups if (own := [extents[run.pk] for run in runs if run.pk in extents])]
        if not known:
            return None
        low = min(median(lowest for lowest, _ in own) for own in known)
        high = max(median(highest for _, highest in own) for own in known)
        if not 0 < high - low < math.inf:
            return high
        return round(low + _SHARE * (high - low), 1 - math.floor(math.log10(high - low)))
