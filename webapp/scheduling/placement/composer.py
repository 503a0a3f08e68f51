"""Predicting every arrangement, and choosing among them."""

import math
from collections import Counter
from typing import Any, NamedTuple

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.webapp.scheduling.placement import memory
from triga.webapp.scheduling.placement.arrangements import SHORTLIST, Arranger
from triga.webapp.scheduling.placement.throughput_model import Forecast, cores_for_threads, forecast
from triga.webapp.scheduling.placement.types import (
    Arrangement,
    Composition,
    PlacedRole,
    Placement,
    ProfiledDevice,
    ProfiledPool,
    Target,
    Workload,
)

SHOWN = 6
# What takes more cores or processes must finish this much sooner, by measurement or on an estimate.
_MARGIN, _ESTIMATES_MARGIN = 1.04, 1.3
# Rough times to start, most of which is compiling.
_START_SECONDS, _THREADS_SECONDS, _SPLIT_SECONDS, _TORCH_SECONDS, _PROCESS_SECONDS = 1.0, 5.0, 6.0, 3.0, 0.6


class _Option(NamedTuple):
    arrangement: Arrangement
    forecast: Forecast
    memory: list[int]
    cores: float
    roles: int
    seconds: float
    watts: float | None
    is_power_measured: bool

    @property
    def is_measured(self) -> bool:
        return all(spot.profiled.is_measured for spot in self.arrangement.spots)


def compose(
    workload: Workload,
    pool: ProfiledPool,
    most_cores: float = math.inf,
    *,
    prefetch: bool = True,
    shortlist: int = SHORTLIST,
    shown: int = SHOWN,
) -> Composition:
    """Raises BadInput where nothing meets the spec."""
    processors = {site.host: site for site in pool.devices if site.device.kind == "cpu"}
    options, arrangements = [], list(Arranger(workload, pool, most_cores, shortlist).all())
    if not (arrangements := [it for it in arrangements if not it.shares_a_board]) and workload.spec.fpga_roles:
        raise BadInput.at("placement", "One process holds a board, and there are not enough boards for these roles.")
    for arrangement in arrangements:
        if allotted := memory.allot(arrangement, workload):
            predicted = forecast(arrangement, workload, pool.links, most_cores, prefetch)
            if predicted.cores[arrangement.learners[0].profiled.host] >= cores_for_threads(arrangement, workload):
                options.append(_option(arrangement, predicted, allotted, workload, processors))
    if not options:
        raise BadInput.at(
            "placement", "The hosts that it may use lack the memory for so many roles, or for its replay."
        )

    if is_frugal := workload.spec.objective == "energy":
        if not (options := [option for option in options if option.watts]):
            raise BadInput.at(
                "objective",
                "No device that could take this run has a measured or rated power. Rate them on the Devices page.",
            )
        options.sort(key=lambda it: ((it.watts or 0) * it.forecast.step_seconds, it.cores, it.roles))
    else:
        options.sort(key=lambda it: (it.forecast.step_seconds, it.cores, it.roles))

    def cost(option: _Option) -> float:
        return option.seconds * (option.watts or 0 if is_frugal else 1)

    def is_wasteful(at: int) -> bool:
        option = options[at]
        limit = cost(option) * (_MARGIN if option.is_measured else _ESTIMATES_MARGIN)
        return any(
            cost(other) <= limit and (other.cores, other.roles) < (option.cores, option.roles)
            for other in options[at + 1 :]
        )

    first = next(at for at in range(len(options)) if not is_wasteful(at))
    return Composition(_distinct(options[first:], workload, shown), _distinct(options[:first], workload, 2))


def _option(
    arrangement: Arrangement,
    predicted: Forecast,
    allotted: list[int],
    workload: Workload,
    processors: dict[str, ProfiledDevice],
) -> _Option:
    spots, cores, roles = arrangement.spots, sum(predicted.cores.values()), arrangement.roles
    start = _START_SECONDS + _THREADS_SECONDS * (arrangement.threads > 1)
    start += _TORCH_SECONDS * any(spot.backend == "torch" for spot in arrangement.learners)
    start += (_SPLIT_SECONDS + _PROCESS_SECONDS * roles / max(1, cores)) * (roles > 1)
    on_boards = [("learner", arrangement.learners), ("replay", arrangement.replays), ("sum_tree", arrangement.trees)]
    start += max(spot.profiled.delay(workload.board_requirements(role)) for role, held in on_boards for spot in held)
    draws = [(count, *_watts(processors[host], None)) for host, count in predicted.cores.items()]
    accelerators = {spot.profiled.device.id: spot for spot in spots if spot.profiled.device.kind != "cpu"}
    draws += [(1, *_watts(spot.profiled, spot)) for spot in accelerators.values()]
    watts = sum(count * each for count, each, _ in draws) if all(each for _, each, _ in draws) else None
    seconds = start + workload.steps * predicted.step_seconds
    return _Option(arrangement, predicted, allotted, cores, roles, seconds, watts, all(draw[2] for draw in draws))


def _watts(site: ProfiledDevice, spot: Target | None) -> tuple[float, bool]:
    """And whether they were measured. Zero where nothing is known."""
    measured = spot.costs.watts if spot else next((it.watts for it in site.costs.values() if it.watts), None)
    return (measured, True) if measured else (site.rated_watts or 0, False)


