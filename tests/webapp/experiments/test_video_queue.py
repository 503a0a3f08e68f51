"""The queue of videos, and experiments that have none."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.webapp.conftest import FakeHost
from tests.webapp.experiments.test_videos import answer, requested_from
from triga.core import checkpoints
from triga.core.protocol import RecordAnswer
from triga.webapp.experiments.models import Recording


@pytest.fixture
def with_policies(host, launch, browser):
    """Starts a run that fills the host and has two policies. Returns it, and a function that asks for its videos."""

    def start(**spec):
        attempt = host.start_run(launch(**spec))
        for name, step in ((checkpoints.BEST, 100), (checkpoints.POLICY, 1000)):
            host.upload(attempt, name, step, name.encode())
        return attempt.run, lambda: browser.get(f"/api/v1/runs/{attempt.run_id}/videos?record=true").json()

    return start


def test_a_full_host_records_one_at_a_time_and_the_rest_say_what_they_wait_for(
    host, controller, with_policies, browser
):
    _, videos = with_policies()
    first, second = videos()
    assert (first["status"], first["host"]) == ("recording", "lab1")
    assert (second["status"], second["place"]) == ("queued", 1)
    assert second["reason"] == "It waits for a worker to finish another video."
    assert b"Recording a video" in browser.get("/devices/").content
    for _ in range(2):  # Nobody needs to watch the page meanwhile.
        (number,) = requested_from(host)
        answer(host, number, RecordAnswer(score=1, length=1, frames=2))
        controller.run_pass()
    assert [video["status"] for video in videos()] == ["ready", "ready"]


def test_a_lost_command_is_repeated_and_a_lost_hosts_video_moves(host, controller, with_policies):
    _, videos = with_policies()
    videos()
    (number,) = requested_from(host)
    Recording.objects.filter(pk=number).update(requested=timezone.now() - timedelta(minutes=1))
    controller._decide(at_once=True)
    assert requested_from(host) == [number]
    host.send_heartbeat(closing=True, leaving=True)
    other = FakeHost("lab2", controller)
    controller._decide(at_once=True)
    assert len(requested_from(other)) == 1
    assert sorted((video["status"], video["host"]) for video in videos()) == [("queued", None), ("recording", "lab2")]


def test_an_environment_that_cannot_render_is_told_from_the_launch_on(host, with_policies, browser):
    for probe in host.record.probes.all():
        probe.answer["render_obstacle"] = "It takes no render_mode argument."
        probe.save()
    run, videos = with_policies()
    assert b"It takes no render_mode argument." in browser.get(run.get_absolute_url()).content
    assert {(video["status"], video["problem"]) for video in videos()} == {
        ("failed", "It takes no render_mode argument.")
    }
    assert requested_from(host) == []


def test_videos_can_be_turned_off(host, with_policies, browser):
    run, videos = with_policies(evaluation={"videos": 0})
    assert (videos(), requested_from(host)) == ([], [])
    page = browser.get(run.get_absolute_url()).content
    assert b'id="videos"' not in page
    assert b"js/videos" not in page
