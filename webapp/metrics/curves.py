"""What a chart draws: each run's line, and the band over an experiment's seeds."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from triga.webapp.experiments.models import Run
from triga.webapp.metrics import columns, reading, statistics
from triga.webapp.metrics.models import Ledger
from triga.webapp.metrics.reading import Series, Window
from triga.webapp.metrics.statistics import Numbers

Centre = Literal["mean", "iqm"]
_LEAD_IN = 1000  # points before a window that its smoothing takes in
_SPIKE = 3  # times the range of the other extremes
_MOST_SPIKES = 4


class Style(NamedTuple):
    smoothing: float = 0
    centre: Centre = "mean"
    seeds: bool = False  # whether a band comes with its runs' own lines


class Trend(NamedTuple):
    """A run's smoothed values, or where there are too many, its smoothed means."""

    x: Numbers
    y: Numbers
    start: float  # the means lie within these
    end: float
    gaps: Numbers  # the x of what is not finite, which means pass over
    spikes: dict[float, float]  # by x: points far outside the rest, which means would hide


def draw(runs: Sequence[Run], names: Sequence[str], window: Window, style: Style) -> dict[str, list[dict[str, Any]]]:
    """For each metric, an entry for each experiment that has it. curves_api.py describes them."""
    ledgers = Ledger.objects.defer("last_steps").in_bulk([run.pk for run in runs])
    found = reading.read(list(ledgers.values()), names, window)
    experiments: dict[int, list[Run]] = {}
    for run in runs:
        experiments.setdefault(run.experiment_id, []).append(run)

    drawn: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for name in drawn:
        for experiment, seeds in experiments.items():
            lines, trends = [], []
            for run in seeds:
                if (series := found.get((run.pk, name))) and len(series.points):
                    trends.append(trend := _trend(series, ledgers[run.pk], window, style.smoothing))
                    if style.seeds or len(seeds) == 1:
                        smoothed = {"x": trend.x.tolist(), "y": trend.y.tolist()} if style.smoothing else None
                        line = _line(series, ledgers[run.pk], window)
                        lines.append({"run": run.pk, "seed": run.seed, **line, "smoothed": smoothed})
            if trends:
                band = _band(trends, window, style.centre) if len(seeds) > 1 else None
                drawn[name].append({"experiment": experiment, "seeds": len(seeds), "lines": lines, "band": band})
    return drawn


def _within(x: Numbers, window: Window) -> slice:
    """With one more at each end, so that a line reaches the chart's edges."""
    return slice(max(0, int(x.searchsorted(window.low)) - 1), int(x.searchsorted(window.high, "right")) + 1)


def _line(series: Series, ledger: Ledger, window: Window) -> dict[str, Any]:
    def along(points: columns.Points) -> Numbers:
        return reading.along(points, window.axis, ledger.began or 0)

    x = along(series.points)
    shown = columns.thin(series.points[_within(x, window)], window.points)
    restarts = [step for step in ledger.restarts if shown["step"][0] <= step <= shown["step"][-1]]
    return {
        "x": along(shown).tolist(),
        "y": shown["value"].tolist(),
        "count": round(series.weights[_within(along(series.means), window)].sum()),
        "last_step": series.last_step,
        "began": (ledger.began or 0) / 1000,
        "restarts": np.interp(restarts, series.points["step"], x).tolist(),
    }


def _trend(series: Series, ledger: Ledger, window: Window, smoothing: float) -> Trend:
    x, whole = (reading.along(points, window.axis, ledger.began or 0) for points in (series.means, series.points))
    seen, real = _within(x, window), _within(whole, window)
    whole, values = whole[real], series.points["value"][real]
    has_means = len(x[seen]) > window.points or series.weights[seen].max() > 1
    spikes = _spikes(whole, values) if has_means and not smoothing else {}
    rest = whole[0], whole[-1], whole[~np.isfinite(values)], spikes
    x, y, weights = x[seen], series.means["value"], series.weights[seen]
    if len(x) <= window.points:
        return Trend(x, statistics.smoothed(y[max(0, seen.start - _LEAD_IN) : seen.stop], smoothing)[-len(x) :], *rest)
    edges = np.linspace(0, len(x), window.points, endpoint=False).astype(int)
    middles = np.add.reduceat(x * weights, edges) / np.add.reduceat(weights, edges)
    return Trend(middles, statistics.smoothed(columns.means_of(y[seen], weights, edges), smoothing), *rest)


def _spikes(x: Numbers, y: Numbers) -> dict[float, float]:
    if not len(finite := np.flatnonzero(np.isfinite(y))):
        return {}
    ordered = finite[y[finite].argsort()]
    margin = max(_MOST_SPIKES, len(ordered) // 100)
    low, high = (float(y[at]) for at in ordered.take([margin, -1 - margin], mode="wrap"))
    outer = [*ordered[:_MOST_SPIKES], *ordered[-_MOST_SPIKES:]]
    return {x[at]: y[at] for at in outer if max(low - float(y[at]), float(y[at]) - high) > _SPIKE * abs(high - low)}


def _band(trends: list[Trend], window: Window, centre: Centre) -> dict[str, Any]:
    """Each seed is interpolated between its own points, and counts only from its first to its last."""
    grid = np.unique(np.concatenate([[it.start, *it.x, it.end] for it in trends]))
    if len(grid) > window.points:
        grid = np.linspace(
            max(grid[0], min(window.low, grid[-1])), min(grid[-1], max(window.high, grid[0])), window.points
        )
    grid = np.union1d(grid, [at for it in trends for at in it.spikes])
    values = np.array(
        [np.where((it.start <= grid) & (grid <= it.end), np.interp(grid, it.x, it.y), np.nan) for it in trends]
    )
    for own, trend in zip(values, trends, strict=True):
        own[grid.searchsorted(list(trend.spikes))] = list(trend.spikes.values())
    estimate, counts = statistics.band(values, trims=centre == "iqm")
    broken = [it.gaps for it in trends]
    return {
        "x": grid.tolist(),
        **{key: each.tolist() for key, each in zip(("y", "low", "high"), estimate, strict=True)},
        "seeds": counts.tolist(),
        "gaps": np.unique(grid[grid.searchsorted(np.concatenate(broken)).clip(max=len(grid) - 1)]).tolist(),
    }
