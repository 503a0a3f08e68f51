"""Every change to an experiment or a run. Pages, the API and the controller all come through here."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.accounts.models import User
from triga.webapp.experiments import admission, artifacts
from triga.webapp.experiments.models import Artifact, Attempt, Experiment, Run, Transition
from triga.webapp.experiments.states import ACTIVE, State, sources_of
from triga.webapp.pool import selectors
from triga.workers import protocol
from triga.workers.problems import BadInput
from triga.workers.spec import parse_spec

MAX_QUEUED_RUNS = 10_000


class Conflict(Exception):
    """The request is well formed, but the run's state does not allow it."""


def launch(document: Any, owner: User) -> Experiment:
    spec = parse_spec(document, selectors.algorithm_names())
    if Run.objects.filter(state=State.QUEUED).count() + len(spec.seeds) > MAX_QUEUED_RUNS:
        raise BadInput.at("seeds", f"The queue holds up to {MAX_QUEUED_RUNS:,} runs, and is full.")
    spec = admission.admit(spec)
    with transaction.atomic():
        experiment = Experiment.objects.create(name=spec.name, document=spec.model_dump(), owner=owner)
        Run.objects.bulk_create(Run(experiment=experiment, seed=seed) for seed in spec.seeds)
        transaction.on_commit(broker.wake_controller)
    return experiment


@transaction.atomic
def transition(run: int, target: State, reason: str = "", **fields: Any) -> bool:
    """False if the run is no longer in a state that leads there. Leaving its device ends its attempt."""
    now = timezone.now()
    if target not in ACTIVE:
        fields["ended"] = now
    if not Run.objects.filter(pk=run, state__in=sources_of(target)).update(state=target, reason=reason, **fields):
        return False
    Transition.objects.create(run_id=run, state=target, reason=reason)
    if target not in ACTIVE or target == State.QUEUED:
        Attempt.objects.filter(run=run, ended=None).update(ended=now)
    return True


def new_lease() -> Any:
    return timezone.now() + timedelta(seconds=protocol.LEASE_SECONDS)


@transaction.atomic
def stop(runs: Iterable[Run], user: User) -> None:
    """A run that has begun saves a checkpoint first. One that has ended is left alone."""
    reason = f"Stopped by {user.username}."
    for run in runs:
        attempt = run.attempts.select_for_update().filter(ended=None).first()
        if attempt is None or attempt.claimed is None:
            transition(run.pk, State.STOPPED, reason)
        elif transition(run.pk, State.STOPPING, reason):
            transaction.on_commit(partial(broker.send, attempt.device.host.key, protocol.STOP, attempt.pk))


@transaction.atomic
def delete(runs: Iterable[Run]) -> None:
    """With their curves and files, and any experiment that is left empty."""
    doomed = Run.objects.filter(pk__in=[run.pk for run in runs])
    if doomed.filter(state__in=ACTIVE).exists():
        raise Conflict("A run must end before it is deleted. Stop it first.")
    experiments = list(doomed.values_list("experiment", flat=True))
    artifacts.discard(Artifact.objects.filter(run__in=doomed))
    doomed.delete()
    Experiment.objects.filter(pk__in=experiments, runs=None).delete()
