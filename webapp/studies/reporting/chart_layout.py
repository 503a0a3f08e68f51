"""Lays out a study's charts: parallel coordinates, the pipeline's graph and the Gantt chart. Templates draw the SVG."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils import timezone

from triga.core.units import format_duration
from triga.webapp.experiments.models import Attempt
from triga.webapp.pool.models import Device
from triga.webapp.studies import spec_paths
from triga.webapp.studies.models import Study, StudyState
from triga.webapp.studies.reporting.schemas import StepReport, TrialReport
from triga.webapp.studies.schedule.planner import PlannedSlot
from triga.webapp.studies.sweeps.search_space import SearchAxis, SearchRange, SearchSpace

# Sizes are in pixels.
_AXIS_TOP, _AXIS_HEIGHT, _SIDE_MARGIN, _MIN_AXIS_GAP, _AXES_WIDTH = 34, 210, 70, 150, 720
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN_WIDTH, _ROW_HEIGHT = 176, 50, 226, 66
_MAX_LINES, _MAX_TICKS = 300, 12
_MAX_BARS, _MAX_TRACKS = 1000, 6  # in one row of the Gantt chart


class _TimeSpan(NamedTuple):
    start: float  # Unix time
    end: float
    label: str
    state: str = ""


class GanttBar(NamedTuple):
    left: float  # in hundredths of the chart's width
    width: float
    title: str
    state: str
    top: int  # in pixels


def parallel_coordinates(space: SearchSpace, ranked: Sequence[TrialReport]) -> dict[str, Any] | None:
    """The last axis is the score. The best trials are drawn last, and strongest."""
    scored = _evenly_spaced([trial for trial in ranked if trial.score is not None], _MAX_LINES)
    if not scored:
        return None
    scores = [trial.score or 0 for trial in scored]
    low, high = min(scores), max(scores)
    score_axis = SearchRange.model_construct(low=low, high=high, log=False) if high > low else [round(low, 4)]
    axes = {**space, "score": score_axis}
    gap = max(_MIN_AXIS_GAP, _AXES_WIDTH // len(space))
    x = {path: _SIDE_MARGIN + gap * index for index, path in enumerate(axes)}
    lines = []
    for trial, score in zip(scored, scores, strict=True):
        values = trial.params | {"score": score if high > low else 0}
        points = " ".join(f"{x[path]},{_axis_y(axis, values[path])}" for path, axis in axes.items())
        lines.append({"trial": trial, "points": points, "rank": _rank_class(trial, scored)})
    drawn_axes = [{"x": x[path], "name": spec_paths.short_name(path), "ticks": _ticks(axes[path])} for path in axes]
    width, bottom = x["score"] + _SIDE_MARGIN, _AXIS_TOP + _AXIS_HEIGHT
    return {"axes": drawn_axes, "lines": lines[::-1], "width": width, "top": _AXIS_TOP, "bottom": bottom}


def pipeline_graph(steps: Sequence[StepReport]) -> dict[str, Any]:
    """The graph runs left to right. A step takes the first free row from its topmost dependency's down."""
    cells: dict[str, tuple[int, int]] = {}  # column and row, by step
    for step in steps:
        earlier = [cells[name] for name in step.needs]
        column = 1 + max((column for column, _ in earlier), default=-1)
        row = min((row for _, row in earlier), default=0)
        while (column, row) in cells.values():
            row += 1
        cells[step.name] = column, row
    x = {name: 2 + column * _COLUMN_WIDTH for name, (column, _) in cells.items()}
    y = {name: 2 + row * _ROW_HEIGHT for name, (_, row) in cells.items()}
    edges = []
    for step in steps:
        for name in step.needs:
            from_x, from_y = x[name] + _NODE_WIDTH, y[name] + _NODE_HEIGHT // 2
            to_x, to_y = x[step.name], y[step.name] + _NODE_HEIGHT // 2
            edges.append(f"M{from_x},{from_y}H{to_x - 50}C{to_x - 25},{from_y} {to_x - 25},{to_y} {to_x},{to_y}")
    nodes = [(step, x[step.name], y[step.name]) for step in steps]
    width, height = max(x.values()) + _NODE_WIDTH + 2, max(y.values()) + _NODE_HEIGHT + 2
    return {"nodes": nodes, "edges": edges, "width": width, "height": height, "node": (_NODE_WIDTH, _NODE_HEIGHT)}


