"""Joins a run's files of one kind: the monitors of its environments, or the logs of its sessions of training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from triga.core.metric_points import PointArray
from triga.interop.importers.counts import OmissionReason, PointCounts
from triga.interop.importers.files import EPISODE_RETURN, LogFile, LogKind
from triga.interop.importers.series import in_step_order, mean_at_each_step


@dataclass(eq=False)
class LogSource:
    """The curves that a run's files of one kind give together."""

    files: list[LogFile]
    series: dict[str, PointArray]
    counts: PointCounts  # with none stored yet

    @property
    def kind(self) -> LogKind:
        return self.files[0].kind

    @property
    def folder(self) -> PurePosixPath:
        return self.files[0].folder

    @property
    def has_unix_times(self) -> bool:
        return any(file.began is not None for file in self.files)

    @property
    def without_own_step(self) -> set[str]:
        return {name for file in self.files for name in file.without_own_step}


def join(files: Sequence[LogFile]) -> LogSource:
    ordered = in_written_order(files)
    counts = PointCounts.total(file.counts for file in ordered)
    parts = _interleave_episodes(ordered) if ordered[0].kind == LogKind.MONITOR else _join_sessions(ordered, counts)
    series = {}
    for name, pieces in parts.items():
        points = in_step_order(np.concatenate(pieces))
        if len(points):
            series[name] = mean_at_each_step(points)
            counts.merged += len(points) - len(series[name])
    return LogSource(ordered, series, counts)


def in_written_order(files: Sequence[LogFile]) -> list[LogFile]:
    """Sorts by time. Where files have no clock or began together, it goes by their first steps, or else by name."""

    def key(file: LogFile) -> tuple[float, int, int, str]:
        first_step = min(int(points["step"][0]) for points in file.points.values())
        return file.began or 0, first_step, len(file.name), file.name

    return sorted(files, key=key)


def positive_steps(file: LogFile, name: str) -> np.typing.NDArray[np.int64]:
    """Step 0 says nothing of where a session began, since it is also the step of what is logged without one."""
    steps: np.typing.NDArray[np.int64] = file.series[name]["step"]
    return steps[1:] if steps[0] == 0 else steps


def _interleave_episodes(monitors: list[LogFile]) -> dict[str, list[PointArray]]:
    """Orders all episodes by their ends. An episode's step is the sum of the lengths up to it, as in `ts2xy`."""
    monitor_steps = [file.points[EPISODE_RETURN]["step"] for file in monitors]
    times = np.concatenate([file.points[EPISODE_RETURN]["milliseconds"] for file in monitors])
    lengths = np.concatenate([np.diff(steps, prepend=0) for steps in monitor_steps])
    order = np.lexsort((np.concatenate(monitor_steps), times))
    run_steps = np.empty_like(lengths)
    run_steps[order] = lengths[order].cumsum()
    parts, first = defaultdict(list), 0
    for file, steps in zip(monitors, monitor_steps, strict=True):
        for name, points in file.points.items():
            renumbered = points.copy()
            renumbered["step"] = run_steps[first + steps.searchsorted(points["step"])]
            parts[name].append(renumbered)
        first += len(steps)
    return parts


def _join_sessions(files: list[LogFile], counts: PointCounts) -> dict[str, list[PointArray]]:
    """A later file replaces what the earlier ones logged from the step at which it took over."""
    parts, earlier_milliseconds = defaultdict(list), 0
    for index, file in enumerate(files):
        takeovers = [_replaced_from(file, later) for later in files[index + 1 :]]
        for name, points in file.points.items():
            limits = [takeover[name] for takeover in takeovers if name in takeover]
            kept = points[points["step"] < min(limits)] if limits else points.copy()
            counts.leave_out(OmissionReason.REPLACED, len(points) - len(kept))
            kept["milliseconds"] += earlier_milliseconds
            parts[name].append(kept)
        if file.began is None:
            earlier_milliseconds += round(1000 * file.ended)
    return parts


def _replaced_from(earlier: LogFile, later: LogFile) -> dict[str, int]:
    """Returns the first step of each of the earlier file's metrics that the later file replaces."""
    shared = earlier.points.keys() & later.points.keys()
    steps = {name: positive_steps(later, name) for name in shared}
    first_steps = {name: int(later_steps[0]) for name, later_steps in steps.items() if len(later_steps)}
    if not first_steps:  # The files come from two writers of one session.
        return {}
    limits = {name: first_steps.get(name, max(first_steps.values()) + 1) for name in earlier.points}
    if later.restart_step is not None:
        return {name: min(limit, later.restart_step) for name, limit in limits.items()}
    return limits
