import pytest
from django.core.files.storage import default_storage
from django.test import Client

from tests.webapp.conftest import STARTED, FakeHost
from triga.core import checkpoints, protocol
from triga.core.protocol import Ended, RecordAnswer
from triga.webapp.experiments.models import Recording


@pytest.fixture
def videos(host, attempt, browser):
    for name, step in ((checkpoints.policy_name(100), 100), (checkpoints.BEST, 100), (checkpoints.POLICY, 1000)):
        host.upload(attempt, name, step, name.encode())
    return lambda **query: browser.get(f"/api/v1/runs/{attempt.run_id}/videos", query).json()


def requested_from(host):
    return [number for name, number, *_ in host.commands() if name == protocol.RECORD]


def answer(host, number, outcome):
    route = f"/api/v1/worker/recordings/{number}"
    Client().put(f"{route}/video", b"film", headers=host.headers)
    return Client().put(route, outcome.model_dump_json(), "application/json", headers=host.headers).status_code


def test_nothing_is_recorded_until_it_is_wanted_and_then_once(host, controller, attempt, videos, browser):
    assert [(video["title"], video["status"]) for video in videos()] == [
        ("Best policy", "unasked"),
        ("Final policy", "unasked"),
    ]
    assert requested_from(host) == []
    stranger = FakeHost("lab2", controller)
    stranger.record.devices.update(enabled=False)
    for _ in range(2):
        videos(record=True)
    (best,) = requested_from(host)
    assert Client().get(f"/api/v1/worker/recordings/{best}/policy", headers=stranger.headers).status_code == 404
    assert answer(stranger, best, RecordAnswer()) == 409
    answer(host, best, RecordAnswer(problem="It draws nothing."))
    controller._decide(at_once=True)
    (final,) = requested_from(host)
    answer(host, final, RecordAnswer(score=9, length=9, frames=10))
    failed, ready = videos(record=True)
    assert (failed["problem"], ready["score"], requested_from(host)) == ("It draws nothing.", 9, [])
    assert browser.get(ready["url"])["Content-Type"] == "video/webm"

    files = list(Recording.objects.values_list("file", flat=True))
    host.report(attempt.pk, 2, Ended(state="finished"))
    assert all(map(default_storage.exists, files))
    browser.delete(f"/api/v1/runs/{attempt.run_id}")
    assert not any(map(default_storage.exists, files))


def test_with_no_worker_it_says_what_it_waits_for(host, videos):
    host.record.devices.update(enabled=False)
    assert {(video["status"], video["reason"]) for video in videos(record=True)} == {
        ("queued", "No worker that has CartPole-v1 is taking work.")
    }


def test_a_policy_from_after_a_restarts_checkpoint_goes(host, attempt, videos):
    host.upload(attempt, checkpoints.policy_name(500), 500)
    host.report(attempt.pk, 2, STARTED.model_copy(update={"step": 300}))
    assert 500 not in [video["step"] for video in videos()]
    assert attempt.run.artifacts.filter(name=checkpoints.policy_name(100)).exists()
