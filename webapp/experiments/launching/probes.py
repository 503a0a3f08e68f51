"""Asks a worker for an environment's spaces, since the server never imports a user's code."""

import json
import time

from django.db import transaction
from django.db.models import QuerySet

from triga.core import protocol
from triga.core.protocol import EnvironmentCatalogue, ProbeAnswer, ProbeRequest
from triga.core.spec import Spec
from triga.webapp.accounts.services import digest
from triga.webapp.common import broker, connections
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool.models import Host, Probe

_POLL_SECONDS = 0.02


def request_digest(spec: Spec) -> str:
    """Hashes all that the answer depends on, unless the spec uses a plug-in or HER."""
    ignores_masks = spec.hyperparameters.get("action_masks") is False
    inputs = [spec.env, spec.env_kwargs, spec.evaluation.env_kwargs, ignores_masks]
    if spec.curriculum:
        inputs.append(spec.curriculum.model_dump(include={"attribute", "method", "values"}))
    return digest(json.dumps(inputs, sort_keys=True))


def probe_environment(host: Host, experiment: Experiment) -> ProbeAnswer | None:
    """Waits for the host's answer, and returns None if it gives none."""
    spec, code = experiment.spec, experiment.code or experiment.module_snapshot
    key = request_digest(spec)
    # A user's code may be edited, and for HER the worker also tries the environment's goals with the spec's settings.
    is_cacheable = not (host.modules or spec.uses_plugins or code or spec.has_hindsight)
    cached = host.probes.filter(request_digest=key, answer__isnull=False).first() if is_cacheable else None
    if cached:
        return ProbeAnswer.model_validate(cached.answer)
    probe = host.probes.create(request_digest=key if is_cacheable else "", code=code)
    request = ProbeRequest(spec=spec, code=experiment.code_for_workers)
    is_sent = broker.send(host.key, protocol.PROBE, probe.pk, request.model_dump())
    answer = _await_answer(host, probe.pk) if is_sent else None
    if not (is_cacheable and answer and answer.spaces):
        probe.delete()
    return answer


def awaited_from(host: Host) -> QuerySet[Probe]:
    return host.probes.filter(answer__isnull=True)


@transaction.atomic
def record_environments(host: Host, environments: EnvironmentCatalogue) -> None:
    """Answers can overtake each other, so snapshots are only added here. Registering replaces the list."""
    if environments.problem:
        return
    stored_host = Host.objects.filter(pk=host.pk)
    known = stored_host.values_list("module_snapshots", flat=True).first() or []
    digests = list(dict.fromkeys([*known, *environments.module_snapshots]))[-2 * protocol.MAX_MODULE_SNAPSHOTS :]
    stored_host.update(environments=environments.ids, module_snapshots=digests)


@transaction.atomic
def record_answer(host: Host, probe: int, answer: ProbeAnswer) -> bool:
    used_host_code = host.probes.filter(pk=probe, code=None).exists()
    if used_host_code and answer.environments:
        record_environments(host, answer.environments)
    return bool(host.probes.filter(pk=probe).update(answer=answer.model_dump(exclude={"environments"})))


def _await_answer(host: Host, probe: int) -> ProbeAnswer | None:
    deadline = time.monotonic() + protocol.PROBE_SECONDS + 5
    while time.monotonic() < deadline and host.online:
        connections.release_connection()  # The request that brings the answer needs a connection.
        time.sleep(_POLL_SECONDS)
        probe_row = Probe.objects.filter(pk=probe).select_related("host").first()
        if probe_row is None:  # The worker has restarted.
            break
        if probe_row.answer is not None:
            return ProbeAnswer.model_validate(probe_row.answer)
        host = probe_row.host
    return None
