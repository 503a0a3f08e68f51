"""Makes one run's curves from its files, and accounts for each of their points."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from triga.core.metric_points import PointArray
from triga.interop.importers import sources
from triga.interop.importers.counts import OmissionReason, PointCounts
from triga.interop.importers.files import EPISODE_RETURN, Kind, LogFile, check_metric_count
from triga.interop.importers.matching import are_close
from triga.interop.importers.series import in_step_order, running_mean
from triga.interop.importers.sources import LogSource
from triga.webapp.metrics.returns import TRAINING_RETURN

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
    by_kind = ([file for file in files if file.kind == kind] for kind in (Kind.PROGRESS, Kind.EVENTS, Kind.MONITOR))
    found = [sources.join(own) for own in by_kind if own]
    _share_axes(found)
    run = ImportedRun(list(files), {}, PointCounts.total(source.counts for source in found))
    estimated = {name for source in found for name in source.without_own_step}
    for source in found:
        for name, points in source.series.items():
            if name in run.series:
                run.series[name] = _combined(run.series[name], points, name in estimated, run.counts)
            else:
                run.series[name] = points
    run.counts.stored = sum(map(len, run.series.values()))
    if found[-1].kind == Kind.MONITOR:
        run.series = _episode_means(found[-1].series) | run.series
    if estimated and not any(source.kind == Kind.EVENTS for source in found):
        run.notes.append(
            f"Some rows of {found[0].files[0].path} have no step. Their values are at the step of the next row that "
            "has one, or else of the last."
        )
    check_metric_count(", ".join(run.paths), len(run.series))
    return run


def _share_axes(found: list[LogSource]) -> None:
    """Only progress.csv counts updates, and only the other files have Unix times. Each gets what it lacks."""
    if len(found) == 1:
        return
    timelines = [in_step_order(np.concatenate(list(source.series.values()))) for source in found]
    clock = next((line for source, line in zip(found, timelines, strict=True) if source.has_unix_times), None)
    for source, timeline in zip(found, timelines, strict=True):
        offset = 0
        if clock is not None and not source.has_unix_times:
            unix_time = np.interp(timeline["step"][0], clock["step"], clock["milliseconds"])
            offset = round(float(unix_time)) - int(timeline["milliseconds"][0])
        for points in source.series.values():
            points["milliseconds"] += offset
            if found[0].kind == Kind.PROGRESS and source is not found[0]:
                rows = timelines[0]["step"].searchsorted(points["step"], "right")
                points["updates"] = np.append(0, timelines[0]["updates"])[rows]


def _combined(first: PointArray, second: PointArray, has_estimated_steps: bool, counts: PointCounts) -> PointArray:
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
    """The means that Stable-Baselines3's logger would have written. They are computed, so they are not counted."""
    lengths = monitored[EPISODE_RETURN].copy()
    lengths["value"] = np.diff(lengths["step"], prepend=0)
    means = {TRAINING_RETURN: monitored[EPISODE_RETURN].copy(), "rollout/ep_len_mean": lengths}
    if _SUCCESS in monitored:
        means["rollout/success_rate"] = monitored[_SUCCESS].copy()
    for points in means.values():
        points["value"] = running_mean(points["value"])
    return means
