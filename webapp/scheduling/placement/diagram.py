"""A placement as boxes of roles on devices, with how each is doing, for the pages and the terminal."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from triga.core.protocol import RoleStatistics, RunStatistics
from triga.webapp.scheduling.placement.types import PlacedRole, Placement

_FLOW = ("actor", "replay", "sum_tree", "fused", "learner", "evaluator")
_UNITS = {"actor": "steps", "replay": "samples", "sum_tree": "samples", "learner": "updates", "evaluator": "episodes"}
_TITLES = {"fused": "actor + replay + learner", "sum_tree": "sum tree"}
_STARVED = 0.5  # where every role waits this much, they wait for each other's parcels


class RoleGroup(NamedTuple):
    """The copies of one role on one device."""

    role: str
    title: str
    details: str
    is_bottleneck: bool
    predicted_waiting: float
    waiting: float | None = None
    rate: str = ""

    @property
    def label(self) -> str:
        return f"{self.title} ({self.details})" if self.details else self.title

    @property
    def busy(self) -> float:
        return 1 - (self.waiting or 0)


class DeviceBox(NamedTuple):
    device: str
    groups: list[RoleGroup]
    link: str  # to the box before


class Diagram(NamedTuple):
    boxes: list[DeviceBox]
    bottleneck: str
    advice: str


def build_diagram(placement: Placement, pulse: RunStatistics | None = None) -> Diagram:
    gaits = {gait.name: gait for gait in pulse.roles} if pulse else {}
    bottleneck = _measured_bottleneck(placement, gaits) or placement.bottleneck
    by_device: dict[str, dict[str, list[PlacedRole]]] = {}
    for seat in sorted(placement.roles, key=lambda seat: _FLOW.index(seat.role)):
        by_device.setdefault(seat.device, {}).setdefault(seat.role, []).append(seat)
    boxes: list[DeviceBox] = []
    for device, roles in by_device.items():
        is_near = bool(boxes) and boxes[-1].device.partition("/")[0] == device.partition("/")[0]
        chips = [_chip(seats, gaits, bottleneck) for seats in roles.values()]
        boxes.append(DeviceBox(device, chips, "" if not boxes else "shared memory" if is_near else "network"))
    return Diagram(boxes, bottleneck, _advice(placement, bottleneck))


def summarize(placement: Placement) -> str:
    """In a line."""
    boxes = build_diagram(placement).boxes
    return "; ".join(f"{', '.join(it.label for it in box.groups)} on {box.device}" for box in boxes)


def _chip(seats: Sequence[PlacedRole], gaits: dict[str, RoleStatistics], bottleneck: str) -> RoleGroup:
    role, known = seats[0].role, [gaits[seat.name] for seat in seats if seat.name in gaits]
    working = [gait for gait in known if gait.state == "working"]
    idle = {state: sum(gait.state == state for gait in known) for state in ("parked", "lost")}
    if not known:
        idle["parked"] = sum(seat.is_spare for seat in seats)
    threads, count = known[0].threads if known else seats[0].threads, len(seats) - sum(idle.values())
    details = sorted({gait.backend for gait in known if gait.backend} or {it.backend for it in seats} - {"auto"})
    details += [f"{threads} threads"] * (threads > 1)
    details += [f"{sum(gait.share or 0 for gait in known):.0%} of each batch"] * any(gait.share for gait in known)
    details += [f"{number} more {state}" if count else state for state, number in idle.items() if number]
    rate = (max if role == "learner" else sum)([0, *(gait.rate for gait in known)])
    return RoleGroup(
        role,
        _TITLES.get(role, role) + (f" \N{MULTIPLICATION SIGN}{count}" if count > 1 else ""),
        ", ".join(details),
        is_bottleneck=role == bottleneck,
        predicted_waiting=1 - seats[0].busy,
        waiting=fmean(gait.waiting for gait in working) if working else None,
        rate=f"{rate:,.{0 if rate >= 10 else 1}f} {_UNITS[role]}/s" if known else "",
    )


def _measured_bottleneck(placement: Placement, gaits: dict[str, RoleStatistics]) -> str:
    waits: dict[str, list[float]] = {}
    for seat in placement.roles:
        if (gait := gaits.get(seat.name)) and gait.state == "working" and seat.role != "evaluator":
            waits.setdefault(seat.role, []).append(gait.waiting)
    if not waits:
        return ""
    if "actor" not in waits:
        return "actor"
    means = {role: fmean(each) for role, each in waits.items()}
    busiest = min(means, key=means.__getitem__)
    return "link" if sum(1 - each for each in means.values()) < _STARVED else busiest


def _advice(placement: Placement, bottleneck: str) -> str:
    if placement.is_fused and bottleneck == "actor":
        return "Stepping the environment takes most of the time: more cores would let several actors do it at once."
    if placement.is_fused and bottleneck == "learner":
        return "Updates take most of the time: a faster device, a smaller network or fewer updates per step would help."
    return {
        "actor": "The learner waits for the actors: more of them, on more cores, would make it faster.",
        "learner": "The actors wait for the learner: a faster device for it, or fewer updates per step, would help.",
        "replay": "The learner waits for samples: shard the replay, or keep it inside the learner.",
        "sum_tree": "The learner waits for samples: put the sum tree on a faster device, or beside the rows.",
        "link": "The roles mostly wait for their links: put them on one host, or run it fused.",
        "cores": "Its roles take turns on too few cores: more cores would make it faster.",
    }[bottleneck]
