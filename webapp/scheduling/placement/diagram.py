"""Lays out a placement as boxes of roles on devices, with their statistics, for the pages and the terminal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from triga.core.protocol import RoleStatistics, RunStatistics
from triga.webapp.scheduling.placement.types import PlacedRole, Placement

_DATA_FLOW_ORDER = ("actor", "replay", "sum_tree", "fused", "learner", "evaluator")
_UNITS = {"actor": "steps", "replay": "samples", "sum_tree": "samples", "learner": "updates", "evaluator": "episodes"}
_TITLES = {"fused": "actor + replay + learner", "sum_tree": "sum tree"}
_MIN_TOTAL_BUSY = 0.5  # If the roles' busy shares add up to less, they are waiting for each other's messages.
_FUSED_ADVICE = {
    "actor": "Stepping the environment takes most of the time: more cores would let several actors do it at once.",
    "learner": (
        "Updates take most of the time: a faster device, a smaller network or fewer updates per step would help."
    ),
}
_ADVICE = {
    "actor": "The learner waits for the actors: more of them, on more cores, would make it faster.",
    "learner": "The actors wait for the learner: a faster device for it, or fewer updates per step, would help.",
    "replay": "The learner waits for samples: shard the replay, or keep it inside the learner.",
    "sum_tree": "The learner waits for samples: put the sum tree on a faster device, or beside the replay.",
    "link": "The roles mostly wait for their links: put them on one host, or run it fused.",
    "cores": "Its roles take turns on too few cores: more cores would make it faster.",
}


class RoleGroup(NamedTuple):
    """The instances of one role on one device."""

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
    link: str  # to the previous box


class Diagram(NamedTuple):
    boxes: list[DeviceBox]
    bottleneck: str
    advice: str


def build_diagram(placement: Placement, statistics: RunStatistics | None = None) -> Diagram:
    measured = {role.name: role for role in statistics.roles} if statistics else {}
    bottleneck = _measured_bottleneck(placement, measured) or placement.bottleneck
    by_device: dict[str, dict[str, list[PlacedRole]]] = defaultdict(dict)
    for placed in sorted(placement.roles, key=lambda placed: _DATA_FLOW_ORDER.index(placed.role)):
        by_device[placed.device].setdefault(placed.role, []).append(placed)
    boxes: list[DeviceBox] = []
    for device, roles in by_device.items():
        link = ""
        if boxes:
            link = "shared memory" if boxes[-1].device.partition("/")[0] == device.partition("/")[0] else "network"
        boxes.append(DeviceBox(device, [_build_group(group, measured, bottleneck) for group in roles.values()], link))
    advice = _ADVICE | _FUSED_ADVICE if placement.is_fused else _ADVICE
    return Diagram(boxes, bottleneck, advice[bottleneck])


def summarize(placement: Placement) -> str:
    """Describes the placement in one line."""
    boxes = build_diagram(placement).boxes
    return "; ".join(f"{', '.join(group.label for group in box.groups)} on {box.device}" for box in boxes)


def _build_group(instances: Sequence[PlacedRole], measured: dict[str, RoleStatistics], bottleneck: str) -> RoleGroup:
    role = instances[0].role
    reports = [measured[placed.name] for placed in instances if placed.name in measured]
    if reports:
        states, threads = Counter[str](report.state for report in reports), reports[0].threads
    else:
        states, threads = Counter(parked=sum(placed.is_spare for placed in instances)), instances[0].threads
    active = len(instances) - states["parked"] - states["lost"]

    backends = {report.backend for report in reports if report.backend}
    details = sorted(backends or {placed.backend for placed in instances} - {"auto"})
    if threads > 1:
        details.append(f"{threads} threads")
    if any(report.share for report in reports):
        details.append(f"{sum(report.share or 0 for report in reports):.0%} of each batch")
    details += [f"{states[state]} more {state}" if active else state for state in ("parked", "lost") if states[state]]

    title = _TITLES.get(role, role)
    waits = [report.waiting for report in reports if report.state == "working"]
    return RoleGroup(
        role,
        f"{title} \N{MULTIPLICATION SIGN}{active}" if active > 1 else title,
        ", ".join(details),
        is_bottleneck=role == bottleneck,
        predicted_waiting=1 - instances[0].busy,
        waiting=fmean(waits) if waits else None,
        rate=_describe_rate(role, [report.rate for report in reports]) if reports else "",
    )


def _describe_rate(role: str, rates: list[float]) -> str:
    rate = max(rates) if role == "learner" else sum(rates)  # Learners share each update.
    digits = 0 if rate >= 10 else 1
    return f"{rate:,.{digits}f} {_UNITS[role]}/s"


def _measured_bottleneck(placement: Placement, measured: dict[str, RoleStatistics]) -> str:
    waits = defaultdict(list)
    for placed in placement.roles:
        report = measured.get(placed.name)
        if report and report.state == "working" and placed.role != "evaluator":
            waits[placed.role].append(report.waiting)
    if not waits:
        return ""
    if "actor" not in waits:
        return "actor"
    mean_waits = {role: fmean(shares) for role, shares in waits.items()}
    if sum(1 - wait for wait in mean_waits.values()) < _MIN_TOTAL_BUSY:
        return "link"
    return min(mean_waits, key=mean_waits.__getitem__)
