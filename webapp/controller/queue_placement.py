"""The composer's part in one pass of dispatch.

A run that may be fused queues for one device, like any other. Once it has that, it is composed for the room that is
spare. A run that must be split is composed first, and queues for all of its devices at once.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from triga.core.errors import BadInput
from triga.webapp.experiments.launching import placing, profiles
from triga.webapp.experiments.launching.placing import FittedPlacement, Placer
from triga.webapp.experiments.models import Experiment
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.fair_share.shares import Shares
from triga.webapp.scheduling.placement.types import Placement
from triga.webapp.scheduling.resources import (
    MILLI,
    Decisions,
    Grant,
    PendingJob,
    PoolHost,
    QueueStatus,
    ResourceRequest,
    Resources,
    SchedulerInput,
)

_SECONDS = 0.15  # of a pass, which holds the database. Runs past that start fused, where the scheduler put them
_MOST_MEASURED, _MOST_SPLIT = 4, 16  # experiments in a pass
_NOTHING = Resources(0, 0)


class Pending(NamedTuple):
    experiment: int
    steps: int  # that are left
    has_restarted: bool
    in_study: bool  # which measures and places by its own plan


class Start(NamedTuple):
    pieces: list[tuple[Resources, Grant]]  # for each role
    placement: Placement | None = None
    asked: Sequence[Resources] = ()  # of each piece, where the run takes more because it is idle


class Composer:
    def __init__(self, situation: SchedulerInput, pending: Mapping[int, Pending]) -> None:
        """`pending` is in the order of the queue."""
        self._situation, self._pending = situation, pending
        self._placers: dict[int, Placer] = {}
        self._fits: dict[int, FittedPlacement] = {}
        self._experiments: dict[int, Experiment] = {}

    def being_measured(self) -> dict[int, QueueStatus]:
        room, held, awaited = None, {}, dict[int, bool]()
        for run, row in self._pending.items():
            if row.in_study:
                continue
            if row.experiment not in awaited:
                if len(awaited) == _MOST_MEASURED:
                    continue
                awaited[row.experiment] = False
                if placing.is_worth_profiling(experiment := self._experiment(row.experiment), row.steps):
                    with contextlib.suppress(BadInput):
                        awaited[row.experiment] = profiles.request_missing(experiment, room := room or self._room())
            if awaited[row.experiment]:
                held[run] = QueueStatus(
                    "The devices are being measured for its shapes. That is done once, in a minute or so."
                )
        return held

    def split(self, runs: Sequence[int]) -> tuple[dict[int, list[ResourceRequest]], dict[int, QueueStatus]]:
        """For runs that must be: on room that is free, or else on room that they will wait for."""
        asks, waits, room = {}, {}, self._room()
        lasting: dict[int, FittedPlacement | QueueStatus] = {}
        for run in runs:
            row = self._pending[run]
            if row.experiment not in lasting and len(self._placers) >= _MOST_SPLIT:
                lasting.setdefault(row.experiment, QueueStatus("Waiting behind other runs that are split."))
            if not (found := lasting.get(row.experiment)):
                found = self._split(row, room, lasting)
            if isinstance(found, QueueStatus):
                waits[run] = found
            else:
                self._fits[run], asks[run] = found, found.requests
        return asks, waits

    def starts(
        self, decisions: Decisions, waiting: Mapping[int, PendingJob], most: int, as_granted: Collection[int] = ()
    ) -> dict[int, Start]:
        chosen, room = list(decisions.start)[:most], self._room()
        shares = Shares(self._situation.projects, room.pool_totals(), self._situation.allocations)
        starts = {}
        for run, grant in decisions.start.items():
            asks = (waiting[run].request, *waiting[run].other_requests)
            grants = (
                [it._replace(overtook=grant.overtook) for it in room.grants_for(asks)] if run in self._fits else [grant]
            )
            pieces = [(ask.resources, each) for ask, each in zip(asks, grants, strict=True)]
            starts[run] = self._split_start(run, pieces) if run in self._fits else Start(pieces)
            _hold(starts[run], waiting[run].project, room, shares)
        is_quiet = not any(wait.position for wait in decisions.wait.values()) and len(chosen) == len(starts)
        is_quiet = is_quiet and not profiles.under_way().exists()  # they are being timed on the idle cores
        deadline, fused = (
            time.perf_counter() + _SECONDS,
            [run for run in chosen if run not in self._fits and run not in as_granted],
        )
        for left, run in zip(range(len(fused), 0, -1), fused, strict=True):
            if time.perf_counter() > deadline:
                break
            _hold(starts[run], waiting[run].project, room, shares, release=True)
            with contextlib.suppress(BadInput):
                starts[run] = self._widened(waiting[run], starts[run], room, shares, left if is_quiet else 0)
            _hold(starts[run], waiting[run].project, room, shares)
        return {run: starts[run] for run in chosen}

    def _split_start(self, run: int, pieces: list[tuple[Resources, Grant]]) -> Start:
        """With its cores left open, it has a right to one on each of its hosts."""
        held: Counter[int] = Counter()
        for demand, grant in pieces:
            held[grant.host] += demand.cores
        spec = self._experiment(self._pending[run].experiment).spec
        asked = [it._replace(cores=it.cores * MILLI // max(MILLI, held[grant.host])) for it, grant in pieces]
        return Start(
            pieces, self._fits[run].placement, () if spec.resources.cores or max(held.values()) <= MILLI else asked
        )

    def _split(
        self, row: Pending, room: FreeCapacity, lasting: dict[int, FittedPlacement | QueueStatus]
    ) -> FittedPlacement | QueueStatus:
        try:
            placer = self._placer(row.experiment)
            quota = self._situation.projects[placer.experiment.project_id].quota.cores / MILLI
            most = min(quota, max(2, placing.spare_cores(room, placer.hosts) // len(self._pending)))
            with contextlib.suppress(BadInput):
                if fit := placer.first_that_fits(placer.compose(row.steps, room, most), room):
                    for ask, grant in zip(fit.requests, room.grants_for(fit.requests), strict=True):
                        room.reserve(ask.resources, grant)
                    return fit
            lasting[row.experiment] = placer.for_idle_pool(row.steps, most)
        except BadInput as error:
            lasting[row.experiment] = QueueStatus(error.problems[0].message)
        return lasting[row.experiment]

    def _widened(self, waiting: PendingJob, start: Start, room: FreeCapacity, shares: Shares, sharers: int) -> Start:
        """`sharers` divide the spare cores. With none, others are waiting, and it stays within what it was granted."""
        ((demand, grant),), row = start.pieces, self._pending[waiting.run]
        placer, own = self._placer(row.experiment), room.hosts[room.host_index[grant.host]]
        hosts: list[PoolHost] = [own._replace(accelerators=[it for it in own.accelerators if it.id in grant.devices])]
        most = demand.cores / MILLI
        if sharers:
            linked = placer.costs.linked_hosts if not row.has_restarted else set()  # a link may have been the cause
            hosts = [own, *(it for it in placer.hosts if {it.name, own.name} <= linked and it.id != own.id)]
            most = max(
                most, min(placing.spare_cores(room, hosts) // sharers, shares.cores_left(waiting.project) // MILLI)
            )
        share = 1 / sharers if sharers else demand.cores / own.cores
        if not (fit := placer.first_that_fits(placer.compose(row.steps, room, most, hosts, memory_share=share), room)):
            return start
        grants = [it._replace(overtook=grant.overtook) for it in room.grants_for(fit.requests)]
        cores = sum(ask.resources.cores for ask in fit.requests)
        if fit.placement.is_fused and grants == [grant] and cores <= demand.cores:
            return start._replace(placement=fit.placement)
        if not shares.allows(waiting.project, Resources.combine(ask.resources for ask in fit.requests)):
            return start
        pieces = [(ask.resources, it) for ask, it in zip(fit.requests, grants, strict=True)]
        return Start(pieces, fit.placement, [demand, *[_NOTHING] * (len(pieces) - 1)])

    def _room(self) -> FreeCapacity:
        return FreeCapacity.after(self._situation.hosts, self._situation.allocations)

    def _experiment(self, pk: int) -> Experiment:
        if pk not in self._experiments:
            self._experiments[pk] = Experiment.objects.select_related("project", "code").get(pk=pk)
        return self._experiments[pk]

    def _placer(self, experiment: int) -> Placer:
        if experiment not in self._placers:
            self._placers[experiment] = Placer(self._experiment(experiment), self._situation.hosts)
        return self._placers[experiment]


def _hold(start: Start, project: int, room: FreeCapacity, shares: Shares, release: bool = False) -> None:
    for demand, grant in start.pieces:
        signed = demand.negated if release else demand
        room.reserve(signed, grant)
        shares.add(project, signed)
