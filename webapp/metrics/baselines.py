"""Curves from other tools: TensorBoard's event files, and Stable-Baselines3's monitor and progress CSVs."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from bs4 import UnicodeDammit

from triga.webapp.metrics import event_files
from triga.webapp.metrics.columns import POINT, Points
from triga.workers.problems import BadInput, shorten
from triga.workers.protocol import MAX_METRICS

MAX_POINTS = 2_000_000  # in one file
_WINDOW = 100  # episodes, as in Stable-Baselines3's own means
_STEPS = ("time/total_timesteps", "time/total timesteps")
_UNKNOWN = "It must be a TensorBoard event file, or Stable-Baselines3's monitor.csv or progress.csv."
_LATEST = 2e11  # seconds
_MOST_TITLES = 20  # lines above the header
_COPY = re.compile(r"\d+\.monitor\.csv")
_COPIES_APART_SECONDS = 60  # between the starts of one run's copies, at most
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # the mark may be a decimal one, or stand between thousands
_GROUPED = {
    mark: re.compile(rf"-?[1-9]\d{{0,2}}([{other} '\u2019\u00a0\u202f]\d{{3}})+([{mark}]\d+)?")
    for mark, other in (".,", ",.")
}


class Baseline(NamedTuple):
    source: str  # its files' names
    series: dict[str, Points]
    env: str = ""


def read(files: Sequence[tuple[str, bytes]]) -> list[Baseline]:
    """A run for each file, except that 0.monitor.csv, 1.monitor.csv and so on that began together are one run's."""
    copies = [_Table(*each) for each in files if _COPY.fullmatch(each[0])]
    runs = [_read_tables(group) for group in _by_run(copies)]
    for name, data in (each for each in files if not _COPY.fullmatch(each[0])):
        is_events = event_files.is_event_file(data)
        runs.append(Baseline(name, _events(name, data)) if is_events else _read_tables([_Table(name, data)]))
    return [_checked(run) for run in runs]


def _by_run(copies: list["_Table"]) -> Iterator[list["_Table"]]:
    groups: list[list[_Table]] = []
    for table in sorted(copies, key=lambda table: table.began):
        if not groups or table.began - groups[-1][-1].began > _COPIES_APART_SECONDS:
            groups.append([])
        groups[-1].append(table)
    for group in groups:
        if len(names := {table.name for table in group}) == 1:
            yield from ([table] for table in group)
        elif len(names) == len(group):
            yield group
        else:
            raise BadInput.at(
                min(names), "These are the copies of several runs that began together. Import each run apart."
            )


def _read_tables(tables: list["_Table"]) -> Baseline:
    if all({"r", "l", "t"} <= set(table.header) for table in tables):
        return _monitor(tables)
    name = tables[0].name
    if len(tables) == 1 and (steps := next((it for it in _STEPS if it in tables[0].header), None)):
        return Baseline(name, _progress(tables[0], steps))
    raise BadInput.at(name, f"{_UNKNOWN} It has neither the columns r, l and t, nor {_STEPS[0]}.")


def _checked(baseline: Baseline) -> Baseline:
    if not baseline.series:
        raise BadInput.at(baseline.source, "It holds no points.")
    if len(baseline.series) > MAX_METRICS:
        raise BadInput.at(
            baseline.source, f"It has {len(baseline.series):,} metrics, and a run may have {MAX_METRICS}."
        )
    for name in baseline.series:
        if not 0 < len(name) <= 200 or "\0" in name:
            raise BadInput.at(baseline.source, f"A metric's name must be 1 to 200 characters. One is {shorten(name)}.")
    return baseline


