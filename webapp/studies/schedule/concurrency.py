"""Works out how many runs a study may have at once on each device."""

from collections import Counter
from typing import NamedTuple

from triga.webapp.accounts.models import Project
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.runs.allocations import read_allocations
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.resources import PoolHost, Resources
from triga.webapp.studies.models import Study, StudyState
from triga.webapp.studies.schedule.forecasts import StepForecast

MAX_CONCURRENT_RUNS = 256


class _Opening(NamedTuple):
    """The capacity for one run on a device. Free openings sort first, and then the fastest."""

    is_taken: bool
    slowdown: float  # relative to the fastest device
    device: int
    cores: int


def concurrency_by_device(study: Study, hosts: list[PoolHost], forecasts: list[StepForecast]) -> Counter[int]:
    """A study gets the capacity that other work leaves free, or its part of its project's fair share if that is more.

    While other projects have runs in the queue, it gets that part alone. The fastest devices come first.
    """
    other_runs = Run.objects.filter(state__in=ACTIVE_STATES).exclude(experiment__project=study.project_id)
    other_projects = Project.objects.filter(pk__in=other_runs.values("experiment__project"))
    project = selectors.project_limits(study.project)
    total_weight = project.weight + sum(other_projects.values_list("weight", flat=True))
    project_cores = min(project.quota.cores, FreeCapacity(hosts).pool_totals().cores * project.weight / total_weight)
    running_studies = study.project.studies.filter(state=StudyState.RUNNING).count()
    fair_cores = project_cores / max(1, running_studies)
    is_contended = running_studies > 1 or other_runs.filter(state=State.QUEUED, study_control__is_held=False).exists()
    max_cores = fair_cores if is_contended else project.quota.cores

    concurrency: Counter[int] = Counter()
    cores = 0
    for opening in sorted(_find_openings(study, hosts, forecasts))[:MAX_CONCURRENT_RUNS]:
        cores += opening.cores
        limit = fair_cores if opening.is_taken else max_cores
        if cores <= limit or not concurrency:
            concurrency[opening.device] += 1
    for forecast in forecasts:  # Each step needs at least one device that suits it.
        seconds = forecast.seconds_per_step
        if seconds and concurrency.keys().isdisjoint(seconds):
            concurrency[min(seconds, key=seconds.__getitem__)] = 1
    return concurrency


def _find_openings(study: Study, hosts: list[PoolHost], forecasts: list[StepForecast]) -> list[_Opening]:
    study_runs = Run.objects.filter(experiment__trial__step__study=study, state__in=ACTIVE_STATES)
    run_ids = set(study_runs.values_list("pk", flat=True))
    idle_pool = FreeCapacity(hosts)
    other_allocations = [allocation for allocation in read_allocations() if allocation.run not in run_ids]
    busy_pool = FreeCapacity.after(hosts, other_allocations)
    openings: list[_Opening] = []
    for host in hosts:
        for device in (host.cpu, *host.accelerators):
            suited = [forecast for forecast in forecasts if device.id in forecast.seconds_per_step]
            if not suited:
                continue
            requests = [forecast.resources for forecast in suited]
            resources = max(requests, key=lambda request: (request.share, request.cores))
            slowdown = min(forecast.slowdown_on(device.id) for forecast in suited)
            free = _count_fitting(busy_pool, host, device.id, resources)
            for index in range(_count_fitting(idle_pool, host, device.id, resources)):
                openings.append(_Opening(index >= free, slowdown, device.id, resources.cores))
    return openings


def _count_fitting(capacity: FreeCapacity, host: PoolHost, device: int, resources: Resources) -> int:
    free = capacity.per_host[capacity.host_index[host.id]].copy()
    if device == host.cpu.id:
        resources = Resources(resources.cores, resources.memory)
    count = 0
    while count < MAX_CONCURRENT_RUNS and free.choose_devices(resources, [device]):
        free.reserve(resources, [device])
        count += 1
    return count
