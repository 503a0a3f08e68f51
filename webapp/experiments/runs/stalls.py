"""Keeping on a run that a call to its environment has stalled. Its worker decides that, and when to end it."""

from datetime import timedelta

from django.utils import timezone

from triga.core.protocol import FUSED, Stall
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import State

# A run that is stopping keeps the reason that says who asked for that.
_AT_WORK = (State.STARTING, State.RUNNING)


def record(run: int, role: str, stall: Stall) -> None:
    if stall.is_over:
        clear(run)
        return
    since = timezone.now() - timedelta(seconds=stall.seconds)
    not_yet_stalled = Run.objects.filter(pk=run, stalled_since=None)
    reason = stall.reason if role == FUSED else f"{role}: {stall.reason}"
    not_yet_stalled.filter(state__in=_AT_WORK).update(reason=reason)
    not_yet_stalled.update(stalled_since=since, traceback=stall.stack)


def clear(run: int) -> None:
    stalled = Run.objects.filter(pk=run, stalled_since__isnull=False)
    stalled.filter(state__in=_AT_WORK).update(reason="")
    stalled.update(stalled_since=None, traceback="")