class _Table:
    """As Python writes it, or as a spreadsheet saves it again in any locale."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        lines = list(enumerate(io.StringIO(text, newline=None), 1))
        filled = [it for it in lines if it[1].strip(' ,;\t"\n')]
        above = next((at for at, (_, line) in enumerate(filled[:_MOST_TITLES]) if _is_header(line)), 0)
        self.comment = "".join(line for _, line in filled[:above]).replace('"', "")
        began = re.search(r"t_start: *([0-9]{1,11}(?:\.[0-9]+)?)", self.comment)
        self.began = float(began[1]) if began else 0.0
        self._lines = filled[above:]
        first = self._lines[0][1] if self._lines else ""
        self._delimiter = max(",;\t", key=first.count)
        self.header = [cell.strip() for cell in self._cells(1, first)]
        if len(self._lines) * len(self.header) > 2 * MAX_POINTS:
            raise BadInput.at(name, f"It has more than {2 * MAX_POINTS:,} cells.")
        self._mark = self._decimal_mark()

    def rows(self, counts: Sequence[str], seconds: str, only: Sequence[str] = ()) -> Iterator[dict[str, float]]:
        """The numbers of each. A column of text gives no points, and one that mixes the two is refused."""
        numeric, strays = {*counts, seconds, *only}, dict[str, str]()
        clock, last = seconds if only else counts[0], 0.0  # the column that rises
        for number, line in self._lines[1:]:
            cells, row = self._cells(number, line), {}
            if len(cells) < len(self.header) and not line.endswith("\n"):  # the run was killed as it wrote this
                return
            if any(cell.strip() for cell in cells[len(self.header) :]):
                raise BadInput.at(self.name, f"Line {number} has more cells than the header.")
            for column, cell in zip(self.header, cells, strict=False):
                if not self._mark and _EITHER_WAY.fullmatch(cell.strip()):
                    doubt = f"Line {number}: {cell.strip()} may be thousands or a fraction."
                    raise BadInput.at(self.name, f"{doubt} Save the file without separators between thousands.")
                try:
                    row[column] = _number(cell.strip(), self._mark or ".")
                except ValueError:
                    if cell.strip() and (column in only or not only):
                        strays.setdefault(column, f"Line {number}: {column} must be a number. It is {shorten(cell)}.")
            if row.get(clock, last) < last and not line.endswith("\n"):  # or in the middle of that number
                return
            last = row.get(clock, last)
            numeric.update(row)
            if mixed := [problem for column, problem in strays.items() if column in numeric]:
                raise BadInput.at(self.name, mixed[0])
            for column in row.keys() & {*counts, seconds}:
                if not 0 <= row[column] < (_LATEST if column == seconds else 1e12):
                    raise BadInput.at(self.name, f"Line {number}: {column} is out of range, at {row[column]:g}.")
                if column in counts and not row[column].is_integer():
                    raise BadInput.at(self.name, f"Line {number}: {column} must be whole. It is {row[column]:g}.")
            yield row

    def _decimal_mark(self) -> str:
        """That of the first number which can be read only one way. Empty if there is none, and commas do not tell."""
        for cell in (cell.strip() for number, line in self._lines[1:] for cell in self._cells(number, line)):
            if not _EITHER_WAY.fullmatch(cell):
                for mark in ".,":
                    if re.fullmatch(rf"-?\d+[{mark}]\d+([eE][-+]?\d+)?", cell) or (
                        re.search("[.,]", cell) and _GROUPED[mark].fullmatch(cell)
                    ):
                        return mark
        return "." if self._delimiter == "," else ""

    def _cells(self, number: int, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self._delimiter), [])
        except csv.Error as error:
            raise BadInput.at(self.name, f"Line {number} cannot be read: {error}.") from None


def _is_header(line: str) -> bool:
    cells = {cell.strip(' "\n') for cell in re.split("[,;\t]", line)}
    return cells >= {"r", "l", "t"} or not cells.isdisjoint(_STEPS)


def _number(text: str, mark: str) -> float:
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    return float({"true": "1", "false": "0"}.get(text.lower(), text.replace(mark, ".")))


def _monitor(tables: list[_Table]) -> Baseline:
    episodes, env = [], ""
    for table in tables:
        env = env or "".join(re.findall(r"env_id: *([\w/.:-]{1,120})", table.comment)[:1]).removeprefix("null")
        for row in table.rows(["l"], "t", only=("r", "l", "t")):  # an info key may hold anything
            if not row.keys() >= {"r", "l", "t"} or row["l"] < 1:
                raise BadInput.at(table.name, "Every episode needs its r, l and t, with l at least 1.")
            episodes.append((row["t"] + table.began, row["l"], row["r"]))
    source = ", ".join(table.name for table in tables)
    if not episodes:
        return Baseline(source, {})
    times, lengths, returns = np.array(sorted(episodes, key=lambda episode: episode[0])).T

    def series(values: np.typing.NDArray[np.float64]) -> Points:
        points = np.zeros(len(values), POINT)
        points["step"], points["milliseconds"], points["value"] = (
            lengths.astype(np.int64).cumsum(),
            1000 * times,
            values,
        )
        return points

    def recent(values: np.typing.NDArray[np.float64]) -> Points:
        return series(
            np.convolve(values, np.ones(_WINDOW))[: len(values)] / np.arange(1, len(values) + 1).clip(max=_WINDOW)
        )

    curves = {"rollout/ep_rew_mean": recent(returns), "rollout/ep_len_mean": recent(lengths)}
    return Baseline(source, curves | {"rollout/ep_rew": series(returns)}, "" if env == "None" else env)


def _progress(table: _Table, steps: str) -> dict[str, Points]:
    curves, seconds, updates = _Curves(), 0.0, 0.0
    for row in table.rows([steps, "train/n_updates"], "time/time_elapsed"):
        if steps in row:
            step = int(row.pop(steps))
            seconds, updates = row.get("time/time_elapsed", seconds), row.get("train/n_updates", updates)
            for name, value in row.items():
                if name:
                    curves.add(name, step, int(updates), seconds, value)
    return curves.series()


def _events(name: str, data: bytes) -> dict[str, Points]:
    curves = _Curves()
    try:
        for count, (tag, step, seconds, value) in enumerate(event_files.read(data)):
            if count >= MAX_POINTS:
                raise BadInput.at(name, f"It has more than {MAX_POINTS:,} points.")
            if tag is None:
                curves.begin_again(step)
            elif step >= 0:
                curves.add(tag, step, 0, seconds if math.isfinite(seconds) and 0 <= seconds < _LATEST else 0, value)
    except event_files.Damaged as damage:
        raise BadInput.at(name, str(damage)) from None
    return curves.series()


class _Curves:
    """Steps only rise: where a run was resumed from earlier, its later points replace the old ones."""

    def __init__(self) -> None:
        self._points: dict[str, list[tuple[int, int, int, float]]] = defaultdict(list)

    def add(self, name: str, step: int, updates: int, seconds: float, value: float) -> None:
        self._drop(points := self._points[name], step)
        points.append((step, updates, round(1000 * seconds), value))

    def begin_again(self, step: int) -> None:
        for points in self._points.values():
            self._drop(points, step)

    def series(self) -> dict[str, Points]:
        return {name: np.array(points, POINT) for name, points in self._points.items() if points}

    def _drop(self, points: list[tuple[int, int, int, float]], step: int) -> None:
        while points and points[-1][0] >= step:
            points.pop()
