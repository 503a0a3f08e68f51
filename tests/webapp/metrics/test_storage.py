import json
import math

import numpy as np
from asgiref.sync import async_to_sync, sync_to_async
from asgiref.testing import ApplicationCommunicator
from hypothesis import given
from hypothesis import strategies as st

from tests.webapp.conftest import points
from triga.core import metric_points
from triga.core.protocol import Ended, Log
from triga.webapp.accounts.models import Role
from triga.webapp.metrics import consumers, live, storage
from triga.webapp.metrics.models import Batch, Chunk

WHOLE = st.integers(0, 2**63 - 1)


@given(st.lists(st.tuples(WHOLE, WHOLE, WHOLE, st.floats()), min_size=1))
def test_packing_keeps_every_bit(rows):
    original = np.array(rows, metric_points.POINT_DTYPE)
    assert metric_points.unpack(metric_points.pack(original)).tobytes() == original.tobytes()


@given(st.integers(100, 5000), st.integers(8, 90), st.data())
def test_thinning_keeps_the_ends_the_spikes_and_the_gaps(count, most, data):
    high, low, gap = data.draw(st.lists(st.integers(0, count - 1), min_size=3, max_size=3, unique=True))
    series = np.zeros(count, metric_points.POINT_DTYPE)
    series["step"] = np.arange(count)
    series["value"][[high, low, gap]] = (9, -9, np.nan)
    steps = metric_points.thin(series, most)["step"].tolist()
    assert len(steps) <= most
    assert steps == sorted(set(steps))
    assert {0, high, low, gap, count - 1} <= set(steps)


def test_points_end_in_chunks_and_the_api_gives_every_one(host, attempt, browser):
    def series(**query):
        return browser.get(f"/api/v1/runs/{attempt.run_id}/metrics", query).json()["loss"]

    for first in range(1, 2501, 250):
        host.report(attempt.pk, first + 1, *map(points, range(first, first + 250)))
        storage.pack_full_runs(60)
    assert (Chunk.objects.count(), Batch.objects.count()) == (2, 2)
    assert series()["steps"] == series()["values"] == list(range(1, 2501))
    assert series(after=1995)["steps"] == list(range(1996, 2501))
    assert len(series(max_points=50)["steps"]) <= 50
    host.report(attempt.pk, 2502, Ended(state="finished"))
    assert (Chunk.objects.count(), Batch.objects.count()) == (3, 0)
    assert series()["steps"] == list(range(1, 2501))


def test_nan_and_infinity_are_kept_and_the_json_stays_valid(host, attempt, browser):
    host.report(attempt.pk, 2, *(points(n, loss=value) for n, value in enumerate([1.5, math.nan, math.inf, -math.inf])))
    for _ in ("as rows", "packed"):
        text = browser.get(f"/api/v1/runs/{attempt.run_id}/metrics").content
        assert json.loads(text, parse_constant=lambda word: 1 / 0)["loss"]["values"] == [
            1.5,
            "NaN",
            "Infinity",
            "-Infinity",
        ]
        storage.pack_run(attempt.run_id)
    assert list(Chunk.objects.values_list("minimum", "maximum", "all_finite")) == [(1.5, 1.5, False)]


class Page:
    """Keeps what it is sent as the run page does. Steps count up from 1."""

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
        async with Page(attempt.run_id, admin) as page:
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
    assert page.kinds == ["snapshot", "news", "snapshot", "snapshot"]


def test_what_arrives_while_the_snapshot_is_read_is_not_shown_twice(host, attempt, admin, monkeypatch):
    snapshot = live.snapshot

    def interrupted(run):
        host.report(attempt.pk, 2, points(1), Log(line="once"))
        return snapshot(run)

    @async_to_sync
    async def watch():
        async with Page(attempt.run_id, admin) as page:
            await page.read_until(1)
            await sync_to_async(host.report)(attempt.pk, 4, points(2))
            await page.read_until(2)
        return page

    monkeypatch.setattr(live, "snapshot", interrupted)
    page = watch()
    assert (page.steps, page.log, page.kinds) == ([1, 2], ["once"], ["snapshot", "news", "news"])


def test_a_page_is_closed_when_its_user_leaves_the_project(host, attempt, person):
    ada = person("ada", "default", Role.VIEWER)
    host.report(attempt.pk, 2, points(1))

    @async_to_sync
    async def watch():
        async with Page(attempt.run_id, ada) as page:
            await page.read_until(1)
            await ada.memberships.all().adelete()
            while (message := await page.socket.receive_output(30))["type"] != "websocket.close":
                assert '"tick"' in message["text"]
        async with Page(attempt.run_id, ada) as page:
            return message, await page.socket.receive_output(30)

    assert [message["code"] for message in watch()] == [consumers.DELETED] * 2


def test_a_run_keeps_only_its_first_hundred_names(host, attempt):
    for sequence, prefix in enumerate("ab", 2):
        host.report(attempt.pk, sequence, points(sequence, **{f"{prefix}{n}": 1.0 for n in range(60)}))
    assert len(storage.read(attempt.run_id)) == 100
