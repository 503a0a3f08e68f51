"""How the controller stores events, answers heartbeats and expires leases."""

import time

import pytest
import redis
from django.conf import settings
from django.utils import timezone

from tests.webapp.conftest import FakeHost, points, state_of, stored_steps
from triga.core import checkpoints, protocol
from triga.core.protocol import Ended, Log
from triga.webapp.common import broker
from triga.webapp.controller import claims, dispatch, leases
from triga.webapp.controller.loop import Controller
from triga.webapp.devices import services as pool
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import State
from triga.webapp.metrics import sparklines
from triga.webapp.pool import membership


def test_a_run_waits_for_a_core_and_takes_it_when_it_is_freed(host, attempt, launch):
    second = launch()
    dispatch.dispatch()
    assert state_of(second) == ("queued", "Waiting for 1 core and 1.5 GB on lab1.")
    host.report(attempt.pk, 2, points(1000), Ended(state="finished", steps=1000, eval_mean=9.5))
    assert [transition.state for transition in attempt.run.transitions.all()] == ["starting", "running", "finished"]
    assert state_of(second) == ("starting", "")
    assert host.commands() == [(protocol.START, second.attempts.get().pk)]


def test_repeats_and_what_follows_a_gap_are_dropped_and_asked_for_again(host, attempt):
    host.report(attempt.pk, 2, points(10), points(20))
    host.report(attempt.pk, 3, points(20), points(30))
    host.report(attempt.pk, 6, points(50))
    assert stored_steps(attempt.run) == [10, 20, 30]
    host.send_heartbeat([(attempt.pk, 6)])
    ((_, acknowledgement),) = host.commands()
    assert [offset["sequence"] for offset in acknowledgement["resend"]] == [4]
    host.report(attempt.pk, 5, points(40), points(50))
    assert stored_steps(attempt.run) == [10, 20, 30, 40, 50]


