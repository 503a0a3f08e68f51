"""Deleting the checkpoints and replays of runs that ended long ago. Policies, videos and the latest weights stay."""

import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from triga.core import checkpoints
from triga.webapp.common import isolation
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Artifact, LogLine, Run, Tag
from triga.webapp.experiments.states import ENDED_STATES, State

KEEP_TAG = "keep"
RUNS_AT_ONCE = 25  # the controller does nothing else meanwhile
_SECONDS_AT_ONCE = 1.0  # a large replay is hundreds of files
_ALL_GONE = "Its checkpoints have expired"


def expire_some() -> None:
    """Those of the runs that ended first."""
    if (days := settings.INSTALLATION.keep_checkpoints_days) is None:
        return
    expired = _expired(timezone.now() - timedelta(days=days))
    due = Run.objects.filter(pk__in=expired.values("run")).order_by("ended", "pk").values_list("pk", flat=True)
    deadline = time.monotonic() + _SECONDS_AT_ONCE
    for run in list(due[:RUNS_AT_ONCE]):
        isolation.run(f"expiring the checkpoints of run {run}", partial(_expire, run, expired, days))
        if time.monotonic() > deadline:
            break


def require_unexpired(runs: Iterable[Run]) -> None:
    """With the runs locked. Without this, one would start again from step 0, and lose its curves."""
    for run in runs:
        if not artifacts.checkpoints_of(run.pk).exists() and run.log.filter(text__startswith=_ALL_GONE).exists():
            raise Conflict(
                f"The checkpoints of {run} have expired and were deleted, so it cannot go on. "
                f"Start a new run from its final policy: init_from: {run.pk}."
            )


def _expired(cutoff: datetime) -> QuerySet[Artifact]:
    own = Artifact.objects.filter(run=OuterRef("run"))
    is_superseded = Exists(own.filter(name__startswith="checkpoint-", step__gt=OuterRef("step")))
    # Only a finished run loses its last one. So a study's retry, which takes up every other, always finds one.
    is_in_policy = Q(run__state=State.FINISHED) & Exists(
        own.filter(name=checkpoints.POLICY, step__gte=OuterRef("step"))
    )
    # A study may go on from any of its runs until it ends, and be retried after that.
    trial = "run__experiment__trial"
    is_done_with = Q(**{f"{trial}__isnull": True}) | Q(**{f"{trial}__step__study__ended__lt": cutoff})
    is_kept = Exists(Tag.objects.filter(experiment=OuterRef("run__experiment"), name__iexact=KEEP_TAG))
    old = Artifact.objects.filter(name__startswith="checkpoint-", run__state__in=ENDED_STATES, run__ended__lt=cutoff)
    return old.filter(is_superseded | is_in_policy, is_done_with, ~is_kept)


@transaction.atomic
def _expire(run: int, expired: QuerySet[Artifact], days: float) -> None:
    """It looks again once it has the lock, since the run may just have been resumed."""
    locked = Run.objects.select_for_update().filter(pk=run)
    if not (locked.exists() and (doomed := list(expired.filter(run=run).order_by("step")))):
        return
    artifacts.discard(doomed)  # a file that another run shares stays for that one
    artifacts.discard_unused_segments(run)
    why = f"the server keeps them for {days:g} {'day' if days == 1 else 'days'} after a run ends"
    if latest := artifacts.checkpoints_of(run).first():
        text = f"Its older checkpoints were deleted: {why}. That of step {latest.step:,} stays, as its latest weights."
    else:
        text = f"{_ALL_GONE} and were deleted: {why}. It cannot be trained further. Its policies stay."
    LogLine.objects.create(run_id=run, text=text)
    locked.update(cursor=F("cursor") + 1)  # so that an open page shows the line
