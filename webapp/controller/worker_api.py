"""The routes that workers call. A host's token reaches only its own devices, attempts and probes."""

from typing import Annotated, Any

import redis
from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Status
from ninja.errors import HttpError
from ninja.security import HttpBearer

from triga import __version__
from triga.core import code_snapshots, protocol
from triga.core.errors import shorten
from triga.webapp.common import broker
from triga.webapp.controller import claims
from triga.webapp.experiments.files import artifacts, code, downloads, recordings
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Attempt, Code
from triga.webapp.pool import link_benchmarks, membership
from triga.webapp.pool.models import DeviceProfile, Host

_NOT_CURRENT = "This is not one of this host's current attempts."
_NOT_AWAITED = "Nobody is waiting for this answer."
_NOT_INVITED = "The token is wrong, has been used, or has expired. Copy a new line from the Devices page."


class HostAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Host | None:
        if host := membership.host_for_token(token):
            _require_protocol(request)
        return host


class JoinAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> str:
        if not membership.may_join(token):
            raise HttpError(401, _NOT_INVITED)
        _require_protocol(request)
        return token


router = Router(auth=HostAuth())


@router.post("join", auth=JoinAuth(), response=protocol.Credentials)
def join(request: Any, body: protocol.JoinRequest) -> Any:
    if credentials := membership.join(request.auth, body.name, body.previous_token):
        return credentials
    raise HttpError(401, _NOT_INVITED)


@router.get("membership", response={204: None})
def check_membership(request: HttpRequest) -> None:
    """Only the authentication matters: it refuses a host that has been revoked."""


@router.put("catalogue", response=protocol.RegistrationAnswer)
def register(request: Any, catalogue: protocol.HostCatalogue) -> Any:
    try:
        return membership.register(request.auth, catalogue)
    except redis.RedisError:
        raise HttpError(503, "Redis is not ready.") from None


@router.put("devices/{key}/benchmark", response={204: None})
def report_benchmark(request: Any, key: str, result: protocol.BenchmarkAnswer) -> None:
    request.auth.devices.filter(key=key).update(benchmark=result.model_dump(exclude={"kind"}), benchmark_requested=None)


@router.post("attempts/{int:pk}/claim", response=protocol.Claim)
def claim(request: Any, pk: int) -> Any:
    if claimed := claims.claim_attempt(request.auth, pk):
        return claimed
    raise HttpError(409, _NOT_CURRENT)


@router.get("attempts/{int:pk}/stored/{int:sequence}", response={204: None, 202: None})
def check_stored(request: Any, pk: int, sequence: int) -> Any:
    """Answers 202 until the attempt's events are stored up to that number."""
    attempt = _require_attempt(request.auth, pk)
    return Status(204 if attempt.stored_offsets.get(attempt.role, 0) >= sequence else 202, None)


@router.put("attempts/{int:pk}/coordinator", response={204: None})
def announce_coordinator(request: Any, pk: int, endpoint: protocol.Endpoint) -> None:
    if not _live_attempts(request.auth, pk).filter(coordinator=None).update(endpoint=endpoint.model_dump()):
        raise HttpError(409, _NOT_CURRENT)


@router.get("attempts/{int:pk}/coordinator", response={200: protocol.Endpoint, 202: None})
def find_coordinator(request: Any, pk: int) -> Any:
    """Answers 202 until the run's coordinator is listening."""
    coordinator = _require_attempt(request.auth, pk).coordinator
    return Status(200, coordinator.endpoint) if coordinator and coordinator.endpoint else Status(202, None)


@router.put("attempts/{int:pk}/artifacts/{name}", response={204: None})
def upload_artifact(request: Any, pk: int, name: str, step: Annotated[int, Query(ge=0, lt=2**63)]) -> None:
    run_id = _require_attempt(request.auth, pk).run_id
    if not artifacts.store(run_id, name, step, request, _live_attempts(request.auth, pk).filter(coordinator=None)):
        raise HttpError(409, _NOT_CURRENT)


@router.get("attempts/{int:pk}/artifacts/{name}")
def download_checkpoint(request: Any, pk: int, name: str) -> StreamingHttpResponse:
    files = artifacts.files_for_resume(_require_attempt(request.auth, pk).run_id)
    return downloads.stored_file_response(get_object_or_404(files, name=name))


@router.get("attempts/{int:pk}/initial-weights")
def download_initial_weights(request: Any, pk: int) -> StreamingHttpResponse:
    if weights := _require_attempt(request.auth, pk).run.experiment.starting_weights:
        return downloads.stored_file_response(weights)
    raise HttpError(404, "init_from: The server does not have the weights that this experiment started from.")


