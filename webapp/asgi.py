"""The ASGI application: Django for HTTP, and Channels for websockets."""

import asyncio
import contextvars
import os
from typing import Any

from django.core.asgi import get_asgi_application

from triga.core import malloc

malloc.use_one_arena()  # each request has a thread
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "triga.webapp.settings")
django_application = get_asgi_application()

# These import models, so they must follow Django's set-up.
from channels.auth import AuthMiddlewareStack  # noqa: E402
from channels.routing import ProtocolTypeRouter, URLRouter  # noqa: E402
from django.urls import re_path  # noqa: E402

from triga.webapp.middleware import guards  # noqa: E402
from triga.webapp.urls import websocket_urlpatterns  # noqa: E402


async def _in_fresh_context(scope: Any, receive: Any, send: Any) -> None:
    """Runs a request in an empty context.

    After an upload, a connection's later requests would inherit its context, and Django would never end their thread.
    """
    await asyncio.create_task(django_application(scope, receive, send), context=contextvars.Context())


_websockets = URLRouter([*websocket_urlpatterns, re_path("", guards.refuse_websocket)])  # type: ignore[arg-type]
application = ProtocolTypeRouter(
    {
        "http": guards.limit_bodies(_in_fresh_context),
        "websocket": AuthMiddlewareStack(guards.require_same_origin(_websockets)),
    }
)
