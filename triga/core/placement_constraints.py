"""The spec's `placement`: where each role may go, how many of it there are, and on which back end."""

import re
from typing import Any, NamedTuple

from triga.core.board_inventory import EMULATOR
from triga.core.errors import did_you_mean, shorten

FUSED = "fused"  # the role that is actor, replay and learner in one process
MAX_INSTANCES = {"actor": 256, "replay": 16, "sum_tree": 16, "learner": 8, "evaluator": 1, FUSED: 1}
_KEYS = ("device", "count", "across", "backend")
_BOARD = re.compile(rf"([^/]*/)?(fpga\d+|{EMULATOR})")
_FORMS = "Must be auto, fused, a device such as lab1/cpu, a list of labels, or one of those for each role"

# auto, a device's name, or labels that it must all carry.
Pin = str | tuple[str, ...]


class PlacementConstraint(NamedTuple):
    pin: Pin = "auto"
    instance_pins: tuple[Pin, ...] = ()  # where the spec says how many there are, a pin for each
    backend: str = "auto"


def validate_placement(value: Any) -> Any:
    """Checks it, and returns it as it is stored. Raises ValueError."""
    if isinstance(value, str) and value.strip().lower() in ("auto", FUSED):
        return value.strip().lower()
    if not isinstance(value, dict):
        _pin(value)
        return value
    given = {role: wish for role, wish in value.items() if wish is not None}
    for role, wish in given.items():
        if role not in MAX_INSTANCES:
            raise ValueError(
                f"The roles are {', '.join(MAX_INSTANCES)}.{did_you_mean(role, MAX_INSTANCES)}".rstrip(".?")
            )
        _wish(role, wish)
    if FUSED in given and len(given) > 1:
        raise ValueError("fused is every role in one process, so it stands alone")
    return given or "auto"


def parse_constraints(placement: Any) -> dict[str, PlacementConstraint]:
    """For the roles that it names. One pin for the whole run names the actor, the replay and the learner."""
    if isinstance(placement, dict):
        return {role: _wish(role, wish) for role, wish in placement.items()}
    if placement in ("auto", FUSED):
        return {FUSED: PlacementConstraint()} if placement == FUSED else {}
    return dict.fromkeys(("actor", "replay", "learner"), _wish(FUSED, placement))


def describe_pin(pin: Pin) -> str:
    return pin if isinstance(pin, str) else f"the labels {', '.join(pin)}"


def _pin(value: Any) -> Pin:
    words = value if isinstance(value, list) else [value]
    if not (words and all(isinstance(word, str) and 0 < len(word) <= 200 for word in words)):
        raise ValueError(_FORMS)
    return tuple(value) if isinstance(value, list) else "auto" if value.lower() == "auto" else value


def _wish(role: str, value: Any) -> PlacementConstraint:
    """To name a board is to ask for its back end."""
    wish = _as_written(role, value) if isinstance(value, dict) else PlacementConstraint(_pin(value))
    are_boards = all(isinstance(pin, str) and _BOARD.fullmatch(pin) for pin in wish.instance_pins or [wish.pin])
    return wish._replace(backend="fpga") if are_boards and wish.backend == "auto" else wish


def _as_written(role: str, value: dict[str, Any]) -> PlacementConstraint:
    for key in value.keys() - set(_KEYS):
        raise ValueError(f"{role} has no {shorten(key)}. It takes {', '.join(_KEYS)}")
    device, count, across, backend = map(value.get, _KEYS)
    if (backend := str(backend or "auto").lower()) not in ("auto", "opencl", "torch", "fpga"):
        raise ValueError(f"{role}.backend must be auto, opencl, torch or fpga")
    pin = "auto" if device is None else _pin(device)
    if across is not None:
        if device is not None or count is not None:
            raise ValueError(f"{role}.across names a device for each copy, so leave out device and count")
        if not (isinstance(across, list) and 1 <= len(across) <= MAX_INSTANCES[role]):
            raise ValueError(f"{role}.across must list 1 to {MAX_INSTANCES[role]} devices, or lists of labels")
        each = tuple(map(_pin, across))
    elif count is not None and not (type(count) is int and 1 <= count <= MAX_INSTANCES[role]):
        raise ValueError(f"{role}.count must be a whole number from 1 to {MAX_INSTANCES[role]}")
    else:
        each = (pin,) * (count or 0)
    return (
        PlacementConstraint(each[0], (), backend) if role == FUSED and each else PlacementConstraint(pin, each, backend)
    )
