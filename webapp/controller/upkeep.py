"""Clearing away what has expired."""

import re
from datetime import timedelta

from django.db.models.functions import Coalesce
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.experiments import code, outside, retention
from triga.webapp.experiments.models import Attempt, Code
from triga.webapp.pool import history, profiles, services
from triga.webapp.pool.models import Device, Host, Invitation

SILENT_TEMPORARY_HOST = timedelta(minutes=5)
_UNUSED_CODE = timedelta(hours=1)
_UNANSWERED_BENCHMARK = timedelta(minutes=10)


def tidy() -> None:
    now = timezone.now()
    silent = Host.objects.alias(heard=Coalesce("last_seen", "joined")).filter(heard__lt=now - SILENT_TEMPORARY_HOST)
    busy = Attempt.objects.filter(ended=None).values("device__host")
    for host in silent.filter(temporary=True).exclude(pk__in=busy):
        services.forget(host)
    users = {str(user) for user in broker.client().acl_users() if re.fullmatch(r"h[0-9a-f]{12}", str(user))}
    for user in users - set(Host.objects.filter(revoked=False).values_list("key", flat=True)):
        broker.revoke(user)
    Invitation.objects.filter(expires__lt=now).delete()
    Device.objects.filter(benchmark_asked__lt=now - _UNANSWERED_BENCHMARK).update(benchmark_asked=None)
    code.discard_unused(Code.objects.filter(sent__lt=now - _UNUSED_CODE))
    profiles.forget_stale()
    outside.give_up_silent_scripts()
    history.prune(now)
    retention.expire_some()
