"""Pausing, preempting, restarting and resuming runs."""

import pytest
from django.utils import timezone

from tests.webapp.conftest import FakeHost, gpu, points, state_of, stored_steps
from triga.core import checkpoints, protocol
from triga.core.errors import BadInput
from triga.core.protocol import DeviceLoad, Ended
from triga.webapp.accounts.models import Project
from triga.webapp.controller import claims, dispatch, leases
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Attempt, Experiment, Run

STOPPED = Ended(state="stopped", steps=500)
KILLED = Ended(state="failed", cause="killed", reason="Killed.")


def test_a_pause_waits_for_the_checkpoint_and_a_resume_starts_from_it(browser, host, attempt):
    route, name = f"/api/v1/runs/{attempt.run_id}", checkpoints.checkpoint_name(500)
    assert browser.post(f"{route}/resume", content_type="application/json").status_code == 409
    assert browser.post(f"{route}/pause").json()["status"] == "stopping"
    assert host.commands() == [(protocol.STOP, attempt.pk)]
    assert host.upload(attempt, name, 500) == 204
    host.report(attempt.pk, 2, STOPPED)
    assert state_of(attempt.run) == ("paused", "Paused by admin.")
    assert not Attempt.objects.filter(ended=None).exists()
    browser.post(f"/runs/{attempt.run_id}/resume/")
    second = host.start_run(attempt.run, step=500)
    assert host.claim.checkpoints == [name]
    for number, status in ((second.pk, 200), (attempt.pk, 409)):
        assert (
            browser.get(f"/api/v1/worker/attempts/{number}/artifacts/{name}", headers=host.headers).status_code
            == status
        )


def test_a_finished_run_trains_further(browser, host, attempt):
    host.report(attempt.pk, 2, Ended(state="finished", steps=1000, eval_mean=1))
    for typed, message in (("1000", "above 1,000"), ("2,000", "without commas"), ("", "whole number")):
        assert message in browser.post(f"/runs/{attempt.run_id}/extend/", {"steps": typed}, follow=True).text
    browser.post(f"/runs/{attempt.run_id}/extend/", {"steps": "5e3"})
    host.start_run(attempt.run, step=1000)
    found = browser.get(f"/api/v1/runs/{attempt.run_id}").json()
    assert (host.claim.spec.steps, found["total_steps"], found["eval_mean"], found["ended"]) == (5000, 5000, 1, None)


def test_raising_a_queued_runs_priority_preempts_by_checkpoint_and_requeue(browser, host, attempt, launch):
    second, third = launch(), launch()
    dispatch.dispatch()
    assert "Number 2 in line" in browser.get(third.get_absolute_url()).text
    browser.post(f"/runs/{third.pk}/prioritise/", {"priority": "5"})
    dispatch.dispatch()
    assert host.commands() == [(protocol.STOP, attempt.pk)]
    assert state_of(third) == ("queued", "Waiting for other runs to save a checkpoint and make room.")
    host.report(attempt.pk, 2, STOPPED)
    assert state_of(third)[0] == "starting"
    assert state_of(attempt.run)[1].startswith("Preempted: a run of higher priority needed its room. Waiting for")
    assert list(
        Run.objects.exclude(pk=third.pk).values_list("pk", "queue_entry__position", "queue_entry__restarts")
    ) == [(attempt.run_id, 1, 0), (second.pk, 2, 0)]


def test_a_stop_overrides_a_preemption_and_a_pause_does_not_override_a_stop(host, attempt, launch, admin):
    launch(priority=1)
    dispatch.dispatch()
    services.stop([attempt.run], admin)
    services.pause([attempt.run], admin)
    host.report(attempt.pk, 2, STOPPED)
    assert state_of(attempt.run) == ("stopped", "Stopped by admin.")


def test_a_run_that_is_lost_while_it_stops_is_not_restarted(host, attempt, admin):
    services.stop([attempt.run], admin)
    host.report(attempt.pk, 2, Ended(state="lost", reason="Its worker died."))
    assert state_of(attempt.run) == ("stopped", "Stopped by admin. Its worker died.")


@pytest.mark.parametrize("ended", [KILLED, Ended(state="lost", reason="Killed.")], ids=["killed", "lost"])
def test_restarts_are_bounded_until_a_person_resumes_it(host, launch, admin, ended):
    run = launch()
    for _ in range(4):
        host.report(host.start_run(run).pk, 2, ended)
    assert state_of(run) == (ended.state, "Killed. It had been restarted 3 times.")
    services.resume([Run.objects.get()], admin)
    host.report(host.start_run(run).pk, 2, ended)
    assert run.transitions.filter(state="queued").last().reason == "Killed. Restart 1 of 3."