def _distinct(options: list[_Option], workload: Workload, most: int) -> list[Placement]:
    """The best of each layout, so that the runners-up differ by more than their number of actors."""
    best: dict[object, _Option] = {}
    for option in options:
        arrangement = option.arrangement
        where = [(spot.profiled.device.id, spot.backend) for spot in (*arrangement.learners, *arrangement.trees)]
        shards = tuple(spot.profiled.device.id for spot in arrangement.replays)
        best.setdefault((*where, arrangement.threads, shards, bool(arrangement.actors)), option)
        if len(best) == most:
            break
    return [_placement(option, workload) for option in best.values()]


def _placement(option: _Option, workload: Workload) -> Placement:
    predicted, shapes = option.forecast, workload.shapes
    rate, roles = 1 / predicted.step_seconds, _roles(option, workload)
    experiences = rate * shapes.updates_per_step * shapes.batch
    return Placement(
        roles=roles,
        steps_per_second=rate,
        bottleneck=predicted.bottleneck,
        seconds=option.seconds,
        cores=option.cores,
        is_measured=option.is_measured,
        is_emulated=any(role.is_emulated for role in roles),
        watts=option.watts,
        is_power_measured=bool(option.watts) and option.is_power_measured,
        experiences_per_joule=experiences / option.watts if option.watts else None,
        pins=pins_for_roles(roles),
    )


def _roles(option: _Option, workload: Workload) -> list[PlacedRole]:
    arrangement, predicted, spec = option.arrangement, option.forecast, workload.spec
    lead = arrangement.learners[0]
    names = ["learner" if arrangement.actors else FUSED] * len(arrangement.learners) + ["actor"] * len(
        arrangement.actors
    )
    names += ["replay"] * len(arrangement.replays) + ["sum_tree"] * len(arrangement.trees) + ["evaluator"]
    counts = [1] * len(arrangement.learners) + [count for _, count in arrangement.actors] + [1] * len(names)
    rows = [
        (role, spot, size, False)
        for role, spot, size, count in zip(names, arrangement.spots, option.memory, counts, strict=False)
        for _ in range(count)
    ]
    rows += _spare_actors(rows, option, workload)
    on_host, numbers = Counter(spot.profiled.host for _, spot, *_ in rows), Counter[str]()
    placed: list[PlacedRole] = []
    for role, spot, size, is_spare in rows:
        numbers[role] += 1
        load = (
            sum(predicted.loads.values())
            if role == FUSED
            else predicted.loads.get(role.replace("sum_tree", "replay"), 0)
        )
        is_asked = (spec.fused_backend if role == FUSED else spec.constraint_for(role).backend) == spot.backend
        has_backend = role in (FUSED, "learner", "actor") or (role != "evaluator" and workload.shapes.is_prioritized)
        placed.append(
            PlacedRole(
                role=role,
                number=numbers[role],
                device=spot.profiled.device.name,
                kind=spot.profiled.device.kind,
                backend=spot.backend if has_backend and (is_asked or not _is_autos(spot)) else "auto",
                cores=math.floor(1000 * predicted.cores[spot.profiled.host] / on_host[spot.profiled.host]) / 1000,
                threads=arrangement.threads if spot is lead and not placed else 1,
                is_spare=is_spare,
                memory=size,
                busy=0 if is_spare else min(1.0, load / predicted.step_seconds),
            )
        )
    for host, cores in predicted.cores.items():  # what rounding left over
        first = next(at for at, each in enumerate(placed) if each.host == host)
        rest = sum(each.cores for each in placed[first + 1 :] if each.host == host)
        placed[first] = placed[first].model_copy(update={"cores": round(cores - rest, 3)})
    return placed


def _is_autos(spot: Target) -> bool:
    """On an estimate the runner may still find that the kernel cannot run this, and say so."""
    return (
        not spot.profiled.is_measured
        and spot.profiled.device.kind == "cpu"
        and spot.backend == next(iter(spot.profiled.costs))
    )


def _spare_actors(
    rows: list[tuple[str, Target, int, bool]], option: _Option, workload: Workload
) -> list[tuple[str, Target, int, bool]]:
    """So that every core of the learner's host could move to the actors."""
    host = option.arrangement.learners[0].profiled.host
    here = [row for row in rows if row[1].profiled.host == host]
    actors = [row for row in here if row[0] == "actor"]
    if (
        not actors
        or workload.spec.constraint_for("actor").instance_pins
        or workload.shapes.takes_turns
        or not workload.may_add_instances
    ):
        return []
    role, spot, size, _ = actors[0]
    if spot.profiled.device.board:
        return []
    room = (spot.profiled.memory - sum(row[2] for row in here)) // size
    return [(role, spot, size, True)] * min(room, int(option.forecast.cores[host]) - len(actors))


def pins_for_roles(roles: list[PlacedRole]) -> Any:
    pins: dict[str, Any] = {}
    for role in dict.fromkeys(each.role for each in roles):
        own = [each for each in roles if each.role == role and not each.is_spare]
        devices = [each.device for each in own]
        pins[role] = {"across": devices} if len(set(devices)) > 1 else {"device": devices[0], "count": len(devices)}
        if role == FUSED:
            del pins[role]["count"]
        if len({each.backend for each in own}) == 1 and own[0].backend != "auto":
            pins[role]["backend"] = own[0].backend
    return pins
