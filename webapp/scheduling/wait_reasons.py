"""What a waiting run waits for, in words."""

from collections.abc import Iterable

from triga.core.units import format_size
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.resources import MILLI, ProjectLimits, ResourceRequest, Resources

_MENDS = {
    "offline": "to come online",
    "disabled": "to be enabled",
    "draining": "to stop draining",
    "quarantined": "to be released from quarantine",
}
_NAMED = 3


def describe_resources(demand: Resources) -> str:
    cores = f"{demand.cores / MILLI:g} core{'s' * (demand.cores != MILLI)}"
    if not demand.accelerator_count:
        return f"{cores} and {format_size(demand.memory)}"
    kind = demand.kind.upper()
    part = f"{demand.accelerator_count} {kind}{'s' * (demand.accelerator_count > 1)}"
    part = part if demand.share == MILLI else f"{demand.share / MILLI:.1%} of {part}".replace(".0%", "%")
    return f"{cores}, {format_size(demand.memory)} and {part} with {format_size(demand.accelerator_memory)} free"


def explain_over_quota(demand: Resources, project: ProjectLimits) -> str:
    names = ("cores", "memory", "GPUs", "FPGAs")
    for name, amount, quota in zip(names, demand.totals, project.quota, strict=True):
        if amount > quota:
            limit = format_size(quota) if name == "memory" else f"{quota / MILLI:g}"
            return f"It can never start: it needs {describe_resources(demand)}, and {project.name}'s quota of {name} is {limit}."
    return ""


def explain_too_large(ask: ResourceRequest, room: FreeCapacity) -> str:
    """If no suitable host could hold it, even idle and in working order."""
    demand = ask.resources
    hosts = [host for host in room.hosts if any(each.id in ask.devices for each in (host.cpu, *host.accelerators))]
    for host in hosts:
        whole = [it for it in host.accelerators if it.memory + it.memory_of_others >= demand.accelerator_memory]
        is_enough = host.cores >= demand.cores and host.cpu.memory >= demand.memory
        if is_enough and sum(each.id in ask.devices for each in whole) >= demand.accelerator_count:
            return ""
    return f"It can never start: it needs {describe_resources(demand)}, and no host that suits it offers so much."


def hopeless(ask: ResourceRequest, project: ProjectLimits, room: FreeCapacity) -> str:
    """Why it could not start even if every run ended. Such a run has no place in line."""
    if reason := explain_over_quota(ask.resources, project):
        return reason
    suited = room.usable_devices(ask.devices)
    places = map(int, room.large_enough(ask).nonzero()[0])
    if any(HostCapacity.idle(room.hosts[place]).choose_devices(ask.resources, suited[place]) for place in places):
        return ""
    if reason := explain_too_large(ask, room):
        return reason
    hosts = [
        host for host in room.hosts if host.cores >= ask.resources.cores and host.cpu.memory >= ask.resources.memory
    ]
    devices = [each for host in hosts for each in (host.cpu, *host.accelerators) if each.id in ask.devices]
    if occupied := [each.name for each in devices if each.memory_of_others and not each.unavailable_reason]:
        return f"Waiting for programs outside the pool to free memory on {_list(occupied)}."
    obstacle = next(each for each in reversed(_MENDS) if any(device.unavailable_reason == each for device in devices))
    return (
        f"Waiting for {_list(each.name for each in devices if each.unavailable_reason == obstacle)} {_MENDS[obstacle]}."
    )


def wanted(ask: ResourceRequest, room: FreeCapacity) -> str:
    places = room.large_enough(ask).nonzero()[0]
    names = [room.hosts[place].name for place in places[:_NAMED]]
    return f"Waiting for {describe_resources(ask.resources)} on {_list(names, len(places))}."


def _list(names: Iterable[str], count: int = 0) -> str:
    more = (count or len(names := list(names))) - _NAMED
    return ", ".join(list(names)[:_NAMED]) + (f" or {more:,} more" if more > 0 else "")
