"""Periodically deletes what has expired or been abandoned."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django.db.models.functions import Coalesce
from django.utils import timezone

from triga.webapp.common import broker, isolation
from triga.webapp.devices import services
from triga.webapp.experiments.files import code, retention
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Attempt, Code
from triga.webapp.external_runs import logged_runs
from triga.webapp.pool import load_history
from triga.webapp.pool.models import Device, Host, Invitation

SILENT_TEMPORARY_HOST = timedelta(minutes=5)
_UNUSED_CODE = timedelta(hours=1)
_UNANSWERED_BENCHMARK = timedelta(minutes=10)


def collect_garbage() -> None:
    """Each job runs whether or not the others fail."""
    now = timezone.now()
    unanswered = Device.objects.filter(benchmark_requested__lt=now - _UNANSWERED_BENCHMARK)
    jobs: dict[str, Callable[[], object]] = {
        "removing temporary hosts": _remove_silent_hosts,
        "removing revoked hosts from Redis": _revoke_stale_users,
        "deleting expired invitations": Invitation.objects.filter(expires__lt=now).delete,
        "giving up unanswered benchmarks": partial(unanswered.update, benchmark_requested=None),
        "deleting unused code": partial(code.discard_unused, Code.objects.filter(last_used__lt=now - _UNUSED_CODE)),
        "deleting stale measurements": profiles.delete_stale,
        "giving up silent scripts": logged_runs.lose_silent_runs,
        "pruning the devices' history": partial(load_history.prune, now),
        "expiring checkpoints": retention.expire_some,
    }
    for name, job in jobs.items():
        isolation.run(name, job)


def _remove_silent_hosts() -> None:
    cutoff = timezone.now() - SILENT_TEMPORARY_HOST
    silent = Host.objects.alias(last_contact=Coalesce("last_seen", "joined")).filter(last_contact__lt=cutoff)
    busy = Attempt.objects.filter(ended=None).values("device__host")
    for host in silent.filter(temporary=True).exclude(pk__in=busy):
        isolation.run(f"removing the temporary host {host}", partial(services.remove_temporary_host, host))


def _revoke_stale_users() -> None:
    users = {str(user) for user in broker.client().acl_users() if re.fullmatch(r"h[0-9a-f]{12}", str(user))}
    for user in users - set(Host.objects.filter(revoked=False).values_list("key", flat=True)):
        broker.revoke(user)
