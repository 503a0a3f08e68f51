"""Where things go in a study's charts. The templates draw them as SVG."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils import timezone

from triga.core.units import format_duration
from triga.webapp.experiments.models import Attempt
from triga.webapp.pool.models import Device
from triga.webapp.studies import spec_paths
from triga.webapp.studies.models import Study
from triga.webapp.studies.reporting.reports import StepReport, TrialReport
from triga.webapp.studies.spec_paths import Range, Space

_TOP, _HEIGHT, _SIDE, _BETWEEN, _SPAN = 34, 210, 70, 150, 720  # of the parallel coordinates
_MOST_LINES, _MOST_TICKS = 300, 12
_NODE, _CELL = (176, 50), (226, 66)  # of the graph
_MOST_LANES = 6  # in one row of the Gantt chart


class Bar(NamedTuple):
    """In hundredths of the chart's width."""

    left: float
    width: float
    title: str
    state: str = ""
    top: int = 0


def parallel(space: Space, ranked: Sequence[TrialReport]) -> dict[str, Any] | None:
    """The last axis is the score. The best trials are drawn last, and strongest."""
    if not (scored := [trial for trial in ranked if trial.score is not None]):
        return None
    scored = scored[:: -(-len(scored) // _MOST_LINES)]
    scores = [trial.score or 0 for trial in scored]
    low, high = min(scores), max(scores)
    results = Range.model_construct(low=low, high=high, log=False) if high > low else [round(low, 4)]
    axes, xs = (
        {**space, "score": results},
        [_SIDE + max(_BETWEEN, _SPAN // len(space)) * at for at in range(len(space) + 1)],
    )

    def y(axis: spec_paths.Axis, number: float) -> int:
        share = axis.share(number) if isinstance(axis, Range) else number / (len(axis) - 1) if len(axis) > 1 else 0.5
        return round(_TOP + _HEIGHT * (1 - share))

    def ticks(axis: spec_paths.Axis) -> list[tuple[int, str]]:
        if isinstance(axis, list):
            return [(y(axis, at), spec_paths.text_of(it)[:14]) for at, it in enumerate(axis)][
                :: -(-len(axis) // _MOST_TICKS)
            ]
        middle = (axis.low * axis.high) ** 0.5 if axis.log else (axis.low + axis.high) / 2
        return [(y(axis, it), f"{it:.4g}") for it in (axis.low, round(middle) if axis.whole else middle, axis.high)]

    def rank(trial: TrialReport) -> str:
        """Trials that tie are drawn alike."""
        best, last_good = scored[0], scored[(len(scored) - 1) // 4]
        if (trial.steps, trial.score) == (best.steps, best.score):
            return "best"
        is_good = (trial.steps, trial.score or 0) >= (last_good.steps, last_good.score or 0)
        return "good" if is_good and trial.status not in ("failed", "replaced") else ""

    lines = [
        {
            "trial": trial,
            "points": " ".join(f"{x},{y(axis, drawn[path])}" for x, (path, axis) in zip(xs, axes.items(), strict=True)),
            "rank": rank(trial),
        }
        for trial in scored
        for drawn in [trial.draw | {"score": (trial.score or 0) if high > low else 0}]
    ]
    columns = [
        {"x": x, "name": spec_paths.short_name(path), "ticks": ticks(axis)}
        for x, (path, axis) in zip(xs, axes.items(), strict=True)
    ]
    return {"axes": columns, "lines": lines[::-1], "width": xs[-1] + _SIDE, "top": _TOP, "bottom": _TOP + _HEIGHT}


def graph(steps: Sequence[StepReport]) -> dict[str, Any]:
    """Left to right. A step takes the free row that is nearest to those of the steps that it needs."""
    cells: dict[str, tuple[int, int]] = {}
    for step in steps:
        before = [cells[name] for name in step.needs]
        column, wish = 1 + max((it[0] for it in before), default=-1), min((it[1] for it in before), default=0)
        cells[step.name] = next(
            cell for row in range(wish, wish + len(steps)) if (cell := (column, row)) not in cells.values()
        )
    corners = {name: (2 + column * _CELL[0], 2 + row * _CELL[1]) for name, (column, row) in cells.items()}
    edges = []
    for step in steps:
        for name in step.needs:
            (left, top), (right, bottom) = corners[name], corners[step.name]
            left, top, bottom, bend = left + _NODE[0], top + _NODE[1] // 2, bottom + _NODE[1] // 2, right - 25
            edges.append(f"M{left},{top}H{right - 50}C{bend},{top} {bend},{bottom} {right},{bottom}")
    width, height = (max(it[axis] for it in corners.values()) + _NODE[axis] + 2 for axis in (0, 1))
    return {
        "nodes": [(step, *corners[step.name]) for step in steps],
        "edges": edges,
        "width": width,
        "height": height,
        "node": _NODE,
    }


def gantt(study: Study, only: int | None = None) -> dict[str, Any] | None:
    """For each step that runs anything: its first plan, its runs so far, and what the latest plan has left for it."""
    now, first, plan = timezone.now().timestamp(), study.first_plan or {"spans": {}}, study.plan or {"slots": []}
    attempts = Attempt.objects.filter(run__experiment__trial__step__study=study, lead=None).order_by("created")
    actual, ahead = defaultdict(list), defaultdict(list)
    for pk, device, began, ended, outcome, on_core in attempts.values_list(
        "run__experiment__trial__step", "device_name", "created", "ended", "outcome", "core_seconds"
    ):
        end = ended.timestamp() if ended else now
        actual[pk].append((end - on_core if on_core else began.timestamp(), end, device, outcome or "running"))
    names = {
        it.pk: it.name
        for it in Device.objects.filter(pk__in={slot[2] for slot in plan["slots"]}).select_related("host")
    }
    for pk, _, device, start, end in plan["slots"] if study.state == "running" else ():
        ahead[pk].append((max(start, now), max(start, now) + end - start, names.get(device, ""), "ahead"))
    for stays in actual.values():
        stays.sort()
    steps = [step for step in study.steps.all() if step.stages and only in (None, step.pk)]
    spans = {step.pk: span for step in steps if (span := first["spans"].get(str(step.pk)))}
    if not (
        marks := [
            at for step in steps for it in (*actual[step.pk], *ahead[step.pk], spans.get(step.pk, ())) for at in it[:2]
        ]
    ):
        return None
    origin, length = min(marks), max(max(marks) - min(marks), 1)

    def bar(start: float, end: float, title: str, state: str = "", top: int = 0) -> Bar:
        return Bar(
            100 * (start - origin) / length,
            max(0.15, 100 * (end - start) / length),
            f"{title}: {format_duration(end - start)}",
            state,
            top,
        )

    rows = []
    for step in steps:
        bars, lane_ends, stays = [], list[float](), [*actual[step.pk], *ahead[step.pk]]
        for start, end, device, state in stays[:: -(-len(stays) // 1000) or 1]:
            lane = next((at for at, free in enumerate(lane_ends) if free <= start + 0.01), len(lane_ends))
            lane_ends[lane : lane + 1] = [end]
            bars.append(bar(start, end, device, state, 10 + 9 * (lane % _MOST_LANES)))
        planned = bar(spans[step.pk][0], spans[step.pk][1], "First planned") if step.pk in spans else None
        devices = sorted({it[2] for it in stays})
        rows.append(
            {
                "step": step,
                "planned": planned,
                "bars": bars,
                "height": 11 + 9 * min(_MOST_LANES, len(lane_ends) or 1),
                "devices": devices,
            }
        )
    return {"rows": rows, "ticks": [format_duration(length * part / 4) if part else "0" for part in range(5)]}
