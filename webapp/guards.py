"""What is turned away before Django sees it."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from channels.db import database_sync_to_async

from triga.webapp.pool.membership import host_for_token

Application = Callable[[Any, Any, Any], Awaitable[None]]

MAX_BODY_BYTES = 2**20
MAX_ARTIFACT_BYTES = 64 * 2**30
_UPLOAD = re.compile(r"/api/v1/worker/attempts/\d+/artifacts/[^/]+")


def limit_bodies(application: Application) -> Application:
    """Django takes in a whole body before any view runs, so a stranger could otherwise fill the disk."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = _headers(scope)
        length = int(headers.get("content-length", 0))
        limit = MAX_BODY_BYTES
        if length > limit and _UPLOAD.fullmatch(scope["path"]):
            token = headers.get("authorization", "").removeprefix("Bearer ")
            limit = MAX_ARTIFACT_BYTES if await database_sync_to_async(host_for_token)(token) else limit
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
