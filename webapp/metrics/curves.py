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
    seen, (start, end) = _within(x, window), whole[_within(whole, window)][[0, -1]]
    x, y, weights = x[seen], series.means["value"], series.weights[seen]
    if len(x) <= window.points:
        return Trend(
            x, statistics.smoothed(y[max(0, seen.start - _LEAD_IN) : seen.stop], smoothing)[-len(x) :], start, end
        )
    edges = np.linspace(0, len(x), window.points, endpoint=False).astype(int)
    middles = np.add.reduceat(x * weights, edges) / np.add.reduceat(weights, edges)
    return Trend(middles, statistics.smoothed(columns.means_of(y[seen], weights, edges), smoothing), start, end)


def _band(trends: list[Trend], window: Window, centre: Centre) -> dict[str, Any]:
    """Each seed is interpolated between its own points, and counts only from its first to its last."""
    grid = np.unique(np.concatenate([[it.start, *it.x, it.end] for it in trends]))
    if len(grid) > window.points:
        grid = np.linspace(
            max(grid[0], min(window.low, grid[-1])), min(grid[-1], max(window.high, grid[0])), window.points
        )
    values = np.array(
        [np.where((it.start <= grid) & (grid <= it.end), np.interp(grid, it.x, it.y), np.nan) for it in trends]
    )
    estimate, counts = statistics.band(values, trims=centre == "iqm")
    broken = [it.x[~np.isfinite(it.y)] for it in trends]
    return {
        "x": grid.tolist(),
        **{key: each.tolist() for key, each in zip(("y", "low", "high"), estimate, strict=True)},
        "seeds": counts.tolist(),
        "gaps": np.unique(grid[grid.searchsorted(np.concatenate(broken)).clip(max=len(grid) - 1)]).tolist(),
    }
