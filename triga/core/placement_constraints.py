"""Parses the spec's `placement`: where each role may go, how many instances it has, and on which back end."""

import re
from typing import Any, NamedTuple

from triga.core.board_inventory import EMULATOR
from triga.core.errors import did_you_mean, shorten

FUSED = "fused"  # the role that is actor, replay and learner in one process
MAX_INSTANCES = {"actor": 256, "replay": 16, "sum_tree": 16, "learner": 8, "evaluator": 1, FUSED: 1}
_KEYS = ("device", "count", "across", "backend")
_BOARD_NAME = re.compile(rf"([^/]*/)?(fpga\d+|{EMULATOR})")

# A pin is "auto", a device's name, or labels that the device must all carry.
Pin = str | tuple[str, ...]


class PlacementConstraint(NamedTuple):
    pin: Pin = "auto"
    instance_pins: tuple[Pin, ...] = ()  # If the spec fixes the number of instances, each has a pin here.
    backend: str = "auto"


def validate_placement(value: Any) -> Any:
    """Returns the value as it is stored. Raises ValueError."""
    if isinstance(value, str) and value.strip().lower() in ("auto", FUSED):
        return value.strip().lower()
    if not isinstance(value, dict):
        _parse_pin(value)
        return value
    given = {role: constraint for role, constraint in value.items() if constraint is not None}
    for role, constraint in given.items():
        if role not in MAX_INSTANCES:
            message = f"The roles are {', '.join(MAX_INSTANCES)}.{did_you_mean(role, MAX_INSTANCES)}"
            raise ValueError(message.rstrip(".?"))  # fields.validate adds the full stop.
        _parse_constraint(role, constraint)
    if FUSED in given and len(given) > 1:
        raise ValueError("fused is every role in one process, so it stands alone")
    return given or "auto"


def parse_constraints(placement: Any) -> dict[str, PlacementConstraint]:
    """Returns the constraint of each role that is named. One pin for the run names the actor, replay and learner."""
    if isinstance(placement, dict):
        return {role: _parse_constraint(role, value) for role, value in placement.items()}
    if placement == "auto":
        return {}
    if placement == FUSED:
        return {FUSED: PlacementConstraint()}
    return dict.fromkeys(("actor", "replay", "learner"), _parse_constraint(FUSED, placement))


def describe_pin(pin: Pin) -> str:
    return pin if isinstance(pin, str) else f"the labels {', '.join(pin)}"


def _parse_pin(value: Any) -> Pin:
    words = value if isinstance(value, list) else [value]
    if not (words and all(isinstance(word, str) and 0 < len(word) <= 200 for word in words)):
        forms = "auto, fused, a device such as lab1/cpu, a list of labels, or one of those for each role"
        raise ValueError(f"Must be {forms}")
    if isinstance(value, list):
        return tuple(value)
    return "auto" if value.lower() == "auto" else str(value)


def _parse_constraint(role: str, value: Any) -> PlacementConstraint:
    constraint = _parse_mapping(role, value) if isinstance(value, dict) else PlacementConstraint(_parse_pin(value))
    pins = constraint.instance_pins or [constraint.pin]
    if constraint.backend == "auto" and all(isinstance(pin, str) and _BOARD_NAME.fullmatch(pin) for pin in pins):
        return constraint._replace(backend="fpga")  # Naming a board asks for its back end.
    return constraint


def _parse_mapping(role: str, value: dict[str, Any]) -> PlacementConstraint:
    for key in value:
        if key not in _KEYS:
            raise ValueError(f"{role} has no {shorten(key)}. It takes {', '.join(_KEYS)}")
    device, count, across = value.get("device"), value.get("count"), value.get("across")
    backend, limit = str(value.get("backend") or "auto").lower(), MAX_INSTANCES[role]
    if backend not in ("auto", "opencl", "torch", "fpga"):
        raise ValueError(f"{role}.backend must be auto, opencl, torch or fpga")
    pin = "auto" if device is None else _parse_pin(device)
    if across is not None:
        if device is not None or count is not None:
            raise ValueError(f"{role}.across names a device for each copy, so leave out device and count")
        if not (isinstance(across, list) and 1 <= len(across) <= limit):
            raise ValueError(f"{role}.across must list 1 to {limit} devices, or lists of labels")
        instance_pins = tuple(map(_parse_pin, across))
    elif count is not None and not (type(count) is int and 1 <= count <= limit):
        raise ValueError(f"{role}.count must be a whole number from 1 to {limit}")
    else:
        instance_pins = (pin,) * (count or 0)
    if role == FUSED and instance_pins:
        return PlacementConstraint(instance_pins[0], (), backend)
    return PlacementConstraint(pin, instance_pins, backend)
