"""Composing an experiment's runs for the pool as it is. The controller, admission and `triga plan` share this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from triga.webapp.experiments.models import Experiment
from triga.webapp.planning.composer.reservations import asks_of
from triga.webapp.planning.composer.search import compose
from triga.webapp.planning.composer.views import Composition, Placement, Workload
from triga.webapp.planning.room import Room
from triga.webapp.planning.suitability import estimated_memory
from triga.webapp.planning.views import WHOLE, Ask, HostView
from triga.webapp.pool import profiles
from triga.workers.pins import FUSED
from triga.workers.problems import BadInput

LONG_SECONDS = 300.0  # by the estimate. A shorter run never waits to be measured


class Fit(NamedTuple):
    placement: Placement
    asks: list[Ask]


class Placer:
    def __init__(self, experiment: Experiment, hosts: Sequence[HostView]) -> None:
        """Raises BadInput where no host has its software."""
        if not experiment.probed:  # it was admitted before there was a composer
            raise BadInput.at("placement", "It has not been tried on a worker. Pause it and resume it.")
        self.experiment = experiment
        self.hosts = profiles.hosts_for(experiment, hosts)
        self.knowledge = profiles.Knowledge(experiment)
        self._ids = {it.name: it.id for host in self.hosts for it in (host.cpu, *host.accelerators)}

    def compose(
        self,
        steps: int,
        room: Room | None,
        most_cores: float = math.inf,
        hosts: Sequence[HostView] | None = None,
        as_if_open: bool = False,
        memory_share: float = 1,
    ) -> Composition:
        """For what is free in `room`, or else for idle hosts. Raises BadInput."""
        asked = self.experiment.spec.resources.cores
        pool = self.knowledge.pool(hosts or self.hosts, room, min(1, asked or 1), as_if_open)
        if memory_share < 1:  # but never less than a fused run takes
            own = estimated_memory(self.experiment.spec, self.experiment.footprint, "gpu")
            sizes = (min(site.memory, max(own, int(site.memory * memory_share))) for site in pool.sites)
            pool = pool._replace(sites=[it._replace(memory=size) for it, size in zip(pool.sites, sizes, strict=True)])
        return compose(self.workload(steps), pool, asked or most_cores)

    def first_that_fits(self, composition: Composition, room: Room) -> Fit | None:
        """The composer counts cores and memory. An accelerator's share is counted here."""
        fits = (Fit(it, asks_of(it, self.workload(0), self._ids)) for it in composition.placements)
        return next((fit for fit in fits if room.fits(fit.asks)), None)

    def for_idle_pool(self, steps: int, most_cores: float, as_if_open: bool = False) -> Fit:
        """Raises BadInput."""
        idle = Room(self.hosts)
        if fit := self.first_that_fits(self.compose(steps, None, most_cores, as_if_open=as_if_open), idle):
            return fit
        raise BadInput.at("placement", "Its roles need more of an accelerator than there is. Put fewer on it.")

    def workload(self, steps: int) -> Workload:
        experiment = self.experiment
        return experiment.traits.workload(experiment.spec, experiment.footprint, steps)


def is_worth_measuring(experiment: Experiment, steps: int) -> bool:
    if not experiment.probed:
        return False
    traits, spec = experiment.traits, experiment.spec
    costs = next(
        iter(traits.estimates(spec, "cpu", ["opencl", "torch"] if spec.backend != "torch" else ["torch"]).values())
    )
    step = costs.alone.inference + traits.env_step + traits.shapes.updates_per_step * costs.alone.learn
    return FUSED not in spec.wishes and steps * step > LONG_SECONDS


def spare_cores(room: Room, hosts: Sequence[HostView]) -> float:
    return sum(max(0, room.free[room.place_of[host.id]].cores) for host in hosts if not host.cpu.obstacle) / WHOLE
