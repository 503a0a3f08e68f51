"""Showing, downloading and deleting runs, through the pages and the API."""

from pathlib import Path

import numpy as np
from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import connection

from tests.webapp.conftest import points
from triga.core import checkpoints
from triga.core.protocol import Ended
from triga.core.units import format_size
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.metrics.models import Chunk

HOSTILE = '<img src=x onerror="alert(1)">'


def test_the_list_shows_progress_time_left_and_a_sparkline(browser, host, attempt):
    host.report(attempt.pk, 2, *(points(step, **{"rollout/ep_rew_mean": step / 10}) for step in (100, 200, 500)))
    text = browser.get("/experiments/", headers={"HX-Request": "true"}).text
    assert "500 of 1,000" in text
    assert "about " in text
    assert 'points="10.0,22.0 20.0,17.0 50.0,2.0"' in text
    assert "<html" not in text


def test_a_failure_shows_its_cause_and_traceback_as_text(browser, host, attempt):
    Experiment.objects.update(name=HOSTILE)
    assert "<img src=x" not in browser.get("/devices/").text
    host.report(
        attempt.pk, 2, Ended(state="failed", cause="environment", reason=HOSTILE, traceback=f"Traceback {HOSTILE}")
    )
    for path in ("/experiments/", f"/runs/{attempt.run_id}/"):
        text = browser.get(path).text
        assert "&lt;img src=x" in text
        assert "<img src=x" not in text
    assert "Traceback &lt;img" in text


def test_artifacts_are_pruned_downloaded_and_deleted_with_their_run(browser, host, attempt):
    Experiment.objects.update(name='a"\r\nb/é')
    before = set(settings.MEDIA_ROOT.iterdir())
    for step in (1, 2, 3):
        assert host.upload(attempt, checkpoints.checkpoint_name(step), step) == 204
        assert host.upload(attempt, checkpoints.BEST, step, b"best %d" % step) == 204
    assert host.upload(attempt, "index.html", 1) == 422
    listed = browser.get(f"/api/v1/runs/{attempt.run_id}/artifacts").json()
    assert [artifact["step"] for artifact in listed] == [3, 2, 3]
    assert len(set(settings.MEDIA_ROOT.iterdir()) - before) == 3

    async def content(response):
        return b"".join([block async for block in response])

    download = browser.get(listed[-1]["url"])
    assert async_to_sync(content)(download) == b"best 3"
    assert download["Content-Disposition"] == 'attachment; filename="a-be-seed-1-best.safetensors"'

    assert "Stop it first" in browser.post(f"/runs/{attempt.run_id}/delete/", follow=True).text
    assert browser.delete(f"/api/v1/runs/{attempt.run_id}").status_code == 409
    host.report(attempt.pk, 2, points(1), Ended(state="finished"))
    assert host.upload(attempt, checkpoints.POLICY, 4) == 409
    browser.post(f"/runs/{attempt.run_id}/delete/")
    assert set(settings.MEDIA_ROOT.iterdir()) == before
    assert not any(model.objects.exists() for model in (Experiment, Run, Chunk))


def test_deleting_one_seed_keeps_the_others(browser, launch):
    run = launch(seeds=[1, 2])
    assert [
        listed["status"] for listed in browser.post(f"/api/v1/experiments/{run.experiment_id}/stop").json()["runs"]
    ] == ["stopped"] * 2
    browser.post(f"/runs/{run.pk}/delete/")
    assert [listed["seed"] for listed in browser.get("/api/v1/runs", {"status": "stopped"}).json()["items"]] == [2]


def test_the_api_takes_yaml_or_json_and_names_each_problem(browser, host):
    created = browser.post("/api/v1/experiments", "env: CartPole-v1\nalgorithm: DQN\nsteps: 5e4", "application/yaml")
    assert (created.status_code, created.json()["spec"]["steps"]) == (201, 50_000)
    refused = browser.post(
        "/api/v1/experiments", {"env": "CartPole-v1", "algorithm": "dqn", "stpes": 1}, "application/json"
    )
    assert [problem["field"] for problem in refused.json()["problems"]] == ["steps", "stpes"]
    for body in ("[" * 50_000, "{", "null", '{"steps": NaN}', b"\xff"):
        assert browser.post("/api/v1/experiments", body, "application/json").status_code == 422
    assert browser.get(f"/api/v1/runs/{10**30}").status_code == 404


def test_an_expired_session_reloads_the_page_and_is_not_swapped_into_it(client):
    response = client.get("/experiments/", headers={"HX-Request": "true"})
    assert (response.status_code, response["HX-Refresh"]) == (401, "true")


def test_a_run_shows_its_size_and_deleting_it_frees_the_disk(browser, host, attempt):
    def on_disk():
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("PRAGMA wal_checkpoint")
                database = Path(settings.DATABASES["default"]["NAME"]).stat().st_size
            else:
                cursor.execute("VACUUM FULL metrics_chunk, metrics_chunksummary")
                (database,) = cursor.execute("SELECT pg_database_size(current_database())").fetchone()
        return database + sum(path.stat().st_size for path in settings.MEDIA_ROOT.iterdir())

    random = np.random.default_rng(0)
    host.upload(attempt, checkpoints.POLICY, 1, bytes(10**6))
    events = [points(step, **{f"m{n}": random.random() for n in range(100)}) for step in range(1300)]
    host.report(attempt.pk, 2, *events, Ended(state="finished"))
    size, before = browser.get(f"/api/v1/runs/{attempt.run_id}").json()["size"], on_disk()
    assert 1.9e6 < size < 2.1e6
    assert f">{format_size(size)}<" in browser.get("/experiments/").text
    browser.post(f"/runs/{attempt.run_id}/delete/")
    assert before - on_disk() >= size
