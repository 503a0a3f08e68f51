"""The schedules in a model's file: Stable-Baselines3's constant ones, and the tables that `triga.sb3` adds."""

import json
from typing import Any, NamedTuple

import numpy as np

from triga.interop.sb3.records import PickledFunction, Record

TABLES_MEMBER = "triga_schedules.json"
TABLES_FORMAT = 1
SB3_UTILS = "stable_baselines3.common.utils"


class ScheduleTable(NamedTuple):
    """A schedule's values, between which it is linear."""

    progress: np.ndarray  # the progress remaining, which rises from one entry to the next
    values: np.ndarray


def unwrap(schedule: Any) -> Any:
    """Removes the wrappers with which Stable-Baselines3 converts a schedule's values to floats."""
    while True:
        if _is_record(schedule, "FloatSchedule"):
            schedule = schedule.state.get("value_schedule")
        elif _is_function(schedule, "get_schedule_fn.<locals>.<lambda>") and "value_schedule" in schedule.closure:
            schedule = schedule.closure["value_schedule"]
        else:
            return schedule


def constant_value(schedule: Any) -> float | None:
    """Returns the value of a number, or of a constant schedule of any version of Stable-Baselines3."""
    value = unwrap(schedule)
    if _is_record(value, "ConstantSchedule"):
        value = value.state.get("val")
    elif _is_function(value, "constant_fn.<locals>.func"):
        value = value.closure.get("val")
    is_number = isinstance(value, int | float | np.integer | np.floating) and abs(value) < 1e300
    return float(value) if is_number else None


def _is_record(value: Any, class_name: str) -> bool:
    return (
        isinstance(value, Record) and str(value.type) == f"{SB3_UTILS}.{class_name}" and isinstance(value.state, dict)
    )


def _is_function(value: Any, qualname: str) -> bool:
    return isinstance(value, PickledFunction) and str(value.name) == f"{SB3_UTILS}.{qualname}"


def tables_from_document(document: Any) -> dict[str, ScheduleTable]:
    """Raises ValueError, TypeError or LookupError if the document is malformed."""
    if document["format"] != TABLES_FORMAT:
        raise ValueError(f"its format is not {TABLES_FORMAT}, so a later version of Triga may have written it")
    tables = {}
    for name, entry in document["schedules"].items():
        progress, values = (np.array([float(number) for number in entry[column]]) for column in ScheduleTable._fields)
        if not 0 < len(progress) == len(values) or not (np.diff(progress) > 0).all():
            raise ValueError("a table needs one value for each progress, in rising order")
        tables[name] = ScheduleTable(progress, values)
    return tables


def tables_to_json(tables: dict[str, ScheduleTable]) -> str:
    schedules = {
        name: {"progress": table.progress.tolist(), "values": table.values.tolist()} for name, table in tables.items()
    }
    return json.dumps({"format": TABLES_FORMAT, "schedules": schedules})
