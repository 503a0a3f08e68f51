"""Turns queued runs into the pending jobs that the scheduler takes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from django.db.models import Max
from django.db.models.functions import Coalesce
from django.utils import timezone

from triga.core.errors import Problem
from triga.core.spec import Spec
from triga.webapp.controller import batching
from triga.webapp.controller.queue_placement import QueuePlacer
from triga.webapp.controller.queued_runs import QueuedRun
from triga.webapp.experiments.launching import pinning
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.scheduling.feasibility import MUST_SPLIT, FeasibilityChecker, FeasibleDevices, intern_devices
from triga.webapp.scheduling.jobs import PendingJob, QueueStatus
from triga.webapp.scheduling.resources import MILLI, SHORT_RUNS_PER_CORE, PoolHost, ResourceRequest, Resources


class PendingJobs(NamedTuple):
    jobs: dict[int, PendingJob]
    withheld: dict[int, QueueStatus]  # the runs that the scheduler is not shown, with the reasons
    batched_with: dict[int, list[int]]  # for the first run of each batch, the others


def build_jobs(queue: Mapping[int, QueuedRun], hosts: Sequence[PoolHost], placer: QueuePlacer) -> PendingJobs:
    feasibility, hosts_by_id = _check_feasibility(queue, hosts), {host.id: host for host in hosts}
    jobs, withheld = {}, placer.hold_for_profiling()
    split_runs, batchable = [], {}
    for run, queued in queue.items():
        if run in withheld:
            continue
        spec, feasible = feasibility[queued.requirements_digest]
        if feasible is MUST_SPLIT:
            split_runs.append(run)
        elif isinstance(feasible, Problem):
            withheld[run] = QueueStatus(feasible.message)
        else:
            request = _adjust_request(feasible.build_request(spec, queued.footprint), queued, hosts_by_id)
            jobs[run] = _build_job(run, queued, request)
            if spec.together is True or (spec.together and feasible.kind == "gpu" and not queued.in_study):
                batchable[run] = feasible

    batched_with = {}
    for (first, *others), request in batching.form_batches(queue, batchable):
        jobs[first], batched_with[first] = jobs[first]._replace(request=request), others
        for run in others:
            del jobs[run]

    for run, placed in placer.place_split_runs(split_runs).items():
        if isinstance(placed, QueueStatus):
            withheld[run] = placed
        else:
            jobs[run] = _build_job(run, queue[run], *placed.requests)
    return PendingJobs(jobs, withheld, batched_with)


def _build_job(run: int, queued: QueuedRun, request: ResourceRequest, *others: ResourceRequest) -> PendingJob:
    wait_seconds = _seconds_in_queue(run) if request.bitstreams else 0
    return PendingJob(run, queued.project, request, queued.priority, queued.awaits_preemption, others, wait_seconds)


def _check_feasibility(
    queue: Mapping[int, QueuedRun], hosts: Sequence[PoolHost]
) -> dict[str, tuple[Spec, FeasibleDevices | Problem]]:
    """Checks one experiment for each digest of requirements, and returns its spec with the result."""
    examples = {queued.requirements_digest: queued.experiment for queued in queue.values()}
    checker, results = FeasibilityChecker(hosts), {}
    for experiment in Experiment.objects.select_related("project", "module_snapshot").filter(pk__in=examples.values()):
        spec = experiment.spec
        result = pinning.explain_revoked_pin(spec.placement, hosts) or checker.find_devices(
            spec,
            experiment.code_project,
            experiment.board_requirements,
            experiment.module_digest,
            experiment.may_need_torch,
        )
        results[experiment.requirements_digest] = spec, result
    return results


def _adjust_request(request: ResourceRequest, queued: QueuedRun, hosts: Mapping[int, PoolHost]) -> ResourceRequest:
    if queued.is_short:  # Short runs take turns on a core, and with its memory.
        part = Resources(MILLI // SHORT_RUNS_PER_CORE, request.resources.memory // SHORT_RUNS_PER_CORE)
        request = request._replace(resources=part)
    if queued.avoided_host and queued.avoided_host in hosts:
        avoided = {device.id for device in hosts[queued.avoided_host].devices}
        return request._replace(preferred=intern_devices(request.preferred - avoided or request.devices - avoided))
    if queued.planned_device in request.devices:
        return request._replace(preferred=intern_devices(frozenset([queued.planned_device])))
    return request


def _seconds_in_queue(run: int) -> float:
    times = Run.objects.filter(pk=run).aggregate(since=Coalesce(Max("transitions__time"), Max("experiment__created")))
    return float((timezone.now() - times["since"]).total_seconds())
