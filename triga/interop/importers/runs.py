"""Makes one run's curves from its files, and accounts for each of their points."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from triga.core.metric_points import TRAINING_RETURN, PointArray
from triga.interop.importers import sources
from triga.interop.importers.counts import OmissionReason, PointCounts
from triga.interop.importers.files import EPISODE_RETURN, LogFile, LogKind, check_metric_count
from triga.interop.importers.matching import are_close
from triga.interop.importers.series import in_step_order, running_mean
from triga.interop.importers.sources import LogSource

_SUCCESS = "monitor/is_success"


@dataclass
class ImportedRun:
    files: list[LogFile]
    series: dict[str, PointArray]
    counts: PointCounts
    notes: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def first_step(self) -> int:
        return min(int(points["step"][0]) for points in self.series.values())

    @property
    def last_step(self) -> int:
        return max(int(points["step"][-1]) for points in self.series.values())


def assemble_run(files: Sequence[LogFile]) -> ImportedRun:
    """The files must all have points."""
    kinds = (LogKind.PROGRESS, LogKind.EVENTS, LogKind.MONITOR)
    by_kind = [[file for file in files if file.kind == kind] for kind in kinds]
    run_sources = [sources.join(kind_files) for kind_files in by_kind if kind_files]
    _share_axes(run_sources)
    run = ImportedRun(list(files), {}, PointCounts.total(source.counts for source in run_sources))
    estimated = {name for source in run_sources for name in source.without_own_step}
    for source in run_sources:
        for name, points in source.series.items():
            if name in run.series:
                run.series[name] = _combine_curves(run.series[name], points, name in estimated, run.counts)
            else:
                run.series[name] = points
    run.counts.stored = sum(map(len, run.series.values()))
    if run_sources[-1].kind == LogKind.MONITOR:
        run.series = _episode_means(run_sources[-1].series) | run.series
    if estimated and not any(source.kind == LogKind.EVENTS for source in run_sources):
        run.notes.append(
            f"Some rows of {run_sources[0].files[0].path} have no step. Their values are at the step of the next "
            "row that has one, or else of the last."
        )
    check_metric_count(", ".join(run.paths), len(run.series))
    return run


def _share_axes(run_sources: list[LogSource]) -> None:
    """Only progress.csv counts updates, and only the other files have Unix times. Each gets what it lacks."""
    if len(run_sources) == 1:
        return
    timelines = [in_step_order(np.concatenate(list(source.series.values()))) for source in run_sources]
    clock = next((line for source, line in zip(run_sources, timelines, strict=True) if source.has_unix_times), None)
    for source, timeline in zip(run_sources, timelines, strict=True):
        offset = 0
        if clock is not None and not source.has_unix_times:
            unix_time = np.interp(timeline["step"][0], clock["step"], clock["milliseconds"])
            offset = round(float(unix_time)) - int(timeline["milliseconds"][0])
        for points in source.series.values():
            points["milliseconds"] += offset
            if run_sources[0].kind == LogKind.PROGRESS and source is not run_sources[0]:
                rows = timelines[0]["step"].searchsorted(points["step"], "right")
                points["updates"] = np.append(0, timelines[0]["updates"])[rows]


def _combine_curves(
    first: PointArray, second: PointArray, has_estimated_steps: bool, counts: PointCounts
) -> PointArray:
    """Makes one curve of a metric that two kinds of file hold. The first is progress.csv's, if that has it.

    The fuller one is kept, and the other adds what lies before or after it. Of two equal ones, progress.csv's has
    more digits, unless its steps are only estimates.
    """
    prefers_second = len(second) > len(first) or (len(second) == len(first) and has_estimated_steps)
    kept, other = (second, first) if prefers_second else (first, second)
    is_beyond = (other["step"] < kept["step"][0]) | (other["step"] > kept["step"][-1])
    if has_estimated_steps:
        is_beyond[:] = False
    within = other[~is_beyond]
    nearest = kept[kept["step"].searchsorted(within["step"]).clip(max=len(kept) - 1)]
    repeated = int(((nearest["step"] == within["step"]) & are_close(nearest["value"], within["value"])).sum())
    counts.merged += repeated
    counts.leave_out(OmissionReason.SECOND_SOURCE, len(within) - repeated)
    return in_step_order(np.concatenate([kept, other[is_beyond]]))


def _episode_means(monitored: dict[str, PointArray]) -> dict[str, PointArray]:
    """Computes the means that Stable-Baselines3's logger would have written. They do not count as points read."""
    lengths = monitored[EPISODE_RETURN].copy()
    lengths["value"] = np.diff(lengths["step"], prepend=0)
    means = {TRAINING_RETURN: monitored[EPISODE_RETURN].copy(), "rollout/ep_len_mean": lengths}
    if _SUCCESS in monitored:
        means["rollout/success_rate"] = monitored[_SUCCESS].copy()
    for points in means.values():
        points["value"] = running_mean(points["value"])
    return means