def gantt_chart(study: Study, only_step: int | None = None) -> dict[str, Any] | None:
    """Each step that runs anything has a row: its first plan, its runs so far, and the rest of the latest plan."""
    steps = [step for step in study.steps.all() if step.stages and only_step in (None, step.pk)]
    run_spans = _run_spans(study)
    first_plan = study.first_plan["spans"] if study.first_plan else {}
    planned = {int(pk): _TimeSpan(start, end, "First planned") for pk, (start, end) in first_plan.items()}
    shown = [span for step in steps for span in run_spans[step.pk]]
    shown += [planned[step.pk] for step in steps if step.pk in planned]
    times = [time for span in shown for time in (span.start, span.end)]
    if not times:
        return None
    origin, length = min(times), max(max(times) - min(times), 1)

    def to_bar(span: _TimeSpan, top: int = 0) -> GanttBar:
        seconds = span.end - span.start
        left, width = 100 * (span.start - origin) / length, max(0.15, 100 * seconds / length)
        return GanttBar(left, width, f"{span.label}: {format_duration(seconds)}", span.state, top)

    rows = []
    for step in steps:
        bars = []
        track_ends: list[float] = []  # Runs that overlap in time go on separate tracks.
        for span in _evenly_spaced(run_spans[step.pk], _MAX_BARS):
            track = next((track for track, end in enumerate(track_ends) if end <= span.start + 0.01), len(track_ends))
            if track == len(track_ends):
                track_ends.append(0)
            track_ends[track] = span.end
            bars.append(to_bar(span, top=10 + 9 * (track % _MAX_TRACKS)))
        planned_bar = to_bar(planned[step.pk]) if step.pk in planned else None
        height = 11 + 9 * min(_MAX_TRACKS, len(track_ends) or 1)
        devices = sorted({span.label for span in run_spans[step.pk]})
        rows.append({"step": step, "planned": planned_bar, "bars": bars, "height": height, "devices": devices})
    return {"rows": rows, "ticks": ["0", *(format_duration(length * quarter / 4) for quarter in range(1, 5))]}


def _evenly_spaced(items: list[Any], limit: int) -> list[Any]:
    return items[:: math.ceil(len(items) / limit)] if items else []


def _axis_y(axis: SearchAxis, number: float) -> int:
    if isinstance(axis, SearchRange):
        share = axis.normalise(number)
    else:
        share = number / (len(axis) - 1) if len(axis) > 1 else 0.5
    return round(_AXIS_TOP + _AXIS_HEIGHT * (1 - share))


def _ticks(axis: SearchAxis) -> list[tuple[int, str]]:
    if isinstance(axis, list):
        ticks = [(_axis_y(axis, index), spec_paths.format_value(value)[:14]) for index, value in enumerate(axis)]
        return _evenly_spaced(ticks, _MAX_TICKS)
    middle = (axis.low * axis.high) ** 0.5 if axis.log else (axis.low + axis.high) / 2
    if axis.whole:
        middle = round(middle)
    return [(_axis_y(axis, value), f"{value:.4g}") for value in (axis.low, middle, axis.high)]


def _rank_class(trial: TrialReport, ranked: list[TrialReport]) -> str:
    """Returns the CSS class of the trial's line. Trials that tie are drawn alike."""
    best, quartile = ranked[0], ranked[(len(ranked) - 1) // 4]
    if (len(trial.scores), trial.score) == (len(best.scores), best.score):
        return "best"
    is_good = (len(trial.scores), trial.score or 0) >= (len(quartile.scores), quartile.score or 0)
    return "good" if is_good and trial.status not in (StudyState.FAILED, StudyState.REPLACED) else ""


def _run_spans(study: Study) -> dict[int, list[_TimeSpan]]:
    """Returns each step's attempts so far, followed by its slots in the latest plan. The labels are devices."""
    now = timezone.now().timestamp()
    spans = defaultdict(list)
    attempts = Attempt.objects.filter(run__experiment__trial__step__study=study, coordinator=None)
    columns = ("run__experiment__trial__step", "device_name", "created", "ended", "outcome", "core_seconds")
    for step, device, created, ended, outcome, core_seconds in attempts.values_list(*columns):
        end = ended.timestamp() if ended else now
        start = end - core_seconds if core_seconds else created.timestamp()
        spans[step].append(_TimeSpan(start, end, device, outcome or "running"))
    for step_spans in spans.values():
        step_spans.sort()
    if study.plan and study.state == StudyState.RUNNING:
        slots = [PlannedSlot(*row) for row in study.plan["slots"]]
        devices = Device.objects.filter(pk__in={slot.device for slot in slots}).select_related("host")
        names = {device.pk: device.name for device in devices}
        for slot in slots:
            start, label = max(slot.start, now), names.get(slot.device, "")
            spans[slot.step].append(_TimeSpan(start, start + slot.end - slot.start, label, "ahead"))
    return spans
