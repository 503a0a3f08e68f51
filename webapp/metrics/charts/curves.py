"""What a chart draws: each run's line, and the band over an experiment's seeds."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from triga.core import metric_points
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.metrics import returns, statistics
from triga.webapp.metrics.charts import axes, smoothing, windows
from triga.webapp.metrics.charts.windows import Positions, Series, Window
from triga.webapp.metrics.models import Ledger
from triga.webapp.metrics.statistics import Numbers

Centre = Literal["mean", "iqm"]
_SPIKE = 3  # times the range of the other extremes
_MOST_SPIKES = 4


class Style(NamedTuple):
    smoothing: float = 0
    centre: Centre = "mean"
    seeds: bool = False  # whether a band comes with its runs' own lines


class Trend(NamedTuple):
    """A run's values as they enter a band: smoothed, or as the means of stretches where there are too many."""

    x: Numbers
    y: Numbers
    start: float  # the means lie within these
    end: float
    gaps: Numbers  # the x of what is not finite, which means pass over
    spikes: dict[float, float]  # by x: points far outside the rest, which means would hide


def draw(runs: Sequence[Run], names: Sequence[str], window: Window, style: Style) -> dict[str, list[dict[str, Any]]]:
    """For each metric, an entry for each experiment that has it. curves_api.py describes them."""
    ledgers = Ledger.objects.defer("last_steps").in_bulk([run.pk for run in runs])
    logged = [run for run in runs if run.pk in ledgers]
    clocks = axes.training_clocks(logged) if window.axis == "time" else {}
    positions = {pk: axes.positions(window.axis, ledger.began or 0, clocks.get(pk)) for pk, ledger in ledgers.items()}
    metrics = {returns.stored_name(name, run.experiment) for name in names for run in runs}
    in_view = whole = windows.read(positions, metrics, window)
    unzoomed = Window(window.axis, points=window.points)
    if style.smoothing and window != unzoomed:  # a zoom must not change what is smoothed
        whole = windows.read(positions, metrics, unzoomed)

    def chart(name: str) -> list[dict[str, Any]]:
        keys = {run: (run.pk, returns.stored_name(name, run.experiment)) for run in logged}
        keys = {run: key for run, key in keys.items() if _has_points(in_view.get(key)) and _has_points(whole.get(key))}
        experiments: dict[Experiment, list[Run]] = {}
        for run in keys:
            experiments.setdefault(run.experiment, []).append(run)
        half_life = 0.0
        if style.smoothing:
            ends = {run: positions[run.pk](whole[key].points)[[0, -1]] for run, key in keys.items()}
            spans = [float(np.ptp([ends[run] for run in seeds])) for seeds in experiments.values()]
            half_life = smoothing.half_life(style.smoothing, spans)

        groups = []
        for experiment, seeds in experiments.items():
            has_band = len(seeds) > 1
            lines, trends = [], []
            for run in seeds:
                along = positions[run.pk]
                trends.append(trend := _trend(whole[keys[run]], along, window, half_life))
                if style.seeds or not has_band:
                    smoothed = {"x": trend.x.tolist(), "y": trend.y.tolist()} if style.smoothing else None
                    line = _line(in_view[keys[run]], ledgers[run.pk], along, window)
                    lines.append({"run": run.pk, "seed": run.seed, **line, "smoothed": smoothed})
            groups.append(
                {
                    "experiment": experiment.pk,
                    "metric": returns.stored_name(name, experiment),
                    "seeds": len(seeds),
                    "half_life": half_life,
                    "lacks_training_time": window.axis == "time" and any(run.pk not in clocks for run in seeds),
                    "lines": lines,
                    "band": _band(trends, window, style.centre) if has_band else None,
                }
            )
        return groups

    return {name: chart(name) for name in names}


def _has_points(series: Series | None) -> bool:
    return series is not None and len(series.points) > 0


def _within(x: Numbers, window: Window) -> slice:
    """With one more at each end, so that a line reaches the chart's edges."""
    return slice(max(0, int(x.searchsorted(window.low)) - 1), int(x.searchsorted(window.high, "right")) + 1)


def _line(series: Series, ledger: Ledger, along: Positions, window: Window) -> dict[str, Any]:
    x = along(series.points)
    shown = metric_points.thin(series.points[_within(x, window)], window.points)
    restarts = [step for step in ledger.restarts if shown["step"][0] <= step <= shown["step"][-1]]
    return {
        "x": along(shown).tolist(),
        "y": shown["value"].tolist(),
        "count": round(series.weights[_within(along(series.means), window)].sum()),
        "last_step": series.last_step,
        "began": (ledger.began or 0) / 1000,
        "restarts": np.interp(restarts, series.points["step"], x).tolist(),
    }


def _trend(series: Series, along: Positions, window: Window, half_life: float) -> Trend:
    x, y, real_x = along(series.means), series.means["value"], along(series.points)
    if half_life:
        y = smoothing.smoothed(x, y, half_life)
    seen, real = _within(x, window), _within(real_x, window)
    x, y, weights = x[seen], y[seen], series.weights[seen]
    real_x, real_y = real_x[real], series.points["value"][real]
    has_means = len(x) > window.points or weights.max() > 1
    spikes = _spikes(real_x, real_y) if has_means and not half_life else {}
    rest = min(real_x[0], x[0]), max(real_x[-1], x[-1]), real_x[~np.isfinite(real_y)], spikes
    if len(x) <= window.points:
        return Trend(x, y, *rest)
    if half_life:
        kept = np.linspace(0, len(x) - 1, window.points).round().astype(int)
        return Trend(x[kept], y[kept], *rest)
    edges = np.linspace(0, len(x), window.points, endpoint=False).astype(int)
    middles = np.add.reduceat(x * weights, edges) / np.add.reduceat(weights, edges)
    return Trend(middles, metric_points.means_of(y, weights, edges), *rest)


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
