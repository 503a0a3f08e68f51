"""What each project holds, beside its weight and its quota."""

from collections.abc import Iterable, Mapping

from triga.webapp.scheduling.resources import NO_QUOTA, Allocation, ProjectLimits, Resources, ResourceTotals


class Shares:
    def __init__(
        self, projects: Mapping[int, ProjectLimits], total: ResourceTotals, running: Iterable[Allocation]
    ) -> None:
        self.projects = projects
        self._per_unit = [1 / each if each else 0.0 for each in total]
        self._held = {project: [0.0] * len(total) for project in projects}
        self._leaving = {project: [0.0] * len(total) for project in projects}
        for each in running:
            self.add(each.project, each.resources)

    def add(self, project: int, demand: Resources) -> None:
        held = self._held[project]
        for index, amount in enumerate(demand.totals):
            held[index] += amount

    def release(self, project: int, demand: Resources) -> None:
        """For a run that is making room. It counts against the quota until it has gone."""
        for index, amount in enumerate(demand.totals):
            self._held[project][index] -= amount
            self._leaving[project][index] += amount

    def dominant(self, project: int, *changes: tuple[Resources, int]) -> float:
        """Its largest share of any resource, for its weight, after adding or removing demands."""
        held = self._held[project]
        for demand, sign in changes:
            held = [each + sign * amount for each, amount in zip(held, demand.totals, strict=True)]
        return max(map(float.__mul__, held, self._per_unit)) / self.projects[project].weight

    def cores_left(self, project: int) -> float:
        return min(1e18, self.projects[project].quota.cores - self._held[project][0] - self._leaving[project][0])

    def allows(self, project: int, demand: Resources, *released: Resources) -> bool:
        """A quota that is already passed holds up only the runs that would add to it."""
        if self.projects[project].quota is NO_QUOTA:
            return True
        held = list(map(float.__add__, self._held[project], self._leaving[project]))
        for other in released:
            held = [each - amount for each, amount in zip(held, other.totals, strict=True)]
        limits = zip(held, demand.totals, self.projects[project].quota, strict=True)
        return all(each + amount <= quota or not amount for each, amount, quota in limits)
