"""The routes that workers call. A host's token reaches only its own attempts and probes."""

from typing import Annotated, Any

import redis
from django.http import HttpRequest, StreamingHttpResponse
from ninja import Query, Router, Status
from ninja.errors import HttpError
from ninja.security import HttpBearer

from triga.webapp.controller import dispatch
from triga.webapp.experiments import artifacts
from triga.webapp.experiments.models import Attempt
from triga.webapp.pool import membership, probes
from triga.webapp.pool.models import Host
from triga.workers import checkpoints, protocol
from triga.workers.protocol import Catalogue, Claim, Credentials, JoinRequest, ProbeAnswer, Welcome


class HostAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Host | None:
        return membership.host_for_token(token)


class JoinAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> bool:
        if not membership.may_join(token):
            raise HttpError(401, "The token is wrong or has expired. Copy a new line from the Devices page.")
        return True


router = Router(auth=HostAuth())
_NOT_CURRENT = "This is not one of this host's current attempts."


@router.post("join", auth=JoinAuth(), response=Credentials)
def join(request: HttpRequest, body: JoinRequest) -> Any:
    return membership.join(body.name)


@router.put("catalogue", response=Welcome)
def register(request: Any, catalogue: Catalogue) -> Any:
    if catalogue.protocol != protocol.VERSION:
        versions = f"It speaks protocol {catalogue.protocol}, and the server {protocol.VERSION}."
        raise HttpError(409, f"{versions} Install the same version of Triga on both.")
    try:
        return membership.register(request.auth, catalogue)
    except redis.RedisError:
        raise HttpError(503, "Redis is not ready.") from None


@router.post("attempts/{int:pk}/claim", response=Claim)
def claim(request: Any, pk: int) -> Any:
    if claimed := dispatch.claim(request.auth, pk):
        return claimed
    raise HttpError(409, _NOT_CURRENT)


@router.put("attempts/{int:pk}/artifacts/{name}", response={204: None})
def upload_artifact(request: Any, pk: int, name: str, step: Annotated[int, Query(ge=0, lt=2**63)]) -> Any:
    if not checkpoints.FILE_NAME.fullmatch(name):
        raise HttpError(422, "That is not the name of a checkpoint or a policy.")
    if not artifacts.store(_current(request.auth, pk), name, step, request):
        raise HttpError(409, _NOT_CURRENT)
    return Status(204, None)


@router.get("attempts/{int:pk}/initial-weights")
def download_initial_weights(request: Any, pk: int) -> StreamingHttpResponse:
    attempt = _current(request.auth, pk)
    source = attempt.run.experiment.spec.init_from
    if not (isinstance(source, int) and (weights := artifacts.latest_weights(source))):
        raise HttpError(404, f"Run {source} has been deleted.")
    return artifacts.response(weights)


@router.put("probes/{int:pk}", response={204: None})
def answer_probe(request: Any, pk: int, answer: ProbeAnswer) -> Any:
    if not probes.record_answer(request.auth, pk, answer):
        raise HttpError(409, "Nobody is waiting for this answer.")
    return Status(204, None)


def _current(host: Host, pk: int) -> Attempt:
    if attempt := Attempt.objects.filter(pk=pk, device__host=host, claimed__isnull=False, ended=None).first():
        return attempt
    raise HttpError(409, _NOT_CURRENT)
