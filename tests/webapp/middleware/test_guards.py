import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import ThreadSensitiveContext
from django.core.signals import request_started

from triga.webapp.asgi import application

SCOPE = {"type": "http", "method": "GET", "path": "/healthz", "headers": [(b"host", b"127.0.0.1")]}


def test_a_request_that_inherits_an_earlier_ones_context_leaves_no_thread():
    """As the next request on a connection does, after an upload."""
    threads = []

    def note_thread(**_):
        threads.append(threading.current_thread())

    async def serve():
        async with ThreadSensitiveContext():
            inherited = contextvars.copy_context()
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        await incoming.put({"type": "http.request"})
        await asyncio.create_task(application(dict(SCOPE), incoming.get, outgoing.put), context=inherited)
        threads[0].join(10)  # the limit only turns a hang into a failure
        return (await outgoing.get())["status"], threads[0].is_alive()

    request_started.connect(note_thread)
    try:
        with ThreadPoolExecutor(1) as aside:  # a browser's loop may be running in this thread
            assert aside.submit(asyncio.run, serve()).result() == (200, False)
    finally:
        request_started.disconnect(note_thread)
