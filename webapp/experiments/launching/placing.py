"""Composing an experiment's runs for the pool as it is. The controller, admission and `triga plan` share this."""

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

LONG_RUN_SECONDS = 300.0  # by the estimate. A shorter run never waits to be measured


class FittedPlacement(NamedTuple):
    placement: Placement
    requests: list[ResourceRequest]


class Placer:
    def __init__(self, experiment: Experiment, hosts: Sequence[PoolHost]) -> None:
        """Raises BadInput where no host has its software."""
        if not experiment.probed:  # it was admitted before there was a composer
            raise BadInput.at("placement", "It has not been tried on a worker. Pause it and resume it.")
        self.experiment = experiment
        self.hosts = profiles.hosts_with_software(experiment, hosts)
        self.costs = profiles.MeasuredCosts(experiment)
        self._ids = {it.name: it.id for host in self.hosts for it in (host.cpu, *host.accelerators)}

    def compose(
        self,
        steps: int,
        room: FreeCapacity | None,
        most_cores: float = math.inf,
        hosts: Sequence[PoolHost] | None = None,
        as_if_open: bool = False,
        memory_share: float = 1,
    ) -> Composition:
        """For what is free in `room`, or else for idle hosts. Raises BadInput."""
        asked = self.experiment.spec.resources.cores
        pool = self.costs.profiled_pool(hosts or self.hosts, room, min(1, asked or 1), as_if_open)
        if memory_share < 1:  # but never less than a fused run takes
            own = estimate_memory(self.experiment.spec, self.experiment.footprint, "gpu")
            sizes = (min(site.memory, max(own, int(site.memory * memory_share))) for site in pool.devices)
            pool = pool._replace(
                devices=[it._replace(memory=size) for it, size in zip(pool.devices, sizes, strict=True)]
            )
        return compose(self.workload(steps), pool, asked or most_cores)

    def first_that_fits(self, composition: Composition, room: FreeCapacity) -> FittedPlacement | None:
        """The composer counts cores and memory. An accelerator's share is counted here."""
        fits = (
            FittedPlacement(it, requests_for_placement(it, self.workload(0), self._ids))
            for it in composition.placements
        )
        return next((fit for fit in fits if room.fits(fit.requests)), None)

    def for_idle_pool(self, steps: int, most_cores: float, as_if_open: bool = False) -> FittedPlacement:
        """Raises BadInput."""
        idle = FreeCapacity(self.hosts)
        if fit := self.first_that_fits(self.compose(steps, None, most_cores, as_if_open=as_if_open), idle):
            return fit
        raise BadInput.at("placement", "Its roles need more of an accelerator than there is. Put fewer on it.")

    def workload(self, steps: int) -> Workload:
        experiment = self.experiment
        return experiment.traits.to_workload(experiment.spec, experiment.footprint, steps)


def is_worth_profiling(experiment: Experiment, steps: int) -> bool:
    if not experiment.probed:
        return False
    traits, spec = experiment.traits, experiment.spec
    costs = next(
        iter(traits.estimate_costs(spec, "cpu", ["opencl", "torch"] if spec.backend != "torch" else ["torch"]).values())
    )
    step = costs.alone.inference + traits.env_step + traits.shapes.updates_per_step * costs.alone.learn
    return FUSED not in spec.constraints and steps * step > LONG_RUN_SECONDS


def spare_cores(room: FreeCapacity, hosts: Sequence[PoolHost]) -> float:
    return (
        sum(max(0, room.per_host[room.host_index[host.id]].cores) for host in hosts if not host.cpu.unavailable_reason)
        / MILLI
    )
