"""Computes what a chart draws: each run's line, and the band over an experiment's seeds."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from triga.core.iterables import group_by
from triga.core.metric_points import Float64Array
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import downsampling, returns, statistics
from triga.webapp.metrics.charts import axes, smoothing, windows
from triga.webapp.metrics.charts.windows import AxisMapping, ChartWindow, WindowSeries
from triga.webapp.metrics.models import MetricIndex

BandCentre = Literal["mean", "iqm"]
_SPIKE_DISTANCE = 3  # A spike lies this many times the range of the other points outside that range.
_MAX_SPIKES = 4  # on each side


class CurveStyle(NamedTuple):
    smoothing: float = 0
    centre: BandCentre = "mean"
    show_seeds: bool = False  # whether a band comes with its runs' own lines


class _Trend(NamedTuple):
    """A run's values as they enter a band: smoothed, or as bucket means where there are too many."""

    x: Float64Array
    y: Float64Array
    start: float  # the x of the run's first and last point in view
    end: float
    gaps: Float64Array  # the x of the values that are not finite, which means skip
    spikes: dict[float, float]  # the y, by x, of the outliers that means would hide


def compute_curves(
    runs: Sequence[Run], names: Sequence[str], window: ChartWindow, style: CurveStyle
) -> dict[str, list[dict[str, Any]]]:
    """Returns, for each metric, a `curves_api.GroupOut` for each experiment that has the metric."""
    indexes = MetricIndex.objects.defer("last_steps").in_bulk([run.pk for run in runs])
    runs_with_points = [run for run in runs if run.pk in indexes]
    clocks = axes.training_clocks(runs_with_points) if window.axis == "time" else {}
    began = {run: index.first_milliseconds or 0 for run, index in indexes.items()}
    mappings = {run: axes.axis_mapping(window.axis, began[run], clocks.get(run)) for run in indexes}
    metrics = {returns.resolve_metric(name, run.experiment) for name in names for run in runs}
    in_view = whole = windows.read_window(mappings, metrics, window)
    unzoomed = ChartWindow(window.axis, max_points=window.max_points)
    if style.smoothing and window != unzoomed:  # A zoom must not change what is smoothed.
        whole = windows.read_window(mappings, metrics, unzoomed)

    def compute_chart(name: str) -> list[dict[str, Any]]:
        keys = {run: (run.pk, returns.resolve_metric(name, run.experiment)) for run in runs_with_points}
        keys = {run: key for run, key in keys.items() if _has_points(in_view.get(key)) and _has_points(whole.get(key))}
        runs_by_experiment = group_by(keys, lambda run: run.experiment)
        half_life = 0.0
        if style.smoothing:
            ends = {run: mappings[run.pk](whole[key].points)[[0, -1]] for run, key in keys.items()}
            spans = [float(np.ptp([ends[run] for run in seeds])) for seeds in runs_by_experiment.values()]
            half_life = smoothing.compute_half_life(style.smoothing, spans)

        groups = []
        for experiment, seeds in runs_by_experiment.items():
            has_band = len(seeds) > 1
            lines, trends = [], []
            for run in seeds:
                trend = _compute_trend(whole[keys[run]], mappings[run.pk], window, half_life)
                trends.append(trend)
                if style.show_seeds or not has_band:
                    smoothed = {"x": trend.x.tolist(), "y": trend.y.tolist()} if style.smoothing else None
                    line = _compute_line(in_view[keys[run]], indexes[run.pk], mappings[run.pk], window)
                    lines.append({"run": run.pk, "seed": run.seed, **line, "smoothed": smoothed})
            group = {
                "experiment": experiment.pk,
                "metric": returns.resolve_metric(name, experiment),
                "seeds": len(seeds),
                "half_life": half_life,
                "lacks_training_time": window.axis == "time" and any(run.pk not in clocks for run in seeds),
                "lines": lines,
                "band": _compute_band(trends, window, style.centre) if has_band else None,
            }
            groups.append(group)
        return groups

    return {name: compute_chart(name) for name in names}


def _has_points(series: WindowSeries | None) -> bool:
    return series is not None and len(series.points) > 0


