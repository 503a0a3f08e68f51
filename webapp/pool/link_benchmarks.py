"""Measures the latency and bandwidth between hosts. One host listens, and the other then dials it and measures."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from triga.core import protocol
from triga.core.protocol import Endpoint, LinkBenchmarkAnswer, LinkBenchmarkRequest
from triga.webapp.common import broker
from triga.webapp.pool.models import Host, LinkBenchmark

_AWAITED_FOR = timedelta(seconds=30)
_ABANDONED_AFTER = timedelta(minutes=10)
_VALID_FOR = timedelta(days=7)


def request_missing(host_ids: list[int]) -> None:
    """Measures from each host to the oldest. The other pairs are estimated."""
    if not host_ids:
        return
    listener, *callers = sorted(host_ids)
    known = set(LinkBenchmark.objects.filter(listener=listener, caller__in=callers).values_list("caller", flat=True))
    for caller in set(callers) - known:
        benchmark, is_new = LinkBenchmark.objects.get_or_create(listener_id=listener, caller_id=caller)
        if is_new:
            _send_request(benchmark, benchmark.listener)


def is_any_awaited() -> bool:
    unanswered = LinkBenchmark.objects.filter(speed__isnull=True, error="")
    return unanswered.filter(requested__gt=timezone.now() - _AWAITED_FOR).exists()


@transaction.atomic
def record_answer(host: Host, pk: int, answer: LinkBenchmarkAnswer) -> bool:
    """The listener answers with its endpoint, and the caller with the speed. Returns False for any other host."""
    benchmark = LinkBenchmark.objects.filter(Q(listener=host) | Q(caller=host), pk=pk).select_related("caller").first()
    if not benchmark:
        return False
    if answer.endpoint and benchmark.listener_id == host.pk:
        _send_request(benchmark, benchmark.caller, answer.endpoint)
    else:
        speed = answer.speed.model_dump() if answer.speed else None
        LinkBenchmark.objects.filter(pk=pk).update(speed=speed, error=answer.problem)
    return True


def delete_failed() -> None:
    LinkBenchmark.objects.exclude(error="").delete()


def delete_stale() -> None:
    now = timezone.now()
    is_abandoned = Q(speed__isnull=True, requested__lt=now - _ABANDONED_AFTER)
    LinkBenchmark.objects.filter(is_abandoned | Q(requested__lt=now - _VALID_FOR)).delete()


def _send_request(benchmark: LinkBenchmark, host: Host, endpoint: Endpoint | None = None) -> None:
    request = LinkBenchmarkRequest(secret=benchmark.secret, endpoint=endpoint)
    broker.send_on_commit(host.key, protocol.BENCHMARK_LINK, benchmark.pk, request.model_dump())
