"""What is turned away before Django sees it."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from channels.db import database_sync_to_async

from triga.webapp.middleware import size_limits
from triga.webapp.middleware.size_limits import RequestRefused

Application = Callable[[Any, Any, Any], Awaitable[None]]


def limit_bodies(application: Application) -> Application:
    """Django takes in a whole body before any view runs, so a stranger could otherwise fill the disk."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        try:
            left = await _admitted_length(scope)
        except RequestRefused as refusal:
            await _send_refusal(send, refusal)
            return

        async def counted() -> Any:
            nonlocal left
            message = await receive()
            left -= len(message.get("body", b""))
            return message if left >= 0 else {"type": "http.disconnect"}  # on which Django gives up, in silence

        await application(scope, counted, send)
        if left < 0:
            await _send_refusal(send, RequestRefused(400, "The body is longer than its Content-Length."))

    return guarded


def require_same_origin(application: Application) -> Application:
    """A websocket needs a signed-in user, on a page from this very host and port."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = _headers(scope)
        same_origin = "host" in headers and headers.get("origin", "").partition("://")[2] == headers["host"]
        await (application if same_origin and scope["user"].is_authenticated else refuse_websocket)(
            scope, receive, send
        )

    return guarded


async def refuse_websocket(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "websocket.close"})


async def _admitted_length(scope: Any) -> int:
    headers = _headers(scope)
    if "transfer-encoding" in headers:
        raise RequestRefused(411, "A request with a body must give its Content-Length.")
    if not re.fullmatch("[0-9]{1,20}", declared := headers.get("content-length", "0")):
        raise RequestRefused(400, "Content-Length must be one whole number of bytes.")
    if (length := int(declared)) > size_limits.MAX_BODY_BYTES:
        await database_sync_to_async(size_limits.require_allowed_size)(scope["method"], scope["path"], headers, length)
    return length


def _headers(scope: Any) -> dict[str, str]:
    """Repeats are joined, so that the guard cannot go by one and the view by another."""
    headers: dict[str, str] = {}
    for name, value in ((name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]):
        headers[name] = f"{headers[name]}{'; ' if name == 'cookie' else ','}{value}" if name in headers else value
    return headers


async def _send_refusal(send: Any, refusal: RequestRefused) -> None:
    headers = [(b"content-type", b"application/json"), (b"x-content-type-options", b"nosniff")]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps({"detail": refusal.detail}).encode()})
