"""Deletes the checkpoints and replays of runs that ended long ago. Policies, videos and the latest weights stay."""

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
# The controller does nothing else during a batch, and one large replay is hundreds of files.
MAX_RUNS_PER_BATCH = 25
_MAX_SECONDS_PER_BATCH = 1.0


def expire_some() -> None:
    """Expires the checkpoints of one batch of runs, beginning with those that ended first."""
    days = settings.INSTALLATION.keep_checkpoints_days
    if days is None:
        return
    expired = _expired_checkpoints(timezone.now() - timedelta(days=days))
    run_ids = Run.objects.filter(pk__in=expired.values("run")).order_by("ended", "pk").values_list("pk", flat=True)
    deadline = time.monotonic() + _MAX_SECONDS_PER_BATCH
    for run_id in list(run_ids[:MAX_RUNS_PER_BATCH]):
        isolation.run(f"expiring the checkpoints of run {run_id}", partial(_expire, run_id, expired, days))
        if time.monotonic() > deadline:
            break


def require_unexpired(runs: Iterable[Run]) -> None:
    """Read the runs in the same transaction. One without checkpoints would restart from step 0 and lose its curves."""
    for run in runs:
        if run.checkpoints_expired and not artifacts.checkpoints_of(run.pk).exists():
            raise Conflict(
                f"The checkpoints of {run} have expired and were deleted, so it cannot be resumed. "
                f"Start a new run from its final policy: init_from: {run.pk}."
            )


def _expired_checkpoints(cutoff: datetime) -> QuerySet[Artifact]:
    same_run = Artifact.objects.filter(run=OuterRef("run"))
    is_superseded = Exists(same_run.filter(name__startswith="checkpoint-", step__gt=OuterRef("step")))
    # Only a finished run loses its last checkpoint. So a study's retry, which resumes all others, always finds one.
    has_final_policy = Exists(same_run.filter(name=checkpoints.POLICY, step__gte=OuterRef("step")))
    is_kept_as_policy = Q(run__state=State.FINISHED) & has_final_policy
    # A study may continue from any of its runs until it ends, and may be retried after that.
    is_unneeded = Q(run__experiment__trial__isnull=True) | Q(run__experiment__trial__step__study__ended__lt=cutoff)
    has_keep_tag = Exists(Tag.objects.filter(experiment=OuterRef("run__experiment"), name__iexact=KEEP_TAG))
    old = Artifact.objects.filter(name__startswith="checkpoint-", run__state__in=ENDED_STATES, run__ended__lt=cutoff)
    return old.filter(is_superseded | is_kept_as_policy, is_unneeded, ~has_keep_tag)


@transaction.atomic
def _expire(run_id: int, expired: QuerySet[Artifact], days: float) -> None:
    """The query is repeated under the lock, since the run may just have been resumed."""
    locked_run = Run.objects.select_for_update().filter(pk=run_id)
    own_expired = list(expired.filter(run=run_id).order_by("step")) if locked_run.exists() else []
    if not own_expired:
        return
    artifacts.discard(own_expired)
    artifacts.discard_unused_segments(run_id)
    why = f"the server keeps them for {days:g} {'day' if days == 1 else 'days'} after a run ends"
    if latest := artifacts.checkpoints_of(run_id).first():
        text = f"Its older checkpoints were deleted: {why}. That of step {latest.step:,} stays, as its latest weights."
    else:
        text = f"Its checkpoints have expired and were deleted: {why}. It cannot be trained further. Its policies stay."
        locked_run.update(checkpoints_expired=True)
    LogLine.objects.create(run_id=run_id, text=text)
    locked_run.update(cursor=F("cursor") + 1)  # This makes an open page show the line.
