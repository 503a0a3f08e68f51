"""The thread that sends a run, with a stand-in for the client."""

import json
import threading

from tests.harness import wait_for
from triga import background_run
from triga.background_run import BackgroundRun, Server
from triga.core.errors import Unreachable


def test_an_outage_is_reported_once_and_its_points_arrive_afterwards(monkeypatch, caplog):
    is_back, keys, steps, ends = threading.Event(), [], [], []

    class Client:
        def __init__(self, url, token):
            pass

        def close(self):
            pass

        def call(self, method, route, headers=None, content=None, **options):
            if route == "logged-runs":
                keys.append(headers["Idempotency-Key"])
            if not is_back.is_set():
                raise Unreachable("No server answers.")
            if content:
                steps.extend(point["step"] for point in json.loads(content)["points"])
            if route.endswith("/end"):
                ends.append(options["json"]["status"])
            return {"id": 1}

    monkeypatch.setattr(background_run, "Client", Client)
    for name in ("_RETRY_SECONDS", "_SEND_INTERVAL_SECONDS", "_REPEAT_SECONDS"):
        monkeypatch.setattr(background_run, name, 0.01)
    run = BackgroundRun(Server("http://away.invalid", "token", ""), {"name": "mine"})
    for step in range(3):
        run.begin(lambda: (0, 0), lambda: {"steps": 3})
        run.points.add(step, {"loss": 1})
        run.end("finished")
    wait_for(lambda: len(keys) > 2)
    is_back.set()
    wait_for(lambda: run.is_delivered)
    assert (steps, ends, len(set(keys)), len(caplog.records)) == ([0, 1, 2], ["finished"], 1, 1)
