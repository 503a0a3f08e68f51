"""The schedules in a model's file: Stable-Baselines3's own, and the tables that `triga.sb3` adds."""

import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from triga.interop.sb3.records import PickledFunction, Record

TABLES_MEMBER = "triga_schedules.json"
TABLES_FORMAT = 1
_SB3_UTILS = "stable_baselines3.common.utils"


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
    return _number(value)


def linear_arguments(schedule: Any) -> tuple[float, float, float] | None:
    """Returns the start, the end and the end fraction of a linear schedule of any version of Stable-Baselines3."""
    value = unwrap(schedule)
    if _is_record(value, "LinearSchedule"):
        fields = value.state
    elif _is_function(value, "get_linear_fn.<locals>.func"):
        fields = value.closure
    else:
        return None
    start, end, fraction = (_number(fields.get(name)) for name in ("start", "end", "end_fraction"))
    return None if start is None or end is None or fraction is None else (start, end, fraction)


def _number(value: Any) -> float | None:
    is_finite = isinstance(value, int) and abs(value) < 1 << 64
    is_finite = is_finite or (isinstance(value, float | np.integer | np.floating) and bool(np.isfinite(value)))
    return float(value) if is_finite else None


def _is_record(value: Any, class_name: str) -> bool:
    return (
        isinstance(value, Record) and str(value.type) == f"{_SB3_UTILS}.{class_name}" and isinstance(value.state, dict)
    )


def _is_function(value: Any, qualname: str) -> bool:
    return isinstance(value, PickledFunction) and str(value.name) == f"{_SB3_UTILS}.{qualname}"


def tables_from_document(document: Any, checksums: dict[str, int]) -> dict[str, ScheduleTable | None]:
    """A table is None if its attribute has been edited since. `checksums` are those of the attributes in the file.

    Raises ValueError, TypeError or LookupError if the document is malformed.
    """
    if document["format"] != TABLES_FORMAT:
        raise ValueError(f"its format is not {TABLES_FORMAT}, so a later version of Triga may have written it")
    tables = {}
    for name, entry in document["schedules"].items():
        progress, values = (np.array([float(number) for number in entry[column]]) for column in ScheduleTable._fields)
        if not (0 < len(progress) == len(values) and np.isfinite([progress, values]).all()):
            raise ValueError("a table needs one finite value for each progress")
        if not (progress[1:] > progress[:-1]).all():
            raise ValueError("a table's progress must rise")
        tables[name] = ScheduleTable(progress, values) if entry["crc32"] == checksums.get(name) else None
    return tables


def tables_to_json(tables: dict[str, ScheduleTable], entries: dict[str, Any]) -> str:
    """`entries` is the JSON object in the file's member `data`."""
    schedules = {
        name: {"progress": table.progress.tolist(), "values": table.values.tolist(), "crc32": checksum(entries[name])}
        for name, table in tables.items()
    }
    return json.dumps({"format": TABLES_FORMAT, "schedules": schedules})


def checksum(entry: Any) -> int:
    return zlib.crc32(json.dumps(entry, sort_keys=True).encode())
