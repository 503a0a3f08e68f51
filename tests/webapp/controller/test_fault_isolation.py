"""One faulty run or job neither ends the controller's loop nor starves the rest."""

import threading
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.webapp.conftest import FakeHost, points, state_of, stored_steps
from tests.webapp.controller.faults import decide, fail, fail_for
from triga.webapp.common import isolation
from triga.webapp.controller import garbage_collection
from triga.webapp.experiments.files import retention
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.metrics import sparklines, storage
from triga.webapp.metrics.models import MetricIndex, PointBatch
from triga.webapp.notifications import webhook_delivery


@pytest.fixture(autouse=True)
def _no_earlier_failures(monkeypatch):
    monkeypatch.setattr(isolation, "_failures", {})


def test_experiments_that_cannot_be_placed_say_so_and_the_rest_of_the_queue_starts(controller, launch, monkeypatch):
    FakeHost("lab2", controller, cores=8)
    runs = [launch(resources={"cores": 0.1 * (number + 1)}) for number in range(5)]
    faulty = Experiment.objects.filter(runs__in=[runs[0], runs[3]])
    document = runs[0].experiment.document
    faulty.update(document=document | {"steps": "many"})
    decide(controller)
    assert [state_of(run)[0] for run in runs] == ["queued", "starting", "starting", "queued", "starting"]
    assert state_of(runs[3])[1].startswith("The controller could not place it, and will try again. It raised Valid")
    assert Attempt.objects.count() == 3

    faulty.update(document=document)
    later = time.monotonic() + isolation.LONGEST_DELAY_SECONDS + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    decide(controller)
    assert {state_of(run) for run in runs} == {("starting", "")}


def test_a_run_whose_events_cannot_be_stored_restarts_and_costs_its_host_nothing(controller, launch, monkeypatch):
    host = FakeHost("lab2", controller, cores=2)
    faulty, sound = (host.start_run(launch(placement="lab2/cpu", resources={"cores": 1})) for _ in range(2))
    fail_for(monkeypatch, sparklines, "extend", lambda run: run.pk == faulty.run_id)
    monkeypatch.setattr(isolation, "LONGEST_DELAY_SECONDS", 0)
    for number in range(3):
        with monkeypatch.context() as patch:
            patch.setattr(controller, "run_pass", lambda: None)
            host.report(faulty.pk, 2, points(10))
        host.report(sound.pk, 2 + number, points(10 + number))
        assert stored_steps(sound.run) == [10, 11, 12][: number + 1]
    assert faulty.run.transitions.filter(reason__startswith="The controller could not store").count() == 1
    assert list(Run.objects.values_list("queue_entry__restarts", flat=True)) == [1, 0]


def test_a_lease_that_cannot_be_expired_does_not_keep_the_others(controller, launch, monkeypatch):
    host = FakeHost("lab2", controller, cores=2)
    faulty, sound = (host.start_run(launch(placement="lab2/cpu", resources={"cores": 1})) for _ in range(2))
    Attempt.objects.update(lease_until=timezone.now() - timedelta(seconds=1))
    fail_for(monkeypatch, lifecycle, "lose_attempt", lambda attempt: attempt == faulty)
    controller._listening_since -= 60
    decide(controller)
    assert list(Attempt.objects.filter(outcome="lost")) == [sound]


def test_curves_that_cannot_be_packed_do_not_keep_the_others(controller, launch):
    faulty, sound = launch(), launch()
    storage.append({run.pk: [points(10)] for run in (faulty, sound)})
    PointBatch.objects.filter(run=faulty).update(data="not JSON")
    for extra, run in enumerate((sound, faulty)):
        MetricIndex.objects.filter(run=run).update(pending_rows=storage.CHUNK_POINTS + extra)
    storage.pack_full_runs(60)
    assert storage.runs_with_pending_points([faulty.pk, sound.pk]) == [faulty.pk]


def test_a_failed_garbage_collection_job_or_webhook_does_not_keep_the_later_jobs(controller, monkeypatch):
    done = []
    monkeypatch.setattr(profiles, "delete_stale", fail)
    monkeypatch.setattr(webhook_delivery, "send_due", fail)
    monkeypatch.setattr(retention, "expire_some", lambda: done.append("retention"))
    monkeypatch.setattr(storage, "pack_full_runs", lambda _: done.append("packing"))
    garbage_collection.collect_garbage()
    decide(controller)
    assert done == ["retention", "packing"]


def test_the_loop_outlives_any_error(controller, monkeypatch):
    shutdown, passes = threading.Event(), []

    def run_pass(block):
        passes.append(block)
        shutdown.set()
        if block:
            fail()

    monkeypatch.setattr(controller, "run_pass", run_pass)
    controller.run(shutdown)
    assert passes == [True, False]
