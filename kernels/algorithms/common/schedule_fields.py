"""The notation of schedules in a spec: a text such as cos_1e-3, or a mapping with the key `schedule`."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, TypeAlias

from pydantic import BeforeValidator, WithJsonSchema

from triga.core.errors import shorten
from triga.core.fields import FLOAT32_MAX, Number, validate_as
from triga.kernels.schedules import MAX_POINTS, Interpolation, Point, Schedule

ScheduleSetting: TypeAlias = float | str | dict[str, Any]

_PREFIXES = {"linear": "lin", "cosine": "cos", "exponential": "exp"}  # of the kinds that have a start and an end
_KINDS_BY_PREFIX = {prefix: kind for kind, prefix in _PREFIXES.items()}
_INTERPOLATIONS = {
    "linear": Interpolation.LINEAR,
    "cosine": Interpolation.COSINE,
    "exponential": Interpolation.EXPONENTIAL,
    "piecewise": Interpolation.LINEAR,
    "step": Interpolation.STEP,
}
_POSITION_KEYS = ("warmup", "until")
_CURVE_KEYS = ("start", "end", *_POSITION_KEYS)
_EXPONENTIAL_FALL = 100  # The default end of an exponential schedule is its start divided by this.
_EXPONENTIAL_RANGE = (1e-20, 1e10)  # so that the ratio of two values fits in float32
_MAX_STEPS = 10**12
_MAX_TEXT = 100
_GROUPED_DIGITS = re.compile(r"\d{1,3}(_\d{3})+|\d*\.(\d{3}_)+(?!0$)\d{1,3}")  # such as 1_000 and 0.000_25
_POINTS_EXAMPLE = "[[0, 1e-3], [0.5, 1e-4]]"


class ValueRange(NamedTuple):
    """The values that a setting may have, and the message for one that is outside them."""

    low: float
    high: float
    message: str
    needs_nonzero: bool = False  # It may pass through zero, but may not stay there.


_POSITIVE = ValueRange(0, FLOAT32_MAX, "Must be greater than 0, and fit in float32", needs_nonzero=True)
_SIGNED = ValueRange(-1e6, 1e6, "Must be from -1e6 to 1e6")
_FORMS = "Must be a number such as 1e-3, or a schedule such as lin_1e-3, cos_1e-3, exp_1e-3_1e-5 or " + _POINTS_EXAMPLE


def validate_setting(given: Any, allowed: ValueRange, forms: str = _FORMS) -> ScheduleSetting:
    """Returns the number or the schedule as a resolved spec has it. `forms` is the message for neither."""
    if not is_schedule(given):
        number = _read_number(given, forms)
        _require_in_range([number], allowed)
        return number
    mapping = _read(given, forms)
    _require_in_range([point.value for point in _points(mapping, _MAX_STEPS)], allowed)
    return _to_text(mapping) if isinstance(given, str) else mapping


_SCHEMA = WithJsonSchema({"type": ["number", "string", "array", "object"]})
PositiveSchedule = Annotated[
    ScheduleSetting, BeforeValidator(lambda given: validate_setting(given, _POSITIVE)), _SCHEMA
]
SignedSchedule = Annotated[ScheduleSetting, BeforeValidator(lambda given: validate_setting(given, _SIGNED)), _SCHEMA]


def is_schedule(value: Any) -> bool:
    """Tells whether the value has the form of a schedule. It may still be an invalid one."""
    return _kind_of_text(value) is not None if isinstance(value, str) else isinstance(value, dict | list | tuple)


def to_schedule(setting: ScheduleSetting, steps: int) -> Schedule:
    """Converts a validated setting, for a run of this many steps."""
    if isinstance(setting, int | float):
        return Schedule.constant(setting)
    return Schedule(_points(_read(setting), steps))


def with_size(setting: Any, size: float) -> Any:
    """Returns a schedule of the same kind that starts at `size`, or whose points are scaled to peak at it.

    If `setting` is no schedule, this returns `size`.
    """
    if is_schedule(setting):
        with suppress(ValueError):  # Other settings are mappings or lists too.
            mapping = _read(setting)
            if "points" not in mapping:
                mapping["start"] = size
                return _to_text(mapping) if isinstance(setting, str) else mapping
            if peak := max((value for _, value in mapping["points"]), key=abs):
                scaled = [[at, float(f"{value / peak * size:.12g}")] for at, value in mapping["points"]]
                return mapping | {"points": scaled}
    return size


def _kind_named(name: Any) -> str | None:
    name = name.strip().lower() if isinstance(name, str) else ""
    return name if name in _INTERPOLATIONS else _KINDS_BY_PREFIX.get(name)


def _kind_of_text(text: str) -> str | None:
    kind = _kind_named(text.partition("_")[0])
    return kind if kind in _PREFIXES else None


def _read(given: Any, forms: str = _FORMS) -> dict[str, Any]:
    """Returns any form of a schedule as a checked mapping. Raises ValueError."""
    if isinstance(given, str):
        return _read_text(given, forms)
    if not isinstance(given, dict):
        given = {"points": given}
    given = {key: value for key, value in given.items() if value is not None}
    kind = _kind_named(given.get("schedule", "piecewise" if "points" in given else None))
    if kind is None:
        raise ValueError("Must have the key schedule, which is linear, cosine, exponential, piecewise or step")
    keys = _CURVE_KEYS if kind in _PREFIXES else ("points",)
    for key in given:
        if key not in ("schedule", *keys):
            raise ValueError(f"The {kind} schedule has no key {shorten(key)}. Its keys are {', '.join(keys)}")
    if keys[0] not in given:
        raise ValueError(f"The {kind} schedule needs the key {keys[0]}")
    if kind in _PREFIXES:
        return _read_curve(given | {"schedule": kind})
    return {"schedule": kind, "points": _read_points(given["points"])}


def _read_text(given: str, forms: str) -> dict[str, Any]:
    kind, text = _kind_of_text(given), given.strip().lower().partition("_")[2]
    if len(given) > _MAX_TEXT:
        raise ValueError(forms)
    if not _GROUPED_DIGITS.fullmatch(text):
        numbers = text.split("_to_" if "_to_" in text else "_")
    elif kind == "linear":  # Specs of 0.1.0 could group the digits of their one number.
        numbers = [text]
    else:
        raise ValueError(f"{text} could be one number or two. Leave the underscore out, or put _to_ between two")
    if len(numbers) > 2:
        raise ValueError(forms)
    values = [_read_number(number, forms) for number in numbers]
    return _read_curve({"schedule": kind, **dict(zip(("start", "end"), values, strict=False))})


def _read_curve(given: Mapping[str, Any]) -> dict[str, Any]:
    curve: dict[str, Any] = {
        key: _read_number(given[key], f"{key} must be a number") for key in _CURVE_KEYS if key in given
    }
    names = [key for key in _POSITION_KEYS if key in curve]
    curve |= zip(names, _read_positions([curve[key] for key in names], " and ".join(names)), strict=True)
    if "until" in curve and curve["until"] <= curve.get("warmup", 0):
        raise ValueError(f"until must be above {'warmup' if 'warmup' in curve else 0}")
    low, high = _EXPONENTIAL_RANGE
    ends = [curve[key] for key in ("start", "end") if key in curve]
    if given["schedule"] == "exponential" and not all(low <= value <= high for value in ends):
        raise ValueError(f"An exponential schedule cannot reach 0. Its start and end must be from {low:g} to {high:g}")
    return {"schedule": given["schedule"], **curve}


def _read_points(given: Any) -> list[list[float]]:
    forms = f"Must be 2 to {MAX_POINTS} points, each a position in the run and a value, such as {_POINTS_EXAMPLE}"
    if not isinstance(given, dict | list | tuple) or not 2 <= len(given) <= MAX_POINTS:
        raise ValueError(forms)
    pairs = list(given.items() if isinstance(given, dict) else given)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError(forms)
    points = [[_read_number(number, forms) for number in pair] for pair in pairs]
    if isinstance(given, dict):  # A database may store the keys in another order.
        points.sort()
    positions = _read_positions([position for position, _ in points], "The points' positions")
    if positions[0] != 0:
        raise ValueError("The first point must be at 0, the start of the run")
    if any(earlier >= later for earlier, later in pairwise(positions)):
        raise ValueError("The points' positions must rise")
    return [[position, value] for position, (_, value) in zip(positions, points, strict=True)]


def _read_positions(positions: list[float], subject: str) -> list[float]:
    if not all(0 <= position <= _MAX_STEPS for position in positions):
        raise ValueError(f"{subject} must be from 0 to 1 for a fraction of the run, or up to {_MAX_STEPS:g} for steps")
    if _counts_steps(positions) and not all(position.is_integer() for position in positions):
        raise ValueError(f"{subject} must be either fractions of the run, from 0 to 1, or whole numbers of steps")
    return [int(position) if position.is_integer() else position for position in positions]


def _counts_steps(positions: list[float]) -> bool:
    return any(position > 1 for position in positions)


def _read_number(given: Any, message: str) -> float:
    number: float = validate_as(Number, given, message)
    if not math.isfinite(number):
        raise ValueError(message)
    return number


def _require_in_range(values: list[float], allowed: ValueRange) -> None:
    is_inside = all(allowed.low <= value <= allowed.high for value in values)
    if not is_inside or (allowed.needs_nonzero and not any(values)):
        raise ValueError(allowed.message)


def _to_text(curve: Mapping[str, Any]) -> str:
    return "_".join([_PREFIXES[curve["schedule"]], *(repr(curve[key]) for key in ("start", "end") if key in curve)])


def _points(mapping: Mapping[str, Any], steps: int) -> tuple[Point, ...]:
    interpolation = _INTERPOLATIONS[mapping["schedule"]]
    if "points" in mapping:
        length = steps if _counts_steps([position for position, _ in mapping["points"]]) else 1
        return tuple(Point(position / length, value, interpolation) for position, value in mapping["points"])
    length = steps if _counts_steps([mapping.get(key, 0) for key in _POSITION_KEYS]) else 1
    warmup, until = mapping.get("warmup", 0) / length, mapping.get("until", length) / length
    start = mapping["start"]
    end = mapping.get("end", start / _EXPONENTIAL_FALL if interpolation is Interpolation.EXPONENTIAL else 0.0)
    points = [Point(0.0, 0.0)] if warmup else []
    points.append(Point(warmup, start, interpolation))
    if until > warmup:  # Otherwise the warm-up lasts for the whole run.
        points.append(Point(until, end))
    return tuple(points)
