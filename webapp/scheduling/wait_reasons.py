"""The messages that say why a run is not starting."""

from collections.abc import Iterator, Sequence

from triga.core.units import format_size
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.resources import MILLI, PoolDevice, ProjectLimits, ResourceRequest, Resources

# For each reason that a device is unavailable, the change that a run waits for. The first that applies is shown.
_AWAITED_CHANGES = {
    "quarantined": "to be released from quarantine",
    "draining": "to stop draining",
    "disabled": "to be enabled",
    "offline": "to come online",
}
_MAX_NAMES = 3


def describe_resources(resources: Resources) -> str:
    cores = "1 core" if resources.cores == MILLI else f"{resources.cores / MILLI:g} cores"
    memory = format_size(resources.memory)
    if not resources.accelerator_count:
        return f"{cores} and {memory}"
    accelerators = f"{resources.accelerator_count} {resources.kind.upper()}"
    if resources.accelerator_count > 1:
        accelerators += "s"
    if resources.share != MILLI:
        accelerators = f"{resources.share / MILLI:.1%} of {accelerators}".replace(".0%", "%")
    return f"{cores}, {memory} and {accelerators} with {format_size(resources.accelerator_memory)} free"


def explain_over_quota(resources: Resources, project: ProjectLimits) -> str:
    """Returns an empty string unless the resources alone exceed the project's quota."""
    for name, amount, quota in zip(("cores", "memory", "GPUs", "FPGAs"), resources.totals, project.quota, strict=True):
        if amount > quota:
            limit = format_size(quota) if name == "memory" else f"{quota / MILLI:g}"
            needs = describe_resources(resources)
            return f"It can never start: it needs {needs}, and {project.name}'s quota of {name} is {limit}."
    return ""


def explain_too_large(request: ResourceRequest, capacity: FreeCapacity) -> str:
    """Returns an empty string if a feasible host could hold the request when it is idle and available."""
    resources = request.resources
    for devices in _feasible_devices_by_host(request, capacity):
        with_memory = sum(device.memory + device.memory_of_others >= resources.accelerator_memory for device in devices)
        # The shares of a split run's roles can add up to more than the accelerator that they are all on.
        if devices and with_memory >= resources.accelerator_count and resources.share <= MILLI:
            return ""
    return f"It can never start: it needs {describe_resources(resources)}, and no host that suits it offers so much."


def explain_unschedulable(request: ResourceRequest, project: ProjectLimits, capacity: FreeCapacity) -> str:
    """Says why a job could not start even if every run ended, or returns an empty string."""
    resources = request.resources
    if reason := explain_over_quota(resources, project):
        return reason
    usable = capacity.usable_devices(request.devices)
    for index in capacity.large_enough(request).nonzero()[0].tolist():
        if HostCapacity.idle(capacity.hosts[index]).choose_devices(resources, usable[index]):
            return ""
    if reason := explain_too_large(request, capacity):
        return reason
    devices = [device for on_host in _feasible_devices_by_host(request, capacity) for device in on_host]
    if occupied := [device.name for device in devices if device.memory_of_others and not device.unavailable_reason]:
        return f"Waiting for programs outside the pool to free memory on {_join_names(occupied, len(occupied))}."
    reasons = {device.unavailable_reason for device in devices}
    reason = next(reason for reason in _AWAITED_CHANGES if reason in reasons)
    names = [device.name for device in devices if device.unavailable_reason == reason]
    return f"Waiting for {_join_names(names, len(names))} {_AWAITED_CHANGES[reason]}."


def explain_no_capacity(request: ResourceRequest, capacity: FreeCapacity) -> str:
    indices = capacity.large_enough(request).nonzero()[0]
    names = [capacity.hosts[index].name for index in indices[:_MAX_NAMES]]
    return f"Waiting for {describe_resources(request.resources)} on {_join_names(names, len(indices))}."


def _feasible_devices_by_host(request: ResourceRequest, capacity: FreeCapacity) -> Iterator[list[PoolDevice]]:
    """Skips the hosts that have too few cores or too little memory even when they are idle."""
    for host in capacity.hosts:
        if host.cores >= request.resources.cores and host.cpu.memory >= request.resources.memory:
            yield [device for device in host.devices if device.id in request.devices]


def _join_names(names: Sequence[str], total: int) -> str:
    shown = ", ".join(names[:_MAX_NAMES])
    return f"{shown} or {total - _MAX_NAMES:,} more" if total > _MAX_NAMES else shown
