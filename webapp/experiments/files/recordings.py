"""Videos of a run's policies. Each is queued when it is first requested, so unwatched runs cost nothing.

An imported model's is queued at its import, since the same request evaluates it.

A recording with no outcome is queued until it has a host. Each host records one at a time, whatever else it runs.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import IO, Any, NamedTuple

from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from triga.core import protocol
from triga.core.errors import BadInput
from triga.core.protocol import RecordAnswer, RecordRequest
from triga.interop import policy_files
from triga.webapp.common import broker, json_columns, stored_files
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Artifact, Experiment, Recording, Run
from triga.webapp.experiments.models.experiment import SB3_SOURCE
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Host
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.resources import PoolHost

_RESEND_AFTER = timedelta(seconds=30)  # A worker ignores a repeat of the command that it is working on.
_RETRY_FAILURE_AFTER = timedelta(minutes=5)  # An operator may have fixed the cause by then.


class MissingEvaluation(NamedTuple):
    reason: str
    is_pending: bool = False


def policies_of(run: Run) -> list[Artifact]:
    """Returns one policy for each step, earliest first. At equal steps the final or the best policy is preferred."""
    files = run.artifacts.select_related("recording__host")
    policies = [file for file in files if file.is_final_or_best_policy or file.is_earlier_policy]
    policies.sort(key=lambda policy: (policy.is_final_or_best_policy, policy.name))
    by_step = {policy.step: policy for policy in policies}
    return [by_step[step] for step in sorted(by_step)]


def with_problem_alias() -> QuerySet[Recording]:
    """Returns all recordings, in a form that can be filtered by their outcome's `problem`."""
    return Recording.objects.alias(problem=json_columns.json_value("outcome", "problem"))


def explain_unrecordable(experiment: Experiment) -> str:
    """Returns why none of the experiment's policies can ever be recorded, or an empty string."""
    if not experiment.has_spec:
        return "Triga did not train it."
    if experiment.is_imported_model and experiment.spec.env == policy_files.UNKNOWN_ENV:
        return "The model does not name its environment. To evaluate and film it, import it again with one."
    if not experiment.spec.evaluation.videos:
        return "Videos are off: evaluation.videos is 0."
    if ":" in experiment.spec.env:  # An uploaded run's spec has not been through admission.
        return "A worker imports no module that a spec names. Use triga evaluate --video."
    return experiment.workload.render_obstacle if experiment.probed_workload else ""


def queue_missing(run: Run, policies: Sequence[Artifact] = ()) -> None:
    """Queues a video of each policy that has none. Raises BadInput if they can never be recorded."""
    if reason := explain_unrecordable(run.experiment):
        raise BadInput.at("", reason)
    now = timezone.now()
    retryable = with_problem_alias().filter(Q(problem__gt="", requested__lt=now - _RETRY_FAILURE_AFTER))
    for policy in policies or policies_of(run):
        existing = Recording.objects.filter(policy=policy).exclude(pk__in=retryable)
        if existing.exists():
            continue
        with transaction.atomic():
            if Artifact.objects.filter(pk=policy.pk).exists() and not existing.exists():
                defaults = {"host": None, "requested": now, "outcome": None}
                Recording.objects.update_or_create(policy=policy, defaults=defaults)
                transaction.on_commit(dispatch)


def queued() -> QuerySet[Recording]:
    return Recording.objects.filter(outcome__isnull=True, host=None).order_by("requested", "pk")


def queue_position(recording: Recording) -> int:
    """The first position is 1."""
    is_ahead = Q(requested__lt=recording.requested) | Q(requested=recording.requested, pk__lt=recording.pk)
    return 1 + queued().filter(is_ahead).count()


def explain_wait(experiment: Experiment) -> str:
    try:
        hosts = _usable_hosts(experiment, selectors.read_hosts())
    except BadInput as error:
        return error.problems[0].message
    if not hosts:
        return f"No worker that has {experiment.spec.env} is taking work."
    return "It waits for a worker to finish another video."


