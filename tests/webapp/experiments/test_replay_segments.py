"""A large replay's segments on the server: uploading, resuming, sharing, counting and freeing them."""

from dataclasses import replace
from datetime import timedelta

import httpx
import numpy as np
import pytest
from django.conf import settings as django_settings
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from tests.webapp.conftest import STARTED, content_of
from triga.core import checkpoints
from triga.core.protocol import Ended, Saved
from triga.webapp.dashboard.storage_use import stored_sizes
from triga.webapp.experiments import services
from triga.webapp.experiments.files import artifacts, retention
from triga.webapp.experiments.models import Run
from triga.workers.daemon.attempts.checkpoint_transfer import CheckpointTransfer
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused


class FakeWorker:
    """An attempt's folder and the worker's own transfer code, which reaches the server through Django's client."""

    def __init__(self, host, attempt, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.sent, self.log = folder, [], []
        self.before_upload = lambda name: None
        server = ServerClient("http://testserver")
        server._client = httpx.Client(base_url="http://testserver/api/v1/worker/", transport=httpx.MockTransport(self))
        self._headers = host.headers
        self.transfer = CheckpointTransfer(server, attempt.pk, folder, self.log.append)

    def __call__(self, request):
        if request.method == "PUT":
            self.sent.append(request.url.path.rpartition("/")[2])
            self.before_upload(self.sent[-1])
        response = Client().generic(
            request.method, request.url.raw_path.decode(), request.read(), headers=self._headers
        )
        content = content_of(response)
        return httpx.Response(response.status_code, content=content, headers={"content-type": "application/json"})

    def segment(self, first):
        return checkpoints.save_segment(
            self.folder, range(first, first + 100), {"observations": np.ones((100, 100), "f4")}
        )

    def save(self, step, *segments):
        metadata = {"step": step, "segments": segments, "progress": {"step": step, "owed_updates": 0}}
        checkpoints.save(self.folder / checkpoints.checkpoint_name(step), checkpoints.Checkpoint({}, metadata))
        return Saved(name=checkpoints.checkpoint_name(step), step=step)

    def upload(self, step, *segments):
        self.transfer.upload(self.save(step, *segments), lambda: False)


@pytest.fixture
def worker(host, attempt, tmp_path):
    return FakeWorker(host, attempt, tmp_path / "first")


def names_of(*segments):
    return {segment.name for segment in segments}


def stored(run):
    return set(artifacts.segments_of(run).values_list("name", flat=True))


def on_disk(*segments):
    return {segment.name for segment in segments if any(django_settings.MEDIA_ROOT.glob(f"*{segment.name}"))}


def test_each_segment_is_sent_once_and_freed_with_the_last_checkpoint_that_lists_it(worker, attempt):
    a, b, c, d = map(worker.segment, (0, 100, 200, 300))
    worker.upload(200, a, b)
    worker.upload(300, b, c)
    assert stored(attempt.run_id) == names_of(a, b, c)
    worker.upload(400, c, d)
    assert stored(attempt.run_id) == on_disk(a, b, c, d) == names_of(b, c, d)
    assert [name for name in worker.sent if name.startswith("replay")] == [segment.name for segment in (a, b, c, d)]


def test_a_checkpoint_is_usable_only_once_its_segments_have_come(host, worker, attempt):
    a, b, c = map(worker.segment, (0, 100, 200))
    worker.upload(100, a)
    saved = worker.save(300, a, b, c)
    assert host.upload(attempt, b.name, 300, (worker.folder / b.name).read_bytes()) == 204
    assert host.upload(attempt, saved.name, 300, (worker.folder / saved.name).read_bytes()) == 409
    host.report(attempt.pk, 2, Ended(state="lost", reason="Its worker died."))
    assert stored(attempt.run_id) == on_disk(a, b, c) == names_of(a)
    host.start_run(attempt.run, 100)
    assert host.claim.checkpoints == [checkpoints.checkpoint_name(100)]
    with pytest.raises(ServerRefused, match="current attempts"):
        worker.transfer.upload(saved, lambda: False)


def test_a_slow_upload_completes_while_the_runner_prunes_its_files(worker, attempt):
    a, b = map(worker.segment, (0, 100))
    worker.before_upload = lambda name: [path.unlink() for path in worker.folder.glob("*.safetensors")]
    worker.upload(200, a, b)
    assert artifacts.checkpoints_of(attempt.run_id).get().segments == [a.name, b.name]
    assert list(worker.folder.iterdir()) == []


def test_a_segment_that_the_server_has_lost_is_sent_again(worker, attempt):
    a, b = map(worker.segment, (0, 100))
    worker.upload(100, a)
    artifacts.discard(artifacts.segments_of(attempt.run_id))
    worker.upload(200, a, b)
    assert stored(attempt.run_id) == names_of(a, b)


@pytest.mark.parametrize(("last_step", "fetched"), [(1000, 3), (300, 0)])
def test_a_restart_fetches_the_segments_of_both_checkpoints_if_it_will_train(
    host, worker, attempt, tmp_path, last_step, fetched
):
    a, b, c = map(worker.segment, (0, 100, 200))
    worker.upload(200, a, b)
    worker.upload(300, b, c)
    host.report(attempt.pk, 2, Ended(state="lost", reason="Its worker died."))
    second = FakeWorker(host, host.start_run(attempt.run, 300), tmp_path / "second")
    second.transfer.download(host.claim.checkpoints, last_step, lambda: False)
    files = list(second.folder.glob("replay-*"))
    assert (len(files), second.log) == (fetched, [])
    assert all(file.read_bytes() == (worker.folder / file.name).read_bytes() for file in files)
    second.upload(300, b, c)
    assert (second.sent, stored(attempt.run_id)) == ([checkpoints.checkpoint_name(300)], names_of(a, b, c))


def test_a_restart_from_the_earlier_checkpoint_frees_what_only_the_later_one_listed(host, worker, attempt):
    a, b = map(worker.segment, (0, 100))
    worker.upload(100, a)
    worker.upload(200, a, b)
    host.report(attempt.pk, 2, Ended(state="lost", reason="Its worker died."))
    host.start_run(attempt.run, 100)
    assert stored(attempt.run_id) == on_disk(a, b) == names_of(a)


def test_a_run_that_continues_another_shares_its_segments_until_both_are_deleted(host, worker, attempt, launch, admin):
    a, b, c = map(worker.segment, (0, 100, 200))
    worker.upload(200, a, b)
    worker.upload(300, b, c)
    host.report(attempt.pk, 2, Ended(state="finished"))
    child = launch()
    artifacts.share(artifacts.checkpoints_of(attempt.run_id)[0], child.pk)
    services.delete([attempt.run], admin)
    assert stored(child.pk) == on_disk(a, b, c) == names_of(b, c)
    assert artifacts.checkpoints_of(child.pk).get().segments == [b.name, c.name]
    services.stop([child], admin)
    services.delete([child], admin)
    assert on_disk(a, b, c) == set()


@pytest.mark.parametrize("state", ["finished", "stopped"])
def test_retention_frees_the_segments_of_expired_checkpoints(host, worker, attempt, settings, state):
    a, b, c = map(worker.segment, (0, 100, 200))
    worker.upload(200, a, b)
    worker.upload(300, b, c)
    host.upload(attempt, checkpoints.POLICY, 300)
    host.report(attempt.pk, 2, Ended(state="finished"))
    Run.objects.update(state=state, ended=timezone.now() - timedelta(days=31))
    settings.INSTALLATION = replace(settings.INSTALLATION, keep_checkpoints_days=30)
    retention.expire_some()
    assert stored(attempt.run_id) == on_disk(a, b, c) == (set() if state == "finished" else names_of(b, c))


def test_segments_count_in_a_runs_size_and_are_listed_under_their_checkpoint(browser, worker, attempt):
    before, a = stored_sizes([attempt.run])[attempt.run_id], worker.segment(0)
    worker.upload(100, a)
    sent = sum(path.stat().st_size for path in worker.folder.iterdir())
    assert stored_sizes([attempt.run])[attempt.run_id] - before == sent
    route = f"/api/v1/runs/{attempt.run_id}/artifacts"
    (listed,) = browser.get(route).json()
    assert (listed["name"], listed["segments"]) == (checkpoints.checkpoint_name(100), [a.name])
    assert content_of(browser.get(f"{route}/{a.name}")) == (worker.folder / a.name).read_bytes()
    page = browser.get(f"/runs/{attempt.run_id}/").text
    assert ("kept for resuming" in page, a.name in page) == (True, False)


def test_a_run_records_where_it_lost_its_replay(host, attempt):
    host.report(attempt.pk, 2, STARTED.model_copy(update={"step": 300, "replay_lost_at": 200}))
    assert Run.objects.get().execution.replay_lost_at == 200


def test_upgrading_marks_the_runs_whose_log_tells_of_a_lost_replay(launch):
    lost, whole = launch(), launch()
    for step in ("1,000", "20,000", "30,000"):
        for run in (lost, whole):
            run.log.create(text=f"Resuming from step {step}.")
        if step != "1,000":
            lost.log.create(text="The checkpoint has no replay, so 100 steps refill it first.", warning=True)
    call_command("migrate", "experiments", "0009", verbosity=0)
    call_command("migrate", verbosity=0)
    assert [Run.objects.get(pk=run.pk).execution.replay_lost_at for run in (lost, whole)] == [20_000, None]
