"""A run's websocket."""

import json

from asgiref.sync import async_to_sync, sync_to_async
from asgiref.testing import ApplicationCommunicator

from tests.webapp.conftest import points
from triga.core.protocol import Log
from triga.webapp.accounts.models import Role
from triga.webapp.metrics import consumers, live


class RunPage:
    """Keeps what the websocket sends, as the run's page does. Steps count up from 1."""

    def __init__(self, run, user):
        scope = {"type": "websocket", "url_route": {"kwargs": {"pk": run}}, "user": user}
        self.socket = ApplicationCommunicator(consumers.RunConsumer.as_asgi(), scope)
        self.steps, self.log, self.kinds = [], [], []

    async def __aenter__(self):
        await self.socket.send_input({"type": "websocket.connect"})
        assert (await self.socket.receive_output(30))["type"] == "websocket.accept"
        return self

    async def __aexit__(self, *error):
        await self.socket.send_input({"type": "websocket.disconnect", "code": 1000})
        await self.socket.wait(30)

    async def read_until(self, step):
        while step not in self.steps:
            message = json.loads((await self.socket.receive_output(30))["text"])
            if message["kind"] == "snapshot":
                self.log = []
                self.steps = list(range(1, message["last_steps"].get("loss", 0) + 1))  # a page asks for these
            if message["kind"] != "tick":
                self.kinds.append(message["kind"])
                self.steps += message["series"].get("loss", {}).get("steps", [])
                self.log += [line["text"] for line in message["log"]]


def test_a_page_misses_and_repeats_nothing_whichever_broadcasts_are_lost(controller, host, attempt, admin, monkeypatch):
    @sync_to_async
    def report(step, lost=False):
        with monkeypatch.context() as patch:
            if lost:
                patch.setattr(controller, "_broadcast", lambda *_: None)
            host.report(attempt.pk, step + 1, points(step))

    @async_to_sync
    async def watch():
        await report(1)
        async with RunPage(attempt.run_id, admin) as page:
            await page.read_until(1)
            await report(2)
            await page.read_until(2)
            await report(3, lost=True)
            await report(4)  # shows the gap
            await page.read_until(4)
            await report(5, lost=True)  # only the tick can show this one
            await page.read_until(5)
        return page

    page = watch()
    assert page.steps == [1, 2, 3, 4, 5]
    assert page.kinds == ["snapshot", "update", "snapshot", "snapshot"]


def test_what_arrives_while_the_snapshot_is_read_is_not_shown_twice(host, attempt, admin, monkeypatch):
    snapshot = live.build_snapshot

    def interrupted(run):
        host.report(attempt.pk, 2, points(1), Log(line="once"))
        return snapshot(run)

    @async_to_sync
    async def watch():
        async with RunPage(attempt.run_id, admin) as page:
            await page.read_until(1)
            await sync_to_async(host.report)(attempt.pk, 4, points(2))
            await page.read_until(2)
        return page

    monkeypatch.setattr(live, "build_snapshot", interrupted)
    page = watch()
    assert (page.steps, page.log, page.kinds) == ([1, 2], ["once"], ["snapshot", "update", "update"])


def test_a_page_is_closed_when_its_user_leaves_the_project(host, attempt, person):
    ada = person("ada", "default", Role.VIEWER)
    host.report(attempt.pk, 2, points(1))

    @async_to_sync
    async def watch():
        async with RunPage(attempt.run_id, ada) as page:
            await page.read_until(1)
            await ada.memberships.all().adelete()
            message = await page.socket.receive_output(30)
            while message["type"] != "websocket.close":
                assert '"tick"' in message["text"]
                message = await page.socket.receive_output(30)
        async with RunPage(attempt.run_id, ada) as page:
            return message, await page.socket.receive_output(30)

    assert [message["code"] for message in watch()] == [consumers.DELETED] * 2