def explain_missing_evaluation(run: Run) -> MissingEvaluation | None:
    """Returns None unless the run is an imported model that has no evaluation."""
    if not run.experiment.is_imported_model or run.eval_mean is not None:
        return None
    recording = Recording.objects.select_related("host").filter(policy__run=run).first()
    if recording is None:
        return MissingEvaluation(explain_unrecordable(run.experiment))
    if recording.outcome:
        return MissingEvaluation(RecordAnswer.model_validate(recording.outcome).problem)
    reason = f"It is being evaluated on {recording.host.name}." if recording.host else explain_wait(run.experiment)
    return MissingEvaluation(reason, is_pending=True)


def dispatch() -> None:
    """Gives each host that is not recording the next video that it can record, and resends unanswered commands."""
    unanswered = Recording.objects.filter(outcome__isnull=True).select_related("host", "policy__run__experiment")
    if not unanswered.exists():
        return
    with transaction.atomic():
        busy_hosts = set()
        for recording in unanswered.exclude(host=None):
            assert recording.host
            if not recording.host.online:
                Recording.objects.filter(pk=recording.pk).update(host=None)
                continue
            busy_hosts.add(recording.host.pk)
            if recording.requested < timezone.now() - _RESEND_AFTER:
                _send_command(recording, recording.host)
        if queued().exists():
            _assign_queued(busy_hosts)


def awaited_from(host: Host) -> QuerySet[Recording]:
    return Recording.objects.filter(host=host, outcome__isnull=True)


def store_video(host: Host, pk: int, content: IO[Any]) -> bool:
    """Returns False if the server is not waiting for this video from this host."""
    awaited = awaited_from(host).filter(pk=pk)
    recording = awaited.first()
    if recording is None:
        return False
    file = artifacts.save_file(f"video-{pk}.webm", content)
    if not awaited.update(file=file, size=default_storage.size(file)):
        stored_files.delete(file)
        return False
    if recording.file.name:
        stored_files.delete(recording.file.name)
    return True


@transaction.atomic
def store_outcome(host: Host, pk: int, outcome: RecordAnswer) -> bool:
    if not awaited_from(host).filter(pk=pk).update(outcome=outcome.model_dump(), requested=timezone.now()):
        return False
    if outcome.eval_mean is not None:
        unevaluated = Run.objects.filter(artifacts__recording=pk, experiment__source=SB3_SOURCE, eval_mean=None)
        unevaluated.update(eval_mean=outcome.eval_mean, cursor=F("cursor") + 1)
    return True


def _assign_queued(busy_hosts: set[int]) -> None:
    capacity = FreeCapacity(selectors.read_hosts())
    free_hosts = {host.id for host in capacity.hosts if not host.cpu.unavailable_reason} - busy_hosts
    if not free_hosts:
        return
    hosts_by_experiment: dict[int, set[int]] = {}
    for recording in queued().select_related("policy__run__experiment"):
        experiment = recording.policy.run.experiment
        if experiment.pk not in hosts_by_experiment:
            try:
                hosts_by_experiment[experiment.pk] = {host.id for host in _usable_hosts(experiment, capacity.hosts)}
            except BadInput:
                hosts_by_experiment[experiment.pk] = set()
        if candidates := sorted(hosts_by_experiment[experiment.pk] & free_hosts):
            largest = max(candidates, key=lambda host_id: capacity.per_host[capacity.host_index[host_id]].cores)
            free_hosts.remove(largest)
            _send_command(recording, Host.objects.get(pk=largest))


def _usable_hosts(experiment: Experiment, hosts: Sequence[PoolHost]) -> list[PoolHost]:
    """Raises BadInput if no host has the experiment's software."""
    return [host for host in profiles.hosts_with_software(experiment, hosts) if not host.cpu.unavailable_reason]


def _send_command(recording: Recording, host: Host) -> None:
    Recording.objects.filter(pk=recording.pk).update(host=host, requested=timezone.now())
    run, experiment = recording.policy.run, recording.policy.run.experiment
    evaluates = experiment.is_imported_model and run.eval_mean is None
    request = RecordRequest(spec=experiment.spec, code=experiment.code_for_workers, evaluates=evaluates)
    broker.send_on_commit(host.key, protocol.RECORD, recording.pk, request.model_dump(mode="json"))
