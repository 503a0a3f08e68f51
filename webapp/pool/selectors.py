from typing import Any

from django.db.models import Count, Prefetch, Q, QuerySet

from triga.webapp.experiments.models import Attempt
from triga.webapp.planning.scheduler import DeviceView
from triga.webapp.pool.models import Device, Host


def devices() -> QuerySet[Device]:
    """Each with `live_attempts`: what runs there."""
    live = Attempt.objects.filter(ended=None).select_related("run__experiment")
    return Device.objects.select_related("host").prefetch_related(Prefetch("attempts", live, to_attr="live_attempts"))


def pool_view() -> list[DeviceView]:
    counted = Device.objects.select_related("host").annotate(used=Count("attempts", filter=Q(attempts__ended=None)))
    return [
        DeviceView(
            id=device.pk,
            name=device.name,
            host=device.host.name,
            kind=device.kind,
            slots=device.slots,
            used=device.used,
            labels=frozenset(device.labels),
            backends=frozenset(device.drivers),
            environments=frozenset(device.host.environments),
            algorithms=frozenset(device.host.algorithms),
            extractors=frozenset(device.host.extractors),
            wrappers=frozenset(device.host.wrappers),
            online=device.online,
            enabled=device.enabled,
        )
        for device in counted.order_by("host__name", "key")
    ]


def environment_ids() -> list[str]:
    return sorted({env for host in Host.objects.all() if host.online for env in host.environments})


def algorithm_names() -> list[str]:
    return sorted({name for algorithms in Host.objects.values_list("algorithms", flat=True) for name in algorithms})


def algorithm_schemas() -> dict[str, Any]:
    return {name: schema for host in Host.objects.all() if host.online for name, schema in host.algorithms.items()}
