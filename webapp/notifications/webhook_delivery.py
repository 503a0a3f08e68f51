"""Delivers webhooks, each in a thread of its own, so that a slow receiver never blocks the controller."""

import hashlib
import hmac
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import httpx
from django.db import connection
from django.utils import timezone

from triga import __version__
from triga.webapp.notifications.addresses import is_public
from triga.webapp.notifications.models import Delivery, Webhook

RETRY_DELAYS = [timedelta(seconds=seconds) for seconds in (30, 120, 600, 3600)]
_TIMEOUT_SECONDS = 10
_MAX_CONCURRENT = 8


class _ForbiddenAddress(Exception):
    pass


def send_due() -> list[threading.Thread]:
    """Starts the deliveries that are due. Counting a try claims it, so two controllers never both send one."""
    threads, now = [], timezone.now()
    for delivery in Delivery.objects.filter(due__lte=now).select_related("webhook").order_by("due")[:_MAX_CONCURRENT]:
        due = now + RETRY_DELAYS[min(delivery.tries, len(RETRY_DELAYS) - 1)]
        if Delivery.objects.filter(pk=delivery.pk, tries=delivery.tries).update(tries=delivery.tries + 1, due=due):
            threads.append(threading.Thread(target=_deliver, args=(delivery,), daemon=True))
            threads[-1].start()
    return threads


def _deliver(delivery: Delivery) -> None:
    is_final = delivery.tries >= len(RETRY_DELAYS)
    try:
        status = _post(delivery.webhook, delivery.body.encode())
        result = "Delivered." if 200 <= status < 300 else f"It answered {status}."
        is_final |= status < 500 and status not in (408, 429)
    except _ForbiddenAddress as error:
        result, is_final = str(error), True
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        result = f"It could not be reached ({type(error).__name__})."
    try:
        if is_final:
            Delivery.objects.filter(pk=delivery.pk).delete()
        result = f"{timezone.now():%d %b %H:%M} UTC: {result}{'' if is_final else ' It will be tried again.'}"
        Webhook.objects.filter(pk=delivery.webhook_id, url=delivery.webhook.url).update(last_result=result)
    finally:
        connection.close()


def _post(webhook: Webhook, body: bytes) -> int:
    """Posts to the address that was checked and follows no redirect, so that DNS cannot change the target."""
    url = httpx.URL(webhook.url)
    name = url.raw_host.decode()
    addresses = [str(info[4][0]) for info in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    if not webhook.may_be_local and not all(map(is_public, addresses)):
        raise _ForbiddenAddress("That address is on the server's own network. An operator can allow it.")
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json",
        "User-Agent": f"Triga/{__version__}",
        "Triga-Signature": f"sha256={hmac.new(webhook.secret.encode(), body, hashlib.sha256).hexdigest()}",
    }
    with httpx.Client(timeout=_TIMEOUT_SECONDS, trust_env=False, headers=headers) as client, _deadline() as trace:
        extensions = {"sni_hostname": name, "trace": trace}
        while True:
            target = url.copy_with(host=addresses.pop(0))
            try:
                with client.stream("POST", target, content=body, extensions=extensions) as response:
                    return response.status_code
            except httpx.ConnectError:
                if not addresses:
                    raise


@contextmanager
def _deadline() -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """Yields an httpx trace function that closes the connection after the timeout.

    The timeout of httpx applies to each read, so a receiver that answers slowly could otherwise hold a thread for ever.
    """
    with ExitStack() as stack:

        def disconnect(connected: socket.socket) -> None:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

        def trace(event: str, details: dict[str, Any]) -> None:
            if event == "connection.connect_tcp.complete":
                # TLS takes over the original socket.
                copy = stack.enter_context(details["return_value"].get_extra_info("socket").dup())
                timer = threading.Timer(_TIMEOUT_SECONDS, disconnect, [copy])
                stack.callback(timer.cancel)
                timer.start()

        yield trace
