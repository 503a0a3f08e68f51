"""What is turned away before Django sees it."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from channels.db import database_sync_to_async
from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.http import parse_cookie

from triga.webapp.accounts.services import user_for_token
from triga.webapp.pool.membership import host_for_token
from triga.workers import snapshots

Application = Callable[[Any, Any, Any], Awaitable[None]]

MAX_BODY_BYTES = 2**20
MAX_ARTIFACT_BYTES = 64 * 2**30
MAX_IMPORT_BYTES = 64 * 2**20
MAX_VIDEO_BYTES = 2**30


def _is_signed_in(cookies: str) -> bool:
    key = parse_cookie(cookies).get(settings.SESSION_COOKIE_NAME)
    return SESSION_KEY in SessionStore(key)


# The routes that take more, and from whom.
_UPLOADS: list[tuple[str, int, Callable[[str], object]]] = [
    (r"/api/v1/worker/attempts/\d+/artifacts/[^/]+", MAX_ARTIFACT_BYTES, host_for_token),
    (r"/api/v1/worker/recordings/\d+/video", MAX_VIDEO_BYTES, host_for_token),
    (r"/api/v1/uploads/\d+/artifacts/[^/]+", MAX_ARTIFACT_BYTES, user_for_token),
    (r"/api/v1/code", snapshots.MAX_PACKED_BYTES, user_for_token),
    (r"/api/v1/imports", MAX_IMPORT_BYTES, user_for_token),
    (r"/import/", MAX_IMPORT_BYTES, _is_signed_in),
]


def limit_bodies(application: Application) -> Application:
    """Django takes in a whole body before any view runs, so a stranger could otherwise fill the disk."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = _headers(scope)
        length = int(headers.get("content-length", 0))
        limit = MAX_BODY_BYTES
        is_api = scope["path"].startswith("/api/")
        token = headers.get("authorization", "").removeprefix("Bearer ") if is_api else headers.get("cookie", "")
        for route, larger, owner_of in _UPLOADS if length > limit else ():
            if re.fullmatch(route, scope["path"]) and await database_sync_to_async(owner_of)(token):
                limit = larger
        if "transfer-encoding" in headers:
            await _answer(send, 411, "A request with a body must give its Content-Length.")
        elif length > limit:
            await _answer(send, 413, f"The request is larger than {limit // 2**20:,} MB.")
        else:
            await application(scope, receive, send)

    return guarded


def own_pages_only(application: Application) -> Application:
    """A websocket needs a signed-in user, on a page from this very host and port."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = _headers(scope)
        same_origin = "host" in headers and urlsplit(headers.get("origin", "")).netloc == headers["host"]
        await (application if same_origin and scope["user"].is_authenticated else refuse_websocket)(
            scope, receive, send
        )

    return guarded


async def refuse_websocket(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "websocket.close"})


def _headers(scope: Any) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


async def _answer(send: Any, status: int, detail: str) -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps({"detail": detail}).encode()})
