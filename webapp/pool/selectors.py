import json
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models import Count, Prefetch, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from triga.core.board_inventory import BoardInventory
from triga.webapp.accounts.models import Project
from triga.webapp.experiments.models import Attempt, Run
from triga.webapp.experiments.states import State
from triga.webapp.pool.models import Device, Host, obstacle_of
from triga.webapp.scheduling.resources import (
    MILLI,
    NO_QUOTA,
    Allocation,
    Grant,
    HostSoftware,
    PoolDevice,
    PoolHost,
    ProjectLimits,
    Resources,
    ResourceTotals,
)


class ProjectUsage(NamedTuple):
    running: int = 0
    cores: float = 0
    memory: int = 0
    gpus: float = 0
    queued: int = 0


def devices() -> QuerySet[Device]:
    """Each with `live_attempts`: what runs there."""
    live = Prefetch("attempts", Attempt.objects.filter(ended=None).select_related("run"), to_attr="live_attempts")
    return Device.objects.select_related("host").prefetch_related(live).order_by("host__name", "key")


def read_hosts() -> list[PoolHost]:
    """A large pool is read twice a second, so this makes no model of a device, and reads equal lists once."""
    texts = [Cast(name, TextField()) for name in HostSoftware._fields]
    hosts = Host.objects.filter(revoked=False).only("name", "last_seen", "closing", "has_left", "revoked").in_bulk()
    offers = {pk: HostSoftware(*map(_names_in, lists)) for pk, *lists in Host.objects.values_list("pk", *texts)}
    is_open = {pk: host.online and not host.closing for pk, host in hosts.items()}
    cpus, accelerators = {}, defaultdict(list)
    lists = Cast("labels", TextField()), Cast("drivers", TextField())
    columns = ("host", "pk", "key", "kind", "cores", "memory", "memory_of_others", "quarantine", "draining", "enabled")
    for row in Device.objects.filter(present=True).values_list(*columns, *lists, "board"):
        host, pk, key, kind, cores, memory, others, quarantine, draining, enabled, labels, drivers, board = row
        if host not in hosts:
            continue
        others = 0 if kind == "cpu" else min(memory, others)
        obstacle = obstacle_of(is_open[host], quarantine, draining, enabled)
        view = PoolDevice(
            pk,
            f"{hosts[host].name}/{key}",
            kind,
            memory - others,
            obstacle,
            _names_in(labels),
            _names_in(drivers),
            others,
            board and BoardInventory.model_validate(board),
        )
        if kind == "cpu":
            cpus[host] = MILLI * cores, view
        else:
            accelerators[host].append(view)
    return [
        PoolHost(pk, host.name, *cpus[pk], accelerators[pk], offers[pk])
        for pk, host in hosts.items()
        if pk in cpus and pk in offers
    ]


def read_allocations() -> list[Allocation]:
    now, live = timezone.now(), Attempt.objects.filter(ended=None).exclude(convoy__isnull=False, cores=0)
    held = ("kind", "cores", "memory", "share", "accelerator_memory", "device__host", "device", "overtook", "asked")
    rows = live.values_list("run", "run__experiment__project", "run__priority", "created", "then", "lead__then", *held)
    return [
        Allocation(
            run,
            project,
            Resources(cores, memory, kind, int(kind != "cpu"), share, on_device),
            Grant(host, (device,), frozenset(overtook)),
            priority,
            (now - created).total_seconds(),
            is_stopping=bool(then or leads),
            guaranteed=asked and Resources(*asked),
        )
        for run, project, priority, created, then, leads, kind, cores, memory, share, on_device, *where in rows
        for host, device, overtook, asked in [where]
    ]


def project_limits(project: Project) -> ProjectLimits:
    given = (project.quota_cores, project.quota_gigabytes, project.quota_gpus, project.quota_fpgas)
    limits = zip(given, (MILLI, 10**9, MILLI, MILLI), NO_QUOTA, strict=True)
    quota = ResourceTotals(*(none if amount is None else round(amount * unit) for amount, unit, none in limits))
    return ProjectLimits(project.name, project.weight, NO_QUOTA if quota == NO_QUOTA else quota)


def usage_by_project() -> dict[int, ProjectUsage]:
    usage: dict[int, ProjectUsage] = defaultdict(ProjectUsage)
    live = Attempt.objects.filter(ended=None).values_list("run__experiment__project")
    sums = Count("run", distinct=True), Sum("cores"), Sum("memory"), Sum("share", filter=Q(kind="gpu"), default=0)
    for project, count, cores, memory, gpus in live.annotate(*sums[:3], gpus=sums[3]):
        usage[project] = ProjectUsage(count, cores / MILLI, memory, gpus / MILLI)
    queued = Run.objects.filter(state=State.QUEUED).order_by().values_list("experiment__project")
    for project, count in queued.annotate(Count("pk")):
        usage[project] = usage[project]._replace(queued=count)
    return usage


def environment_ids() -> list[str]:
    return sorted({env for host in Host.objects.all() if host.online for env in host.environments})


def own_environment_ids() -> list[str]:
    return sorted({env for host in Host.objects.all() if host.online for env in host.own_environments})


def algorithm_names() -> list[str]:
    return sorted({name for algorithms in Host.objects.values_list("algorithms", flat=True) for name in algorithms})


def plugin_schemas() -> dict[str, Any]:
    return {name: schema for host in Host.objects.all() if host.online for name, schema in host.schemas.items()}


@lru_cache(maxsize=1024)
def _names_in(text: str) -> frozenset[str]:
    return frozenset(json.loads(text))
