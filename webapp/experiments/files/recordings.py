"""Videos of a run's policies. Each is queued when it is first asked for, so unwatched runs cost nothing.

A recording with no outcome is queued until it has a host. Each host records one at a time, whatever else it runs.
"""

import contextlib
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import IO, Any

from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from triga.core import protocol
from triga.core.errors import BadInput
from triga.core.protocol import RecordAnswer, RecordRequest
from triga.webapp.common import broker, json_columns, stored_files
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Artifact, Experiment, Recording, Run
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Host
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.resources import PoolHost

_ASK_AGAIN = timedelta(seconds=30)  # a worker ignores a repeat of what it is at
_TRY_AGAIN = timedelta(minutes=5)  # after a failure, which its operator may have mended


def policies_of(run: Run) -> list[Artifact]:
    """One for each step, earliest first. Of two at one step, the final or the best is the one."""
    files = run.artifacts.select_related("recording__host")
    policies = [each for each in files if each.is_policy or each.is_kept_policy]
    policies.sort(key=lambda each: (each.is_policy, each.name))
    return sorted({each.step: each for each in policies}.values(), key=lambda each: each.step)


def with_problems() -> QuerySet[Recording]:
    """They can be filtered by `problem`."""
    return Recording.objects.alias(problem=json_columns.json_value("outcome", "problem"))


def explain_unrecordable(experiment: Experiment) -> str:
    """Why none of its policies will ever be recorded, or nothing."""
    if experiment.source:
        return "Triga did not train it."
    if not experiment.spec.evaluation.videos:
        return "Videos are off: evaluation.videos is 0."
    if ":" in experiment.spec.env:  # an uploaded run's spec has not been through admission
        return "A worker imports no module that a spec names. Use triga evaluate --video."
    return experiment.traits.render_obstacle if experiment.probed else ""


def queue_missing(run: Run, policies: Sequence[Artifact] = ()) -> None:
    """Queues them. Raises BadInput if they can never be recorded."""
    if obstacle := explain_unrecordable(run.experiment):
        raise BadInput.at("", obstacle)
    now = timezone.now()
    due_again = with_problems().filter(Q(problem__gt="", asked__lt=now - _TRY_AGAIN))
    for policy in policies or policies_of(run):
        known = Recording.objects.filter(policy=policy).exclude(pk__in=due_again)
        if known.exists():
            continue
        with transaction.atomic():
            if Artifact.objects.filter(pk=policy.pk).exists() and not known.exists():
                Recording.objects.update_or_create(
                    policy=policy, defaults={"host": None, "asked": now, "outcome": None}
                )
                transaction.on_commit(dispatch)


def queued() -> QuerySet[Recording]:
    """The next one is first."""
    return Recording.objects.filter(outcome__isnull=True, host=None).order_by("asked", "pk")


def queue_position(recording: Recording) -> int:
    """In the queue, from 1."""
    is_ahead = Q(asked__lt=recording.asked) | Q(asked=recording.asked, pk__lt=recording.pk)
    return 1 + queued().filter(is_ahead).count()


def explain_wait(experiment: Experiment) -> str:
    """What its queued videos wait for."""
    try:
        hosts = _able_hosts(experiment, selectors.read_hosts())
    except BadInput as error:
        return error.problems[0].message
    if not hosts:
        return f"No worker that has {experiment.spec.env} is taking work."
    return "It waits for a worker to finish another video."


def dispatch() -> None:
    """Gives each host that records nothing the next video that it can record, and repeats what may have been lost."""
    unanswered = Recording.objects.filter(outcome__isnull=True).select_related("host", "policy__run__experiment")
    if not unanswered.exists():
        return
    with transaction.atomic():
        busy = set()
        for recording in unanswered.exclude(host=None):
            assert recording.host
            if not recording.host.online:
                Recording.objects.filter(pk=recording.pk).update(host=None)
                continue
            busy.add(recording.host_id)
            if recording.asked < timezone.now() - _ASK_AGAIN:
                _send(recording, recording.host)
        if queued().exists():
            _assign_queued(busy)


def awaited_from(host: Host) -> QuerySet[Recording]:
    return Recording.objects.filter(host=host, outcome__isnull=True)


def store_video(host: Host, pk: int, content: IO[Any]) -> bool:
    if not (before := awaited_from(host).filter(pk=pk).first()):
        return False
    stored = artifacts.save_file(f"video-{pk}.webm", content)
    is_kept = awaited_from(host).filter(pk=pk).update(file=stored, size=default_storage.size(stored))
    if unwanted := before.file.name if is_kept else stored:
        stored_files.delete(unwanted)
    return bool(is_kept)


def store_outcome(host: Host, pk: int, outcome: RecordAnswer) -> bool:
    return bool(awaited_from(host).filter(pk=pk).update(outcome=outcome.model_dump(), asked=timezone.now()))


def _assign_queued(busy: set[int | None]) -> None:
    room = FreeCapacity(selectors.read_hosts())
    free = {host.id for host in room.hosts if not host.cpu.unavailable_reason} - busy
    able: dict[int, set[int]] = {}  # by experiment
    for recording in queued().select_related("policy__run__experiment") if free else ():
        experiment = recording.policy.run.experiment
        if experiment.pk not in able:
            able[experiment.pk] = set()
            with contextlib.suppress(BadInput):
                able[experiment.pk] = {host.id for host in _able_hosts(experiment, room.hosts)}
        if candidates := able[experiment.pk] & free:
            most_idle = max(sorted(candidates), key=lambda host: room.per_host[room.host_index[host]].cores)
            free.remove(most_idle)
            _send(recording, Host.objects.get(pk=most_idle))


def _able_hosts(experiment: Experiment, hosts: Sequence[PoolHost]) -> list[PoolHost]:
    """Raises BadInput if no host has its software."""
    return [host for host in profiles.hosts_with_software(experiment, hosts) if not host.cpu.unavailable_reason]


def _send(recording: Recording, host: Host) -> None:
    Recording.objects.filter(pk=recording.pk).update(host=host, asked=timezone.now())
    experiment = recording.policy.run.experiment
    request = RecordRequest(spec=experiment.spec, code=experiment.code_for_workers)
    transaction.on_commit(
        partial(broker.send, host.key, protocol.RECORD, recording.pk, request.model_dump(mode="json"))
    )