def test_a_restart_prefers_another_host(controller, host, attempt):
    other = FakeHost("lab2", controller, cores=8)
    host.report(attempt.pk, 2, KILLED)
    assert other.start_run(attempt.run).device_name == "lab2/cpu"


@pytest.mark.parametrize("cause", ["out_of_memory", "crashed", "diverged", "environment"])
def test_a_runs_own_fault_is_told_apart_and_not_retried(browser, host, attempt, cause):
    host.report(attempt.pk, 2, Ended(state="failed", cause=cause, reason="Why."))
    found = browser.get(f"/api/v1/runs/{attempt.run_id}").json()
    assert (found["status"], found["cause"], found["reason"]) == ("failed", cause, "Why.")


def test_a_worker_that_leaves_requeues_its_runs_at_no_cost(host, attempt):
    host.send_heartbeat([(attempt.pk, 1)], closing=True)
    host.report(attempt.pk, 2, points(500), STOPPED.model_copy(update={"reason": "It left."}))
    assert list(Run.objects.values_list("state", "queue_entry__restarts", "reason")) == [
        ("queued", 0, "It left. Waiting for lab1/cpu to come online.")
    ]


def test_a_run_that_can_never_fit_is_refused_at_once(launch):
    with pytest.raises(BadInput, match="resources: It can never start: it needs 2 cores"):
        launch(resources={"cores": 2})
    Project.objects.update(quota_gigabytes=1)
    with pytest.raises(BadInput, match="default's quota of memory is 1 GB"):
        launch(resources={"memory": "2GB"})


def test_small_runs_share_the_memory_of_a_gpu_that_is_measured_to_be_free(controller, launch):
    card = FakeHost("card", controller, cores=8, accelerators=[gpu()])
    card.send_heartbeat(loads={"gpu0": DeviceLoad(busy=0.9, memory_used=9 * 10**9, memory_of_others=9 * 10**9)})
    launch(seeds=[1, 2, 3], resources={"gpu": 0.1, "gpu_memory": "3GB"})
    dispatch.dispatch()
    assert list(Run.objects.values_list("execution__device_name", flat=True)) == ["card/gpu0", "card/gpu0", ""]
    card.send_heartbeat(loads={"gpu0": DeviceLoad(busy=0, memory_used=0)})
    dispatch.dispatch()
    assert Attempt.objects.filter(device_name="card/gpu0").count() == 3


def test_a_run_that_a_host_never_takes_up_goes_to_another(controller, host, launch):
    other, run = FakeHost("lab2", controller, cores=8), launch()
    dispatch.dispatch()
    Attempt.objects.update(lease_until=timezone.now())
    leases.expire()
    assert state_of(run) == ("queued", "lab1/cpu did not take it up.")
    assert other.start_run(run).device_name == "lab2/cpu"


def test_training_one_seed_further_keeps_the_memory_that_another_needs(host, launch, admin):
    runs = list(launch(seeds=[1, 2]).experiment.runs.all())
    services.stop(runs, admin)
    sizes = []
    for run, steps in zip(runs, (10**6, 2000), strict=True):
        services.resume([Run.objects.get(pk=run.pk)], admin, steps)
        sizes.append(Experiment.objects.get().replay_bytes)
    assert sizes == [48 * 10**6] * 2


def test_a_restart_that_fails_before_it_starts_does_not_keep_the_next_from_replacing_points(host, attempt):
    host.report(attempt.pk, 2, points(500), points(700), KILLED)
    number = attempt.run.attempts.get(ended=None).pk
    claims.claim_attempt(host.record, number)
    host.report(number, 1, KILLED.model_copy(update={"steps": 500}))
    host.report(host.start_run(attempt.run, step=500).pk, 2, points(600))
    assert stored_steps(attempt.run) == [500, 600]


def test_a_run_whose_checkpoint_never_comes_can_be_stopped_at_once(browser, host, attempt):
    route = f"/api/v1/runs/{attempt.run_id}/stop"
    assert [browser.post(path).json()["status"] for path in (route, route, f"{route}?at_once=true")] == [
        "stopping",
        "stopping",
        "stopped",
    ]
    host.commands()
    host.send_heartbeat([(attempt.pk, 1)])
    assert host.commands()[0][1]["closed"] == [attempt.pk]
