"""Limits on the size of a request. An upload route takes more, but only from a sender whose upload is expected."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, parse_cookie

from triga.core import code_snapshots
from triga.interop import log_folders
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role, User
from triga.webapp.accounts.services import user_for_token
from triga.webapp.experiments.files import recordings
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Attempt
from triga.webapp.external_runs import uploads
from triga.webapp.pool.membership import host_for_token
from triga.webapp.pool.models import Host

MAX_BODY_BYTES = 2**20
MAX_ARTIFACT_BYTES = 64 * 2**30
MAX_IMPORT_BYTES = log_folders.MAX_BYTES
MAX_VIDEO_BYTES = 2**30


@dataclass
class RequestRefused(Exception):
    status: int
    detail: str


class _UploadRoute(NamedTuple):
    pattern: str  # It matches the method and the path. Its groups are passed to `is_expected`.
    limit: int
    find_sender: Callable[[Mapping[str, str]], Any]
    is_expected: Callable[..., bool]
    refusal: tuple[int, str]  # The status and the message for an upload that is not expected.


def require_allowed_size(method: str, path: str, headers: Mapping[str, str], length: int) -> None:
    """Raises RequestRefused. The view checks the sender again once the body has arrived."""
    limit = MAX_BODY_BYTES
    for upload in _UPLOAD_ROUTES:
        match = re.fullmatch(upload.pattern, f"{method} {path}")
        sender = upload.find_sender(headers) if match else None
        if match and sender:
            if not upload.is_expected(sender, *map(int, match.groups())):
                raise RequestRefused(*upload.refusal)
            limit = upload.limit
    if length > limit:
        raise RequestRefused(413, f"The request is larger than {limit // 2**20:,} MB.")


def _bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def _host(headers: Mapping[str, str]) -> Host | None:
    return host_for_token(_bearer_token(headers))


def _user(headers: Mapping[str, str]) -> User | None:
    return user_for_token(_bearer_token(headers)) or _session_user(headers)


def _session_user(headers: Mapping[str, str]) -> User | None:
    """A session outlives its account and its password, so Django must validate it."""
    request = HttpRequest()
    request.session = SessionStore(parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME))
    user = auth.get_user(request)
    return user if isinstance(user, User) else None


def _coordinates_attempt(host: Host, attempt: int) -> bool:
    return Attempt.objects.filter(
        pk=attempt, device__host=host, claimed__isnull=False, ended=None, coordinator=None
    ).exists()


def _is_recording(host: Host, recording: int) -> bool:
    return recordings.awaited_from(host).filter(pk=recording).exists()


def _is_probing(host: Host, probe: int) -> bool:
    return probes.awaited_from(host).filter(pk=probe).exists()


def _is_uploading(user: User, run: int) -> bool:
    return uploads.runs_being_uploaded(user).filter(pk=run).exists()


def _is_a_member(user: User) -> bool:
    return access.projects_of(user, Role.MEMBER).exists()


_ID = "([0-9]{1,18})"
_UNEXPECTED = 409, "Nobody is waiting for this file from you."
_NO_MEMBER = 403, "You are a member of no project. Ask an admin to add you to one."
_UPLOAD_ROUTES = [
    _UploadRoute(
        f"PUT /api/v1/worker/attempts/{_ID}/artifacts/[^/]+",
        MAX_ARTIFACT_BYTES,
        _host,
        _coordinates_attempt,
        _UNEXPECTED,
    ),
    _UploadRoute(f"PUT /api/v1/worker/recordings/{_ID}/video", MAX_VIDEO_BYTES, _host, _is_recording, _UNEXPECTED),
    _UploadRoute(
        f"PUT /api/v1/worker/probes/{_ID}/module-snapshot",
        code_snapshots.MAX_PACKED_BYTES,
        _host,
        _is_probing,
        _UNEXPECTED,
    ),
    _UploadRoute(f"PUT /api/v1/uploads/{_ID}/artifacts/[^/]+", MAX_ARTIFACT_BYTES, _user, _is_uploading, _UNEXPECTED),
    _UploadRoute("POST /api/v1/code", code_snapshots.MAX_PACKED_BYTES, _user, _is_a_member, _NO_MEMBER),
    _UploadRoute("POST /api/v1/(?:model-)?imports", MAX_IMPORT_BYTES, _user, _is_a_member, _NO_MEMBER),
    _UploadRoute("POST /import/", MAX_IMPORT_BYTES, _session_user, _is_a_member, _NO_MEMBER),
]
