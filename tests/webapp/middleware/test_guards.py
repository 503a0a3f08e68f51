import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import ThreadSensitiveContext
from django.core.signals import request_started

from triga.webapp.asgi import application

SCOPE = {"type": "http", "method": "GET", "path": "/healthz", "headers": [(b"host", b"127.0.0.1")]}


def test_a_request_that_inherits_an_earlier_ones_context_leaves_no_thread():
    """After an upload, the next request on the same connection inherits its context."""
    threads = []

    def record_thread(**_):
        threads.append(threading.current_thread())

    async def serve():
        async with ThreadSensitiveContext():
            inherited = contextvars.copy_context()
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        await incoming.put({"type": "http.request"})
        await asyncio.create_task(application(dict(SCOPE), incoming.get, outgoing.put), context=inherited)
        threads[0].join(10)  # The limit only turns a hang into a failure.
        return (await outgoing.get())["status"], threads[0].is_alive()

    request_started.connect(record_thread)
    try:
        with ThreadPoolExecutor(1) as executor:  # A browser's event loop may be running in this thread.
            assert executor.submit(asyncio.run, serve()).result() == (200, False)
    finally:
        request_started.disconnect(record_thread)
