"""Videos of a run's policies. A worker records each when it is first asked for, so unwatched runs cost nothing."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import IO, Any

from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from triga.webapp import broker, json_columns, stored_files
from triga.webapp.conflicts import Conflict
from triga.webapp.experiments import artifacts
from triga.webapp.experiments.models import Artifact, Recording, Run
from triga.webapp.planning.room import Room
from triga.webapp.pool import profiles, selectors
from triga.webapp.pool.models import Host
from triga.workers import protocol
from triga.workers.problems import BadInput
from triga.workers.protocol import Recorded, RecordRequest

_ASK_AGAIN = timedelta(seconds=30)  # a worker ignores a repeat of what it is at
_TRY_AGAIN = timedelta(minutes=5)  # after a failure, which its operator may have mended


def policies_of(run: Run) -> list[Artifact]:
    """One for each step, earliest first. Of two at one step, the final or the best is the one."""
    policies = [each for each in run.artifacts.select_related("recording") if each.is_policy or each.is_kept_policy]
    policies.sort(key=lambda each: (each.is_policy, each.name))
    return sorted({each.step: each for each in policies}.values(), key=lambda each: each.step)


def with_problems() -> QuerySet[Recording]:
    """They can be filtered by `problem`."""
    return Recording.objects.alias(problem=json_columns.part("outcome", "problem"))


def ask_for_missing(run: Run, policies: Sequence[Artifact] = ()) -> None:
    """Raises Conflict if no worker could record them now."""
    now, host = timezone.now(), None
    is_due = Q(outcome__isnull=True, asked__lt=now - _ASK_AGAIN) | Q(problem__gt="", asked__lt=now - _TRY_AGAIN)
    for policy in policies or policies_of(run):
        with transaction.atomic():
            known = with_problems().filter(policy=policy)
            if (
                not Artifact.objects.filter(pk=policy.pk).exists()
                or known.exclude(pk__in=known.filter(is_due)).exists()
            ):
                continue
            host = host or _host_for(run, known.values_list("host", flat=True).first())
            row, _ = Recording.objects.update_or_create(
                policy=policy, defaults={"host": host, "asked": now, "outcome": None}
            )
            request = RecordRequest(spec=run.experiment.spec, code=run.experiment.code_for_workers)
            transaction.on_commit(
                partial(broker.send, host.key, protocol.RECORD, row.pk, request.model_dump(mode="json"))
            )


def awaited_from(host: Host) -> QuerySet[Recording]:
    return Recording.objects.filter(host=host, outcome__isnull=True)


def store_video(host: Host, pk: int, content: IO[Any]) -> bool:
    if not (before := awaited_from(host).filter(pk=pk).first()):
        return False
    stored = artifacts.save(f"video-{pk}.webm", content)
    is_kept = awaited_from(host).filter(pk=pk).update(file=stored, size=default_storage.size(stored))
    if unwanted := before.file.name if is_kept else stored:
        stored_files.delete(unwanted)
    return bool(is_kept)


def store_outcome(host: Host, pk: int, outcome: Recorded) -> bool:
    return bool(awaited_from(host).filter(pk=pk).update(outcome=outcome.model_dump(), asked=timezone.now()))


def _host_for(run: Run, asked_before: int | None) -> Host:
    """The one that may be at it already, or else the one with the most idle cores."""
    if ":" in run.experiment.spec.env:  # an uploaded run's spec has not been through admission
        raise Conflict("A worker imports no module that a spec names. Use triga evaluate --video.")
    room = Room(selectors.pool_view())
    try:
        able = [host for host in profiles.hosts_for(run.experiment, room.hosts) if not host.cpu.obstacle]
    except BadInput as error:
        raise Conflict(error.problems[0].message) from None
    if not able:
        raise Conflict(f"No worker that has {run.experiment.spec.env} is taking work.")
    best = max(able, key=lambda host: (host.id == asked_before, room.free[room.place_of[host.id]].cores))
    return Host.objects.get(pk=best.id)
