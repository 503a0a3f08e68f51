"""Records that a call to a run's environment has stalled. The worker detects that, and decides when to end the run."""

from datetime import timedelta

from django.utils import timezone

from triga.core.placement_constraints import FUSED
from triga.core.protocol import Stall
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import State

# Only these runs get the stall as their reason. A stopping run keeps the reason that says who stopped it.
_TRAINING_STATES = (State.STARTING, State.RUNNING)


def record(run_id: int, role: str, stall: Stall) -> None:
    if stall.is_over:
        clear(run_id)
        return
    since = timezone.now() - timedelta(seconds=stall.seconds)
    not_yet_stalled = Run.objects.filter(pk=run_id, stalled_since=None)
    reason = stall.reason if role == FUSED else f"{role}: {stall.reason}"
    not_yet_stalled.filter(state__in=_TRAINING_STATES).update(reason=reason)
    not_yet_stalled.update(stalled_since=since, traceback=stall.stack)


def clear(run_id: int) -> None:
    stalled = Run.objects.filter(pk=run_id, stalled_since__isnull=False)
    stalled.filter(state__in=_TRAINING_STATES).update(reason="")
    stalled.update(stalled_since=None, traceback="")
