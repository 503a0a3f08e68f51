"""Asking a worker for an environment's spaces, since the server never imports a user's code."""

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
    """All that the answer depends on, where no plug-in is used."""
    ignores_masks = spec.hyperparameters.get("action_masks") is False
    return digest(json.dumps([spec.env, spec.env_kwargs, spec.evaluation.env_kwargs, ignores_masks], sort_keys=True))


def probe_environment(host: Host, experiment: Experiment) -> ProbeAnswer | None:
    """None if the host gave no answer."""
    spec, code = experiment.spec, experiment.code or experiment.module_snapshot
    question = request_digest(spec)
    lasts = not (host.modules or spec.uses_plugins or code)  # such code may be edited
    if lasts and (known := host.probes.filter(question_digest=question, answer__isnull=False).first()):
        return ProbeAnswer.model_validate(known.answer)
    probe = host.probes.create(question_digest=question if lasts else "", code=code)
    answer = None
    if broker.send(
        host.key, protocol.PROBE, probe.pk, ProbeRequest(spec=spec, code=experiment.code_for_workers).model_dump()
    ):
        answer = _await_answer(host, probe.pk)
    if not (lasts and answer and answer.spaces):
        probe.delete()
    return answer


def awaited_from(host: Host) -> QuerySet[Probe]:
    return host.probes.filter(answer__isnull=True)


@transaction.atomic
def record_environments(host: Host, environments: EnvironmentCatalogue) -> None:
    """Answers can overtake each other, so snapshots are only added here. Registering replaces the list."""
    if environments.problem:
        return
    row = Host.objects.filter(pk=host.pk)
    known = row.values_list("module_snapshots", flat=True).first() or []
    digests = list(dict.fromkeys([*known, *environments.module_snapshots]))[-2 * protocol.MAX_MODULE_SNAPSHOTS :]
    row.update(environments=environments.ids, module_snapshots=digests)


@transaction.atomic
def record_answer(host: Host, probe: int, answer: ProbeAnswer) -> bool:
    is_hosts_own = host.probes.filter(pk=probe, code=None).exists()
    if is_hosts_own and answer.environments:
        record_environments(host, answer.environments)
    return bool(host.probes.filter(pk=probe).update(answer=answer.model_dump(exclude={"environments"})))


def _await_answer(host: Host, probe: int) -> ProbeAnswer | None:
    deadline = time.monotonic() + protocol.PROBE_SECONDS + 5
    while time.monotonic() < deadline and host.online:
        connections.release_connection()  # the answer needs one
        time.sleep(_POLL_SECONDS)
        asked = Probe.objects.filter(pk=probe).select_related("host").first()
        if asked is None:  # its worker has restarted
            break
        if asked.answer is not None:
            return ProbeAnswer.model_validate(asked.answer)
        host = asked.host
    return None
