"""ASGI middleware that refuses requests before Django sees them."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from channels.db import database_sync_to_async

from triga.webapp.middleware import size_limits
from triga.webapp.middleware.size_limits import RequestRefused

Application = Callable[[Any, Any, Any], Awaitable[None]]


def limit_bodies(application: Application) -> Application:
    """Django reads a whole body before any view runs, so without this a stranger could fill the disk."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        try:
            bytes_left = await _admitted_length(scope)
        except RequestRefused as refusal:
            await _send_refusal(send, refusal)
            return

        async def counted() -> Any:
            nonlocal bytes_left
            message = await receive()
            bytes_left -= len(message.get("body", b""))
            if bytes_left < 0:
                return {"type": "http.disconnect"}  # Django then abandons the request without an answer.
            return message

        await application(scope, counted, send)
        if bytes_left < 0:
            await _send_refusal(send, RequestRefused(400, "The body is longer than its Content-Length."))

    return guarded


def require_same_origin(application: Application) -> Application:
    """A websocket needs a signed-in user, on a page from the same host and port."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = _headers(scope)
        same_origin = "host" in headers and headers.get("origin", "").partition("://")[2] == headers["host"]
        if same_origin and scope["user"].is_authenticated:
            await application(scope, receive, send)
        else:
            await refuse_websocket(scope, receive, send)

    return guarded


async def refuse_websocket(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "websocket.close"})


async def _admitted_length(scope: Any) -> int:
    headers = _headers(scope)
    if "transfer-encoding" in headers:
        raise RequestRefused(411, "A request with a body must give its Content-Length.")
    declared = headers.get("content-length", "0")
    if not re.fullmatch("[0-9]{1,20}", declared):
        raise RequestRefused(400, "Content-Length must be one whole number of bytes.")
    length = int(declared)
    if length > size_limits.MAX_BODY_BYTES:
        await database_sync_to_async(size_limits.require_allowed_size)(scope["method"], scope["path"], headers, length)
    return length


def _headers(scope: Any) -> dict[str, str]:
    """Repeated headers are joined, so that the guard and the view cannot read different values."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        separator = "; " if name == "cookie" else ","
        headers[name] = headers[name] + separator + value if name in headers else value
    return headers


async def _send_refusal(send: Any, refusal: RequestRefused) -> None:
    headers = [(b"content-type", b"application/json"), (b"x-content-type-options", b"nosniff")]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps({"detail": refusal.detail}).encode()})
