"""Reads the resources that live attempts hold, for the scheduler and the pages."""

from collections import defaultdict
from typing import NamedTuple

from django.db.models import Count, Q, Sum
from django.utils import timezone

from triga.webapp.experiments.models import Attempt, Run
from triga.webapp.experiments.states import State
from triga.webapp.scheduling.jobs import Allocation, Grant
from triga.webapp.scheduling.resources import MILLI, Resources


class ProjectUsage(NamedTuple):
    running: int = 0
    cores: float = 0
    memory: int = 0
    gpus: float = 0
    queued: int = 0


def read_allocations() -> list[Allocation]:
    """A batch has one allocation, which belongs to the run that holds its resources."""
    now, attempts = timezone.now(), Attempt.objects.filter(ended=None).exclude(batch_key__isnull=False, cores=0)
    rows = attempts.values_list(
        *("run", "run__experiment__project", "run__priority", "created", "next_state", "coordinator__next_state"),
        *("kind", "cores", "memory", "share", "accelerator_memory", "device__host", "device", "overtook", "guaranteed"),
        named=True,
    )
    return [
        Allocation(
            row.run,
            row.run__experiment__project,
            Resources(
                row.cores, row.memory, row.kind, 0 if row.kind == "cpu" else 1, row.share, row.accelerator_memory
            ),
            Grant(row.device__host, (row.device,), frozenset(row.overtook)),
            row.run__priority,
            (now - row.created).total_seconds(),
            is_stopping=bool(row.next_state or row.coordinator__next_state),
            guaranteed=Resources(*row.guaranteed) if row.guaranteed else None,
        )
        for row in rows
    ]


def usage_by_project() -> dict[int, ProjectUsage]:
    usage: dict[int, ProjectUsage] = defaultdict(ProjectUsage)
    live = Attempt.objects.filter(ended=None).values_list("run__experiment__project")
    gpu_shares = Sum("share", filter=Q(kind="gpu"), default=0)
    totals = live.annotate(Count("run", distinct=True), Sum("cores"), Sum("memory"), gpus=gpu_shares)
    for project, count, cores, memory, gpus in totals:
        usage[project] = ProjectUsage(count, cores / MILLI, memory, gpus / MILLI)
    queued = Run.objects.filter(state=State.QUEUED).order_by().values_list("experiment__project")
    for project, count in queued.annotate(Count("pk")):
        usage[project] = usage[project]._replace(queued=count)
    return usage
