"""Reads the pool's hosts and the projects' limits as the scheduler takes them, and lists the hosts' software."""

import json
import math
from collections import defaultdict
from functools import lru_cache
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast

from triga.core.board_inventory import BoardInventory
from triga.webapp.accounts.models import Project
from triga.webapp.pool.models import Device, Host, explain_unavailable
from triga.webapp.scheduling import resources


def read_hosts() -> list[resources.PoolHost]:
    """A large pool is read twice a second, so this builds no Device models, and parses equal JSON lists only once."""
    hosts = Host.objects.filter(revoked=False).only("name", "last_seen", "closing", "has_left", "revoked").in_bulk()
    software_rows = Host.objects.values_list("pk", *map(_as_text, resources.HostSoftware._fields))
    software = {pk: resources.HostSoftware(*map(_parse_names, texts)) for pk, *texts in software_rows}
    takes_runs = {pk: host.online and not host.closing for pk, host in hosts.items()}
    cores, cpus, accelerators = {}, {}, defaultdict(list)
    devices = Device.objects.filter(present=True).annotate(label_list=_as_text("labels"), backends=_as_text("drivers"))
    for row in devices.values_list(
        *("host", "pk", "key", "kind", "cores", "memory", "memory_of_others", "quarantine", "draining", "enabled"),
        *("label_list", "backends", "board"),
        named=True,
    ):
        if row.host not in hosts:
            continue
        memory_of_others = 0 if row.kind == "cpu" else min(row.memory, row.memory_of_others)
        device = resources.PoolDevice(
            row.pk,
            f"{hosts[row.host].name}/{row.key}",
            row.kind,
            row.memory - memory_of_others,
            explain_unavailable(takes_runs[row.host], row.quarantine, row.draining, row.enabled),
            _parse_names(row.label_list),
            _parse_names(row.backends),
            memory_of_others,
            BoardInventory.model_validate(row.board) if row.board else None,
        )
        if row.kind == "cpu":
            cores[row.host], cpus[row.host] = resources.MILLI * row.cores, device
        else:
            accelerators[row.host].append(device)
    return [
        resources.PoolHost(pk, host.name, cores[pk], cpus[pk], accelerators[pk], software[pk])
        for pk, host in hosts.items()
        if pk in cpus and pk in software
    ]


def project_limits(project: Project) -> resources.ProjectLimits:
    given = (project.quota_cores, project.quota_gigabytes, project.quota_gpus, project.quota_fpgas)
    if all(amount is None for amount in given):  # The default is NO_QUOTA, which the scheduler tests by identity.
        return resources.ProjectLimits(project.name, project.weight)
    units = (resources.MILLI, 10**9, resources.MILLI, resources.MILLI)
    quota = [math.inf if amount is None else round(amount * unit) for amount, unit in zip(given, units, strict=True)]
    return resources.ProjectLimits(project.name, project.weight, resources.ResourceTotals(*quota))


def environment_ids() -> list[str]:
    return sorted({env for host in Host.objects.all() if host.online for env in host.environments})


def own_environment_ids() -> list[str]:
    """Returns the ids that the online hosts' --env-module modules register."""
    return sorted({env for host in Host.objects.all() if host.online for env in host.own_environments})


def algorithm_names() -> list[str]:
    return sorted({name for algorithms in Host.objects.values_list("algorithms", flat=True) for name in algorithms})


def plugin_schemas() -> dict[str, Any]:
    return {name: schema for host in Host.objects.all() if host.online for name, schema in host.schemas.items()}


def _as_text(column: str) -> Cast:
    return Cast(column, TextField())


@lru_cache(maxsize=1024)
def _parse_names(text: str) -> frozenset[str]:
    return frozenset(json.loads(text))
