"""Stores a model's schedules as tables, and restores its schedules without running their pickles."""

import functools
import heapq
import math
import warnings
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule

from triga.interop.sb3.records import Name, PickledFunction, Record, Unreadable
from triga.interop.sb3.schedules import ScheduleTable, constant_value, linear_arguments, unwrap

DERIVED_SCHEDULES = ("lr_schedule", "exploration_schedule")  # `_setup_model` makes them from other attributes
_SETTINGS = ("learning_rate", "clip_range", "clip_range_vf", "ent_coef")
_INTERVALS = 1000
_MAX_POINTS = 4000
_RELATIVE_TOLERANCE = 1e-6
_NARROWEST_INTERVAL = 1e-12


def tabulate_schedules(attributes: dict[str, Any]) -> dict[str, ScheduleTable]:
    """Returns a table for each of a model's schedules that Stable-Baselines3 stores as code."""
    tables = {}
    for name, value in attributes.items():
        is_schedule = isinstance(value, FloatSchedule) or (_names_schedule(name) and callable(value))
        if not is_schedule or name in DERIVED_SCHEDULES or missing_name(value):
            continue
        schedule = _unwrapped(value)
        if type(schedule) in (ConstantSchedule, LinearSchedule):
            continue
        try:
            tables[name] = tabulate(schedule)
        except Exception as error:  # A user's function can raise anything, and the weights must still be saved.
            message = f"The schedule {name} is not saved as a table, so a loaded model will ask for it: {error!r}"
            warnings.warn(message, stacklevel=3)
    return tables


def tabulate(schedule: Schedule) -> ScheduleTable:
    """Samples the schedule evenly, and then more finely where it bends or jumps."""
    if isinstance(schedule, functools.partial) and schedule.func is np.interp and not schedule.args:
        return ScheduleTable(*(np.asarray(schedule.keywords[column], float) for column in ("xp", "fp")))
    function = FloatSchedule(cloudpickle.loads(cloudpickle.dumps(schedule)))  # a copy, in case calls change its state
    probe = function(0.5)
    if function(0.5) != probe:
        raise ValueError("its value depends on more than the progress")
    grid = [_lowest_progress(function), *(index / _INTERVALS for index in range(1, _INTERVALS + 1))]
    values = {progress: function(progress) for progress in grid}
    if function(0.5) != probe:
        raise ValueError("its value depends on more than the progress")
    floor = 1e-3 * max(map(abs, values.values())) or 1.0
    worst_first: list[tuple[float, float, float, float]] = []

    def examine(low: float, high: float) -> None:
        value = function((low + high) / 2)
        error = abs(value - (values[low] + values[high]) / 2) / max(abs(value), floor)
        if error > _RELATIVE_TOLERANCE and high - low > _NARROWEST_INTERVAL:
            heapq.heappush(worst_first, (-error, low, high, value))

    for index in range(_INTERVALS):
        examine(grid[index], grid[index + 1])
    while worst_first and len(values) < _MAX_POINTS:
        _, low, high, value = heapq.heappop(worst_first)
        middle = (low + high) / 2
        values[middle] = value
        examine(low, middle)
        examine(middle, high)
    if not all(map(math.isfinite, values.values())):
        raise ValueError("it has a value that is not finite")
    return _without_flat_stretches(*np.array(sorted(values.items())).T)


def _lowest_progress(function: Schedule) -> float:
    """A schedule such as 1 / progress has no value at the very end."""
    try:
        with np.errstate(all="ignore"):
            return 0.0 if math.isfinite(function(0.0)) else _NARROWEST_INTERVAL
    except (ArithmeticError, ValueError, LookupError):
        return _NARROWEST_INTERVAL


def _without_flat_stretches(progress: np.ndarray, values: np.ndarray) -> ScheduleTable:
    changes = np.diff(values) != 0
    kept = np.concatenate([[True], changes[:-1] | changes[1:], [True]])
    return ScheduleTable(progress[kept], values[kept])


def is_stored_schedule(name: str, stored: Any) -> bool:
    """Says whether an attribute that was read from a file is a schedule, and not a plain value."""
    is_object = isinstance(stored, Name | PickledFunction | Record | Unreadable)
    return is_object and (_names_schedule(name) or unwrap(stored) is not stored)


def restore_schedule(name: str, stored: Any, table: ScheduleTable | None) -> Schedule:
    """Returns what Stable-Baselines3 can pickle, and load again where Triga is not installed."""
    schedule: Any
    if table is not None:
        schedule = functools.partial(np.interp, xp=table.progress, fp=table.values)
        original = unwrap(stored)
        original = original.name if isinstance(original, PickledFunction) else original
        schedule.__name__ = original.qualname.rpartition(".")[2] if isinstance(original, Name) else "table"
    elif (value := constant_value(stored)) is not None:
        schedule = ConstantSchedule(value)
    elif (arguments := linear_arguments(stored)) is not None:
        schedule = LinearSchedule(*arguments)
    else:
        schedule = _missing_schedule(name)
    return schedule if unwrap(stored) is stored else FloatSchedule(schedule)


def _missing_schedule(name: str) -> Schedule:
    message = ask_for_schedules([name])

    # It is a closure, which cloudpickle stores by value, so a file that has it does not need Triga.
    def missing(progress_remaining: float) -> float:
        if progress_remaining == 1:  # A policy's constructor asks for this, and the saved optimiser then replaces it.
            return 0.0
        raise ValueError(message)

    vars(missing)["missing_name"] = name
    return missing


def missing_name(value: Any) -> str | None:
    """Returns the name of the schedule that the value stands in for, if `load` could not restore one."""
    schedule = _unwrapped(value)
    return vars(schedule).get("missing_name") if type(schedule) is type(missing_name) else None


def ask_for_schedules(names: list[str]) -> str:
    example = ", ".join(f'"{name}": ...' for name in names)
    return (
        f"This model's file holds {' and '.join(names)} only as pickled code, which Triga does not run. To train "
        f"it, load it with custom_objects={{{example}}}, giving a number or a function of the progress remaining."
    )


def _names_schedule(name: str) -> bool:
    return name in _SETTINGS or name.endswith("_schedule")


def _unwrapped(value: Any) -> Any:
    return value.value_schedule if type(value) is FloatSchedule else value
