from collections import defaultdict
from typing import Any, NamedTuple

from django.db.models import Count, Prefetch, Q, QuerySet, Sum

from triga.webapp.accounts.models import Project
from triga.webapp.experiments.models import Attempt, Run
from triga.webapp.experiments.states import State
from triga.webapp.planning.views import NO_QUOTA, WHOLE, Amounts, DeviceView, HostView, Offer, ProjectView
from triga.webapp.pool.models import Device, Host


class Usage(NamedTuple):
    running: int = 0
    cores: float = 0
    memory: int = 0
    gpus: float = 0
    queued: int = 0


def devices() -> QuerySet[Device]:
    """Each with `live_attempts`: what runs there."""
    live = Prefetch("attempts", Attempt.objects.filter(ended=None).select_related("run"), to_attr="live_attempts")
    return Device.objects.select_related("host").prefetch_related(live).order_by("host__name", "key")


def pool_view() -> list[HostView]:
    views = []
    offers: dict[Offer, Offer] = {}  # most hosts have the same
    for host in Host.objects.filter(revoked=False).defer("schemas").prefetch_related("devices"):
        present = [device for device in host.devices.all() if device.present]
        if cpu := next((device for device in present if device.kind == "cpu"), None):
            offer = Offer(*(frozenset(getattr(host, name)) for name in Offer._fields))
            accelerators = [_view(device) for device in present if device.kind != "cpu"]
            offer = offers.setdefault(offer, offer)
            views.append(HostView(host.pk, host.name, WHOLE * cpu.cores, _view(cpu), accelerators, offer))
    return views


def project_view(project: Project) -> ProjectView:
    given = (project.quota_cores, project.quota_gigabytes, project.quota_gpus, project.quota_fpgas)
    limits = zip(given, (WHOLE, 10**9, WHOLE, WHOLE), NO_QUOTA, strict=True)
    quota = Amounts(*(none if amount is None else round(amount * unit) for amount, unit, none in limits))
    return ProjectView(project.name, project.weight, NO_QUOTA if quota == NO_QUOTA else quota)


def usage_by_project() -> dict[int, Usage]:
    usage: dict[int, Usage] = defaultdict(Usage)
    live = Attempt.objects.filter(ended=None).values_list("run__experiment__project")
    sums = Count("pk"), Sum("cores"), Sum("memory"), Sum("share", filter=Q(kind="gpu"), default=0)
    for project, count, cores, memory, gpus in live.annotate(*sums[:3], gpus=sums[3]):
        usage[project] = Usage(count, cores / WHOLE, memory, gpus / WHOLE)
    queued = Run.objects.filter(state=State.QUEUED).order_by().values_list("experiment__project")
    for project, count in queued.annotate(Count("pk")):
        usage[project] = usage[project]._replace(queued=count)
    return usage


def environment_ids() -> list[str]:
    return sorted({env for host in Host.objects.all() if host.online for env in host.environments})


def algorithm_names() -> list[str]:
    return sorted({name for algorithms in Host.objects.values_list("algorithms", flat=True) for name in algorithms})


def plugin_schemas() -> dict[str, Any]:
    return {name: schema for host in Host.objects.all() if host.online for name, schema in host.schemas.items()}


def _view(device: Device) -> DeviceView:
    others = 0 if device.kind == "cpu" else min(device.memory, device.memory_of_others)
    labels, backends = frozenset(device.labels), frozenset(device.drivers)
    return DeviceView(
        device.pk, device.name, device.kind, device.memory - others, device.obstacle, labels, backends, others
    )