def test_two_controllers_that_read_the_same_message_store_it_once(host, attempt, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(broker.client(), "xdel", lambda *_: None)
        host.report(attempt.pk, 2, points(10), Log(line="once"))
    Controller().run_pass()
    assert (stored_steps(attempt.run), attempt.run.log.count()) == ([10], 1)


def test_a_host_cannot_write_to_anothers_run(controller, attempt, client):
    other = FakeHost("lab2", controller)
    other.report(attempt.pk, 2, points(10), Ended(state="failed"))
    route = f"/api/v1/worker/attempts/{attempt.pk}/artifacts/policy.safetensors?step=1"
    assert client.put(route, b"x", headers=other.headers).status_code == 409
    assert (state_of(attempt.run)[0], stored_steps(attempt.run)) == ("running", [])


def test_an_attempt_is_claimed_once_and_only_by_its_host(controller, host, launch):
    run = launch()
    dispatch.dispatch()
    attempt_id = run.attempts.get().pk
    assert claims.claim_attempt(FakeHost("lab2", controller).record, attempt_id) is None
    assert claims.claim_attempt(host.record, attempt_id).seed == 1
    assert claims.claim_attempt(host.record, attempt_id) is None


def test_nonsense_from_a_host_stalls_nothing(host, attempt):
    host.send_raw("{not json")
    host.send_raw('{"kind": "report", "envelopes": [{"attempt": -1}]}')
    host.report(attempt.pk, 2, points(10), Log(line="nul \0 and \ud800"))
    assert stored_steps(attempt.run) == [10]


def test_a_host_whose_events_cannot_be_stored_costs_the_others_nothing(controller, host, attempt, launch, monkeypatch):
    other = FakeHost("lab2", controller)
    faulty, extend = other.start_run(launch()), sparklines.extend
    monkeypatch.setattr(
        sparklines, "extend", lambda run, events: 1 / 0 if run.pk == faulty.run_id else extend(run, events)
    )
    with monkeypatch.context() as patch:
        patch.setattr(controller, "run_pass", lambda: None)
        other.report(faulty.pk, 2, points(10))
    host.report(attempt.pk, 2, points(10))
    assert (stored_steps(attempt.run), stored_steps(faulty.run)) == ([10], [])


def test_a_worker_learns_when_its_points_are_stored(client, host, attempt):
    route = f"/api/v1/worker/attempts/{attempt.pk}/stored/2"
    assert client.get(route, headers=host.headers).status_code == 202
    host.report(attempt.pk, 2, points(10))
    assert client.get(route, headers=host.headers).status_code == 204


def test_commands_that_redis_lost_are_sent_again(host, launch, admin):
    run = launch()
    dispatch.dispatch()
    attempt_id = run.attempts.get().pk
    broker.client().flushall()
    host.send_heartbeat()
    assert host.commands() == [(protocol.START, attempt_id)]
    claims.claim_attempt(host.record, attempt_id)
    services.stop([run], admin)
    broker.client().flushall()
    host.send_heartbeat()
    assert host.commands() == [(protocol.STOP, attempt_id)]


def test_a_lapsed_lease_requeues_the_run_and_a_returning_worker_cannot_write(host, attempt):
    Attempt.objects.update(lease_until=timezone.now())
    leases.expire()
    assert state_of(attempt.run) == ("queued", "Its worker on lab1 has not been heard from for 20 s. Restart 1 of 3.")
    second = host.start_run(attempt.run)
    host.report(attempt.pk, 2, points(10), Ended(state="finished"))
    host.send_heartbeat([(attempt.pk, 3), (second.pk, 1)])
    assert host.upload(attempt, "policy.safetensors", 10) == 409
    assert (state_of(attempt.run)[0], stored_steps(attempt.run)) == ("running", [])
    assert host.commands()[0][1]["closed"] == [attempt.pk]


def test_a_heartbeat_renews_only_the_attempts_that_it_lists(host, attempt):
    for sent, state in (([(attempt.pk, 1)], "running"), ([], "queued")):
        Attempt.objects.update(lease_until=timezone.now())
        host.send_heartbeat(sent)
        leases.expire()
        assert state_of(attempt.run)[0] == state


def test_leases_get_a_grace_period_after_the_controller_was_away(controller, attempt, monkeypatch):
    Attempt.objects.update(lease_until=timezone.now())
    back = time.time() + 3600
    for seconds in range(0, 25, 2):
        monkeypatch.setattr(
            "triga.webapp.controller.loop.time", type("Clock", (), {"time": lambda s=seconds: back + s})
        )
        controller.run_pass()
        assert (state_of(attempt.run)[0] == "running") == (seconds <= protocol.LEASE_SECONDS)


def test_a_run_that_was_never_claimed_goes_back_to_the_queue(host, launch):
    run = launch()
    dispatch.dispatch()
    host.send_heartbeat(leaving=True)
    dispatch.dispatch()
    run.refresh_from_db()
    assert (run.state, run.queue_entry.restarts) == ("queued", 0)
    assert run.reason.endswith("Waiting for lab1/cpu to come online.")


def test_stopping_before_the_claim_needs_no_worker(host, launch, admin):
    run = launch()
    dispatch.dispatch()
    services.stop([run], admin)
    assert state_of(run) == ("stopped", "Stopped by admin.")
    assert claims.claim_attempt(host.record, run.attempts.get().pk) is None
    assert not lifecycle.transition(run.pk, State.RUNNING)


def test_points_after_a_checkpoint_are_replaced_on_resuming(host, attempt):
    host.report(attempt.pk, 2, points(10), points(20), points(30))
    for step in (10, 30):
        host.upload(attempt, checkpoints.checkpoint_name(step), step)
    host.report(attempt.pk, 5, Ended(state="lost"))
    second = host.start_run(attempt.run, step=10)  # the newer one was damaged
    assert host.claim.checkpoints == [checkpoints.checkpoint_name(step) for step in (30, 10)]
    assert [artifact.step for artifact in attempt.run.artifacts.all()] == [10]
    host.report(second.pk, 2, points(10), points(25))
    assert stored_steps(attempt.run) == [10, 25]


def test_registering_again_keeps_labels_and_disabled(host, admin):
    pool.set_labels(host.record.devices.get(), ["fast"], admin)
    pool.disable(host.record, admin)
    membership.register(host.record, host.catalogue)
    host.send_heartbeat()
    assert list(host.record.devices.values_list("labels", "enabled", "present")) == [(["fast"], False, True)]


def test_a_hosts_redis_user_reaches_only_its_own_keys_and_comes_back_after_a_restart(controller, host):
    other = FakeHost("lab2", controller).record.key
    broker.client().acl_deluser(host.record.key)
    broker.client().flushall()
    controller.run_pass()

    as_host = redis.Redis(
        port=settings.INSTALLATION.redis_port, username=host.record.key, password=host.credentials.redis_password
    )
    assert as_host.xadd(protocol.event_stream(host.record.key), {"message": ""})
    assert as_host.llen(protocol.command_queue(host.record.key)) == 0
    for command in (
        ["XADD", protocol.event_stream(other), "*", "message", ""],
        ["LPUSH", protocol.command_queue(other), "x"],
        ["BRPOP", protocol.command_queue(other), 1],
        ["XRANGE", protocol.event_stream(host.record.key), "-", "+"],
        ["PUBLISH", "any", "x"],
        ["KEYS", "*"],
    ):
        with pytest.raises(redis.exceptions.NoPermissionError):
            as_host.execute_command(*command)
