"""Tracks the resources that each project holds, against its weight and its quota."""

import operator
from collections.abc import Iterable, Mapping

from triga.webapp.scheduling.jobs import Allocation
from triga.webapp.scheduling.resources import NO_QUOTA, ProjectLimits, Resources, ResourceTotals


class ProjectShares:
    def __init__(
        self, projects: Mapping[int, ProjectLimits], pool: ResourceTotals, allocations: Iterable[Allocation]
    ) -> None:
        self.projects = projects
        # These lists are in the order of ResourceTotals' fields.
        self._share_per_unit = [1 / total if total else 0.0 for total in pool]
        self._held = {project: [0.0] * len(pool) for project in projects}
        self._preempted = {project: [0.0] * len(pool) for project in projects}
        for allocation in allocations:
            self.add(allocation.project, allocation.resources)

    def add(self, project: int, resources: Resources) -> None:
        for index, amount in enumerate(resources.totals):
            self._held[project][index] += amount

    def mark_preempted(self, project: int, resources: Resources) -> None:
        """The resources leave the project's share at once, but count against its quota until the run has stopped."""
        for index, amount in enumerate(resources.totals):
            self._held[project][index] -= amount
            self._preempted[project][index] += amount

    def dominant_share(self, project: int, *added: Resources) -> float:
        """Returns the project's largest share of any resource, divided by its weight."""
        held = self._held[project]
        for resources in added:
            held = list(map(operator.add, held, resources.totals))
        return float(max(map(operator.mul, held, self._share_per_unit)) / self.projects[project].weight)

    def cores_left(self, project: int) -> float:
        """The result is finite even with no quota, so that it can be floored."""
        return min(1e18, self.projects[project].quota.cores - self._held[project][0] - self._preempted[project][0])

    def is_within_quota(self, project: int, resources: Resources, *released: Resources) -> bool:
        """A quota that is already exceeded holds up only the runs that need that resource."""
        if self.projects[project].quota is NO_QUOTA:
            return True
        held = list(map(operator.add, self._held[project], self._preempted[project]))
        for freed in released:
            held = list(map(operator.sub, held, freed.totals))
        limits = zip(held, resources.totals, self.projects[project].quota, strict=True)
        return all(used + amount <= quota or not amount for used, amount, quota in limits)
