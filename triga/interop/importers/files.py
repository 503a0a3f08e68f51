"""Reads one log file: a TensorBoard event file, or Stable-Baselines3's progress or monitor CSV."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from triga.core.errors import BadInput, shorten
from triga.core.metric_points import POINT_DTYPE, PointArray
from triga.core.protocol import MAX_METRICS
from triga.interop import tensorboard
from triga.interop.csv_reader import MAX_SECONDS, MONITOR_COLUMNS, STEP_COLUMNS, CsvTable
from triga.interop.importers.counts import OmissionReason, PointCounts
from triga.interop.importers.series import mean_at_each_step, without_replaced

MAX_POINTS = 2_000_000  # in one event file
EPISODE_RETURN = "rollout/ep_rew"
_UPDATES, _ELAPSED = "train/n_updates", "time/time_elapsed"

_LoggedPoints = dict[str, list[tuple[int, int, int, float]]]  # by metric: step, updates, milliseconds and value


class LogKind(StrEnum):
    EVENTS = "events"
    PROGRESS = "progress"
    MONITOR = "monitor"


@dataclass(eq=False)
class LogFile:
    """What one file holds. The steps of a monitor's points count the steps of that file's episodes alone."""

    path: str
    kind: LogKind
    place: int = 0  # its index among the files of its import, whose paths need not differ
    points: dict[str, PointArray] = field(default_factory=dict)  # in order of steps, of which several may be equal
    counts: PointCounts = field(default_factory=PointCounts)
    began: float | None = None  # Unix time. None if its points' times count from the start of the run
    env: str = ""
    restart_step: int | None = None  # An event file may say that it replaces earlier files from this step on.
    without_own_step: set[str] = field(default_factory=set)  # the metrics whose steps were taken from other rows

    @cached_property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.path).parent

    @cached_property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @cached_property
    def series(self) -> dict[str, PointArray]:
        return {name: mean_at_each_step(points) for name, points in self.points.items()}

    @cached_property
    def ended(self) -> float:
        return max(int(points["milliseconds"].max()) for points in self.points.values()) / 1000


def read(path: str, data: bytes, place: int) -> LogFile:
    """Raises BadInput if the file is damaged or of an unknown kind. An empty file has no points."""
    if tensorboard.is_event_file(data) or not data:
        file = _read_events(path, data)
    else:
        table = CsvTable(path, data)
        step_column = next((column for column in STEP_COLUMNS if column in table.header), None)
        if set(table.header).issuperset(MONITOR_COLUMNS):
            file = _read_monitor(table)
        elif step_column:
            file = _read_progress(table, step_column)
        else:
            rule = "It must be a TensorBoard event file, or Stable-Baselines3's monitor.csv or progress.csv."
            raise BadInput.at(path, f"{rule} It has neither the columns r, l and t, nor {STEP_COLUMNS[0]}.")
    check_metric_count(path, len(file.points))
    for name in file.points:
        if not 0 < len(name) <= 200 or "\0" in name:
            raise BadInput.at(path, f"A metric's name must be 1 to 200 characters. One is {shorten(name)}.")
    file.place = place
    return file


def check_metric_count(paths: str, count: int) -> None:
    if count > MAX_METRICS:
        raise BadInput.at(paths, f"It has {count:,} metrics, and a run may have {MAX_METRICS}.")


def _read_events(path: str, data: bytes) -> LogFile:
    file = LogFile(path, LogKind.EVENTS)
    logged: _LoggedPoints = defaultdict(list)
    try:
        for entry in tensorboard.read(data):
            if isinstance(entry, tensorboard.SessionRestart):
                _purge_from(file, logged, entry.step)
                continue
            file.counts.read += 1
            if file.counts.read > MAX_POINTS:
                raise BadInput.at(path, f"It has more than {MAX_POINTS:,} points.")
            if isinstance(entry, tensorboard.TruncatedRecord):
                file.counts.leave_out(OmissionReason.CUT_SHORT)
            elif entry.number is None:
                file.counts.leave_out(OmissionReason.NOT_A_NUMBER)
            elif entry.step < 0:
                file.counts.leave_out(OmissionReason.NO_STEP)
            else:
                milliseconds = round(1000 * entry.seconds) if 0 <= entry.seconds < MAX_SECONDS else 0
                logged[entry.tag].append((entry.step, 0, milliseconds, entry.number))
    except tensorboard.DamagedEventFile as damage:
        raise BadInput.at(path, str(damage)) from None
    _store_points(file, logged)
    if file.points:
        file.began = min(int(points["milliseconds"].min()) for points in file.points.values()) / 1000
    return file


def _purge_from(file: LogFile, logged: _LoggedPoints, step: int) -> None:
    file.restart_step = step if file.restart_step is None else min(step, file.restart_step)
    for points in logged.values():
        while points and points[-1][0] >= step:
            points.pop()
            file.counts.leave_out(OmissionReason.REPLACED)


def _read_progress(table: CsvTable, step_column: str) -> LogFile:
    """A callback's `logger.dump()` writes a row without a step. Its values get the step of the next row that has one.

    That is the row in which the logger would otherwise have written them. Where the run ends or goes back first,
    they get the step of the row before.
    """
    file = LogFile(table.name, LogKind.PROGRESS)
    logged: _LoggedPoints = defaultdict(list)
    waiting: list[tuple[int, dict[str, float]]] = []  # rows without a step, each with the count of updates
    step: int | None = None
    updates, elapsed, earlier_seconds = 0, 0.0, 0.0

    def log_waiting(at_step: int) -> None:
        for row_updates, values in waiting:
            for name, value in values.items():
                logged[name].append((at_step, row_updates, round(1000 * (earlier_seconds + elapsed)), value))
        waiting.clear()

    for row in table.rows(file.counts, axes=[step_column], whole=[step_column, _UPDATES], seconds=_ELAPSED):
        if step is not None and row.get(step_column, step) < step:
            log_waiting(step)
        if row.get(_ELAPSED, elapsed) < elapsed:  # Each call of learn() starts the clock again.
            earlier_seconds += elapsed
        updates, elapsed = int(row.get(_UPDATES, updates)), row.get(_ELAPSED, elapsed)
        waiting.append((updates, row))
        if step_column in row:
            step = int(row.pop(step_column))
            log_waiting(step)
        else:
            file.without_own_step.update(row)
    if step is None:
        file.counts.leave_out(OmissionReason.NO_STEP, sum(len(values) for _, values in waiting))
    else:
        log_waiting(step)
    _store_points(file, logged)
    return file


def _read_monitor(table: CsvTable) -> LogFile:
    """Episodes keep the file's order. Where a later session was appended, its clock goes on from the earlier one."""
    file = LogFile(table.name, LogKind.MONITOR)
    if began := re.search(r"t_start: *([0-9]{1,11}(?:\.[0-9]+)?)", table.comment):
        file.began = float(began[1])
    env = re.search(r"env_id: *([\w/.:-]{1,120})", table.comment)
    if env and env[1] not in ("None", "null"):
        file.env = env[1]
    logged: _LoggedPoints = defaultdict(list)
    step, elapsed, session_began = 0, 0.0, file.began or 0.0
    for row in table.rows(file.counts, axes=["t", "l"], whole=["l"], seconds="t", only=MONITOR_COLUMNS):
        if not row.keys() >= set(MONITOR_COLUMNS) or row["l"] < 1:
            raise BadInput.at(table.name, "Every episode needs its r, l and t, with l at least 1.")
        if row["t"] < elapsed:
            session_began += elapsed
        step, elapsed = step + int(row.pop("l")), row.pop("t")
        milliseconds = round(1000 * min(session_began + elapsed, MAX_SECONDS))
        for column, value in row.items():
            logged[EPISODE_RETURN if column == "r" else f"monitor/{column}"].append((step, 0, milliseconds, value))
    _store_points(file, logged)
    return file


def _store_points(file: LogFile, logged: _LoggedPoints) -> None:
    for name, points in logged.items():
        if points:
            file.points[name] = without_replaced(np.array(points, POINT_DTYPE))
            file.counts.leave_out(OmissionReason.REPLACED, len(points) - len(file.points[name]))