@router.get("attempts/{int:pk}/code")
def download_code(request: Any, pk: int) -> StreamingHttpResponse:
    return _code_response(request.auth, _require_attempt(request.auth, pk).run.experiment.code_id)


@router.get("probes/{int:pk}/code")
def download_code_to_probe(request: Any, pk: int) -> StreamingHttpResponse:
    return _code_response(request.auth, get_object_or_404(request.auth.probes, pk=pk).code_id)


@router.put("probes/{int:pk}/module-snapshot", response={204: None})
def upload_module_snapshot(request: Any, pk: int) -> None:
    if not probes.awaited_from(request.auth).filter(pk=pk).exists():
        raise HttpError(409, _NOT_AWAITED)
    code.store(None, request.read(code_snapshots.MAX_PACKED_BYTES))


@router.put("environments", response={204: None})
def report_environments(request: Any, environments: protocol.EnvironmentCatalogue) -> None:
    probes.record_environments(request.auth, environments)
    broker.wake_controller()


@router.put("probes/{int:pk}", response={204: None})
def answer_probe(request: Any, pk: int, answer: protocol.ProbeAnswer) -> None:
    if not probes.record_answer(request.auth, pk, answer):
        raise HttpError(409, _NOT_AWAITED)


@router.get("profiles/{int:pk}/code")
def download_code_to_profile(request: Any, pk: int) -> StreamingHttpResponse:
    profile = get_object_or_404(DeviceProfile, pk=pk, device__host=request.auth, answer__isnull=True)
    return _code_response(request.auth, profile.code_id)


@router.put("profiles/{int:pk}", response={204: None})
def report_profile(request: Any, pk: int, answer: protocol.ProfileAnswer) -> None:
    profile = DeviceProfile.objects.filter(pk=pk, device__in=request.auth.devices.all())
    if not profile.update(answer=answer.model_dump(mode="json")):
        raise HttpError(409, _NOT_AWAITED)
    broker.wake_controller()


@router.put("link-benchmarks/{int:pk}", response={204: None})
def report_link_benchmark(request: Any, pk: int, answer: protocol.LinkBenchmarkAnswer) -> None:
    if not link_benchmarks.record_answer(request.auth, pk, answer):
        raise HttpError(409, _NOT_AWAITED)


@router.get("recordings/{int:pk}/policy")
def download_policy_to_record(request: Any, pk: int) -> StreamingHttpResponse:
    return downloads.stored_file_response(get_object_or_404(recordings.awaited_from(request.auth), pk=pk).policy)


@router.get("recordings/{int:pk}/code")
def download_code_to_record(request: Any, pk: int) -> StreamingHttpResponse:
    recording = get_object_or_404(recordings.awaited_from(request.auth), pk=pk)
    return _code_response(request.auth, recording.policy.run.experiment.code_id)


@router.put("recordings/{int:pk}/video", response={204: None})
def upload_video(request: Any, pk: int) -> None:
    if not recordings.store_video(request.auth, pk, request):
        raise HttpError(409, _NOT_AWAITED)


@router.put("recordings/{int:pk}", response={204: None})
def report_recording(request: Any, pk: int, outcome: protocol.RecordAnswer) -> None:
    if not recordings.store_outcome(request.auth, pk, outcome):
        raise HttpError(409, _NOT_AWAITED)
    broker.wake_controller()  # A pipeline may be waiting for it.


def _require_protocol(request: HttpRequest) -> None:
    version = request.headers.get(protocol.VERSION_HEADER)
    if version != str(protocol.VERSION):
        versions = f"This worker speaks protocol {shorten(version)}, and the server '{protocol.VERSION}'."
        raise HttpError(426, f"{versions} Install the same version of Triga on both: the server has {__version__}.")


def _code_response(host: Host, pk: int | None) -> StreamingHttpResponse:
    return downloads.stored_file_response(get_object_or_404(Code, pk=pk, project__name__in=host.code_projects))


def _live_attempts(host: Host, pk: int) -> QuerySet[Attempt]:
    return Attempt.objects.filter(pk=pk, device__in=host.devices.all(), claimed__isnull=False, ended=None)


def _require_attempt(host: Host, pk: int) -> Attempt:
    if attempt := _live_attempts(host, pk).first():
        return attempt
    raise HttpError(409, _NOT_CURRENT)
