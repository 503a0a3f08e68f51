"""What a waiting run waits for, in words."""

from collections.abc import Iterable

from triga.webapp.planning.room import Free, Room
from triga.webapp.planning.views import WHOLE, Ask, Demand, ProjectView
from triga.workers.amounts import size_text

_MENDS = {
    "offline": "to come online",
    "disabled": "to be enabled",
    "draining": "to stop draining",
    "quarantined": "to be released from quarantine",
}
_NAMED = 3


def describe(demand: Demand) -> str:
    cores = f"{demand.cores / WHOLE:g} core{'s' * (demand.cores != WHOLE)}"
    if not demand.units:
        return f"{cores} and {size_text(demand.memory)}"
    kind = demand.kind.upper()
    part = f"{demand.units} {kind}{'s' * (demand.units > 1)}"
    part = part if demand.share == WHOLE else f"{demand.share / WHOLE:.1%} of {part}".replace(".0%", "%")
    return f"{cores}, {size_text(demand.memory)} and {part} with {size_text(demand.accelerator_memory)} free"


def over_quota(demand: Demand, project: ProjectView) -> str:
    names = ("cores", "memory", "GPUs", "FPGAs")
    for name, amount, quota in zip(names, demand.amounts, project.quota, strict=True):
        if amount > quota:
            limit = size_text(quota) if name == "memory" else f"{quota / WHOLE:g}"
            return f"It can never start: it needs {describe(demand)}, and {project.name}'s quota of {name} is {limit}."
    return ""


def too_large(ask: Ask, room: Room) -> str:
    """If no suitable host could hold it, even idle and in working order."""
    demand = ask.demand
    hosts = [host for host in room.hosts if any(each.id in ask.devices for each in (host.cpu, *host.accelerators))]
    for host in hosts:
        whole = [it for it in host.accelerators if it.memory + it.memory_of_others >= demand.accelerator_memory]
        is_enough = host.cores >= demand.cores and host.cpu.memory >= demand.memory
        if is_enough and sum(each.id in ask.devices for each in whole) >= demand.units:
            return ""
    return f"It can never start: it needs {describe(demand)}, and no host that suits it offers so much."


def hopeless(ask: Ask, project: ProjectView, room: Room) -> str:
    """Why it could not start even if every run ended. Such a run has no place in line."""
    if reason := over_quota(ask.demand, project):
        return reason
    suited = room.suited(ask.devices)
    places = map(int, room.large_enough(ask).nonzero()[0])
    if any(Free.of(room.hosts[place]).fit(ask.demand, suited[place]) for place in places):
        return ""
    if reason := too_large(ask, room):
        return reason
    hosts = [host for host in room.hosts if host.cores >= ask.demand.cores and host.cpu.memory >= ask.demand.memory]
    devices = [each for host in hosts for each in (host.cpu, *host.accelerators) if each.id in ask.devices]
    if occupied := [each.name for each in devices if each.memory_of_others and not each.obstacle]:
        return f"Waiting for programs outside the pool to free memory on {_list(occupied)}."
    obstacle = next(each for each in reversed(_MENDS) if any(device.obstacle == each for device in devices))
    return f"Waiting for {_list(each.name for each in devices if each.obstacle == obstacle)} {_MENDS[obstacle]}."


def wanted(ask: Ask, room: Room) -> str:
    places = room.large_enough(ask).nonzero()[0]
    names = [room.hosts[place].name for place in places[:_NAMED]]
    return f"Waiting for {describe(ask.demand)} on {_list(names, len(places))}."


def _list(names: Iterable[str], count: int = 0) -> str:
    more = (count or len(names := list(names))) - _NAMED
    return ", ".join(list(names)[:_NAMED]) + (f" or {more:,} more" if more > 0 else "")
