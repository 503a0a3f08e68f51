"""Runs the composer for one experiment on the current pool. The controller, admission and `triga plan` share this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Experiment
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.feasibility import estimate_memory
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.resource_requests import requests_for_placement
from triga.webapp.scheduling.placement.types import Composition, Placement, Workload
from triga.webapp.scheduling.resources import MILLI, PoolHost, ResourceRequest

LONG_RUN_SECONDS = 300.0  # A run that is estimated to be shorter never waits for its devices to be profiled.


class FittedPlacement(NamedTuple):
    placement: Placement
    requests: list[ResourceRequest]


class Placer:
    def __init__(self, experiment: Experiment, hosts: Sequence[PoolHost]) -> None:
        """Raises BadInput if no host has the experiment's software."""
        if not experiment.probed_workload:  # It was admitted before Triga had a composer.
            raise BadInput.at("placement", "It has not been tried on a worker. Pause it and resume it.")
        self.experiment = experiment
        self.hosts = profiles.hosts_with_software(experiment, hosts)
        self.costs = profiles.MeasuredCosts(experiment)
        self._device_ids = {device.name: device.id for host in self.hosts for device in host.devices}

    def compose(
        self,
        steps: int,
        capacity: FreeCapacity | None,
        max_cores: float = math.inf,
        hosts: Sequence[PoolHost] | None = None,
        as_if_open: bool = False,
        memory_share: float = 1,
    ) -> Composition:
        """Composes for the free capacity or, if that is None, for idle hosts. Raises BadInput."""
        requested_cores = self.experiment.spec.resources.cores
        pool = self.costs.profiled_pool(hosts or self.hosts, capacity, min(1, requested_cores or 1), as_if_open)
        if memory_share < 1:
            fused_memory = estimate_memory(self.experiment.spec, self.experiment.footprint, "gpu")
            devices = []
            for device in pool.devices:
                memory = max(fused_memory, int(device.memory * memory_share))
                devices.append(device._replace(memory=min(device.memory, memory)))
            pool = pool._replace(devices=devices)
        return compose(self.workload(steps), pool, requested_cores or max_cores)

    def first_that_fits(self, composition: Composition, capacity: FreeCapacity) -> FittedPlacement | None:
        """The composer has checked cores and memory. This also checks the shares of accelerators."""
        for placement in composition.placements:
            requests = requests_for_placement(placement, self.workload(0), self._device_ids)
            if capacity.fits(requests):
                return FittedPlacement(placement, requests)
        return None

    def for_idle_pool(self, steps: int, max_cores: float, as_if_open: bool = False) -> FittedPlacement:
        """Returns the best placement if nothing else were running. Raises BadInput."""
        composition = self.compose(steps, None, max_cores, as_if_open=as_if_open)
        fitted = self.first_that_fits(composition, FreeCapacity(self.hosts))
        if fitted is None:
            raise BadInput.at("placement", "Its roles need more of an accelerator than there is. Put fewer on it.")
        return fitted

    def workload(self, steps: int) -> Workload:
        return self.experiment.workload.to_workload(self.experiment.spec, self.experiment.footprint, steps)


def is_worth_profiling(experiment: Experiment, steps: int) -> bool:
    if not experiment.probed_workload:
        return False
    workload, spec = experiment.workload, experiment.spec
    backends = ["torch"] if spec.backend == "torch" else ["opencl", "torch"]
    costs = next(iter(workload.estimate_costs(spec, "cpu", backends).values()))
    seconds_per_step = costs.alone.inference + workload.env_step + workload.shapes.updates_per_step * costs.alone.learn
    return FUSED not in spec.constraints and steps * seconds_per_step > LONG_RUN_SECONDS


def spare_cores(capacity: FreeCapacity, hosts: Sequence[PoolHost]) -> float:
    available = [host for host in hosts if not host.cpu.unavailable_reason]
    return sum(max(0, capacity.per_host[capacity.host_index[host.id]].cores) for host in available) / MILLI