def _visible_slice(x: Float64Array, window: ChartWindow) -> slice:
    """The slice has one more point at each end, so that a line reaches the chart's edges."""
    return slice(max(0, int(x.searchsorted(window.low)) - 1), int(x.searchsorted(window.high, "right")) + 1)


def _compute_line(series: WindowSeries, index: MetricIndex, to_x: AxisMapping, window: ChartWindow) -> dict[str, Any]:
    x = to_x(series.points)
    shown = downsampling.downsample(series.points[_visible_slice(x, window)], window.max_points)
    restarts = [step for step in index.restart_steps if shown["step"][0] <= step <= shown["step"][-1]]
    return {
        "x": to_x(shown).tolist(),
        "y": shown["value"].tolist(),
        "count": round(series.weights[_visible_slice(to_x(series.means), window)].sum()),
        "last_step": series.last_step,
        "began": (index.first_milliseconds or 0) / 1000,
        "restarts": np.interp(restarts, series.points["step"], x).tolist(),
    }


def _compute_trend(series: WindowSeries, to_x: AxisMapping, window: ChartWindow, half_life: float) -> _Trend:
    x, y, raw_x = to_x(series.means), series.means["value"], to_x(series.points)
    if half_life:
        y = smoothing.smooth(x, y, half_life)
    visible, raw_visible = _visible_slice(x, window), _visible_slice(raw_x, window)
    x, y, weights = x[visible], y[visible], series.weights[visible]
    raw_x, raw_y = raw_x[raw_visible], series.points["value"][raw_visible]
    start, end = min(raw_x[0], x[0]), max(raw_x[-1], x[-1])
    has_too_many = len(x) > window.max_points
    is_averaged = has_too_many or weights.max() > 1
    spikes = _find_spikes(raw_x, raw_y) if is_averaged and not half_life else {}
    if has_too_many and half_life:
        kept = np.linspace(0, len(x) - 1, window.max_points).round().astype(int)
        x, y = x[kept], y[kept]
    elif has_too_many:
        starts = np.linspace(0, len(x), window.max_points, endpoint=False).astype(int)
        x = np.add.reduceat(x * weights, starts) / np.add.reduceat(weights, starts)
        y = downsampling.bucket_means(y, weights, starts)
    return _Trend(x, y, start, end, raw_x[~np.isfinite(raw_y)], spikes)


def _find_spikes(x: Float64Array, y: Float64Array) -> dict[float, float]:
    finite = np.flatnonzero(np.isfinite(y))
    if not len(finite):
        return {}
    by_value = finite[y[finite].argsort()]
    margin = max(_MAX_SPIKES, len(by_value) // 100)
    low, high = y[by_value.take([margin, -1 - margin], mode="wrap")].tolist()
    threshold = _SPIKE_DISTANCE * abs(high - low)
    outermost = {x[index]: float(y[index]) for index in (*by_value[:_MAX_SPIKES], *by_value[-_MAX_SPIKES:])}
    return {position: value for position, value in outermost.items() if max(low - value, value - high) > threshold}


def _compute_band(trends: list[_Trend], window: ChartWindow, centre: BandCentre) -> dict[str, Any]:
    """Each seed is interpolated between its own points, and counts only from its first to its last."""
    grid = np.unique(np.concatenate([[trend.start, *trend.x, trend.end] for trend in trends]))
    if len(grid) > window.max_points:
        low, high = np.clip([window.low, window.high], grid[0], grid[-1])
        grid = np.linspace(low, high, window.max_points)
    grid = np.union1d(grid, [x for trend in trends for x in trend.spikes])
    values = np.empty((len(trends), len(grid)))
    for row, trend in zip(values, trends, strict=True):
        row[:] = np.where((trend.start <= grid) & (grid <= trend.end), np.interp(grid, trend.x, trend.y), np.nan)
        row[grid.searchsorted(list(trend.spikes))] = list(trend.spikes.values())
    band = statistics.confidence_band(values, interquartile=centre == "iqm")
    gaps = np.concatenate([trend.gaps for trend in trends])
    return {
        "x": grid.tolist(),
        "y": band.centre.tolist(),
        "low": band.low.tolist(),
        "high": band.high.tolist(),
        "seeds": band.counts.tolist(),
        "gaps": np.unique(grid[grid.searchsorted(gaps).clip(max=len(grid) - 1)]).tolist(),
    }
