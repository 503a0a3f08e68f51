"""Asking a worker for an environment's spaces, since the server never imports a user's code."""

import json
import time
from typing import Any

from django.db import transaction

from triga.webapp import broker
from triga.webapp.accounts.services import digest
from triga.webapp.pool.models import Host, Probe
from triga.workers import protocol
from triga.workers.protocol import ProbeAnswer, ProbeRequest

_POLL_SECONDS = 0.02


def ask(host: Host, env: str, env_kwargs: dict[str, Any]) -> ProbeAnswer | None:
    """None if the host gave no answer."""
    question = digest(json.dumps([env, env_kwargs], sort_keys=True))
    # An operator's modules may have been edited since.
    if not host.modules and (known := host.probes.filter(question_digest=question, answer__isnull=False).first()):
        return ProbeAnswer.model_validate(known.answer)
    probe = host.probes.create(question_digest=question)
    answer = None
    if broker.send(host.key, protocol.PROBE, probe.pk, ProbeRequest(env=env, env_kwargs=env_kwargs).model_dump()):
        answer = _await_answer(host, probe.pk)
    if host.modules or not (answer and answer.spaces):
        probe.delete()
    return answer


@transaction.atomic
def record_answer(host: Host, probe: int, answer: ProbeAnswer) -> bool:
    if answer.environments and not answer.environments.problem:
        Host.objects.filter(pk=host.pk).update(environments=answer.environments.ids)
    return bool(host.probes.filter(pk=probe).update(answer=answer.model_dump(exclude={"environments"})))


def _await_answer(host: Host, probe: int) -> ProbeAnswer | None:
    deadline = time.monotonic() + protocol.PROBE_SECONDS + 5
    while time.monotonic() < deadline and host.online:
        time.sleep(_POLL_SECONDS)
        waiting = Probe.objects.filter(pk=probe).select_related("host").first()
        if waiting is None:  # its worker has restarted
            break
        if waiting.answer is not None:
            return ProbeAnswer.model_validate(waiting.answer)
        host = waiting.host
    return None
