"""Joining, and what an operator does to hosts and devices."""

from datetime import timedelta

import pytest
import redis
from django.conf import settings
from django.utils import timezone

from tests.webapp.conftest import PROTOCOL_HEADERS, FakeHost, gpu, state_of
from tests.webapp.scheduling.factories import board
from triga.core import protocol
from triga.core.protocol import BenchmarkAnswer, DeviceLoad, Ended, UpdateTiming
from triga.webapp.accounts.models import AuditEntry
from triga.webapp.common import broker
from triga.webapp.controller import dispatch, garbage_collection, quarantine
from triga.webapp.experiments import services as experiments
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool import load_history, membership, models
from triga.webapp.pool.models import Device

CRASHED = Ended(state="failed", cause="crashed", reason="Its process was killed by SIGBUS.")


def join(client, token, speaks=PROTOCOL_HEADERS):
    return client.post(
        "/api/v1/worker/join",
        {"name": "a.b"},
        "application/json",
        headers={"Authorization": f"Bearer {token}", **speaks},
    )


def test_a_token_serves_one_host_and_one_for_batch_jobs_many_until_it_expires_or_is_withdrawn(
    browser, admin, monkeypatch
):
    once, many, unused = (membership.invite(admin, reusable) for reusable in (False, True, False))
    assert [join(browser, token).status_code for token in (once, once, many, many)] == [200, 401, 200, 200]
    assert [host.name for host in models.Host.objects.all()] == ["a", "a-2", "a-3"]
    with monkeypatch.context() as patch:
        patch.setattr(membership, "SINGLE_USE_LIFETIME", timedelta(seconds=-1))
        assert "has expired" in join(browser, unused).json()["detail"]
    assert membership.may_join(unused)
    browser.post("/devices/", {"withdraw": ""})
    assert [join(browser, token).status_code for token in (once, many, unused)] == [401] * 3
    late = membership.invite(admin, reusable=True)
    models.Invitation.objects.update(expires=timezone.now())
    assert not membership.may_join(late)


def test_a_worker_of_another_protocol_is_told_so_and_spends_no_token(client, host, admin):
    other, token = {protocol.VERSION_HEADER: "99"}, membership.invite(admin)
    registering = client.put(
        "/api/v1/worker/catalogue", {"unheard": "of"}, "application/json", headers=host.headers | other
    )
    for response in (registering, join(client, token, other)):
        assert "speaks protocol '99'" in response.json()["detail"]
    assert join(client, token).status_code == 200


@pytest.mark.parametrize("action", ["revoke", "remove"])
def test_a_host_that_is_revoked_or_removed_reaches_nothing_and_its_run_moves(
    browser, controller, host, attempt, action
):
    other = FakeHost("lab2", controller)
    browser.post(f"/hosts/{host.record.pk}/", {"action": action})
    assert state_of(attempt.run) == ("queued", f"Moved: admin {action}d lab1.")
    assert browser.get("/api/v1/worker/membership", headers=host.headers).status_code == 401
    broker.client().flushall()  # the controller then grants every host its user again
    assert other.start_run(attempt.run).device_name == "lab2/cpu"
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(
            port=settings.INSTALLATION.redis_port, username=host.record.key, password=host.credentials.redis_password
        ).ping()
    assert [shown["device"] for shown in browser.get(f"/api/v1/runs/{attempt.run_id}/attempts").json()] == [
        "lab1/cpu",
        "lab2/cpu",
    ]
    assert ("revoked</span>" in browser.get("/devices/").text) == (action == "revoke")


def test_the_servers_own_worker_cannot_be_revoked(browser, host):
    models.Host.objects.update(is_local=True)
    assert "would join again" in browser.post(f"/api/v1/hosts/{host.record.pk}/revoke").json()["detail"]


def test_a_drain_lets_runs_finish_or_moves_them_as_the_operator_chooses(browser, controller, host, attempt, launch):
    device = host.record.devices.get().pk
    browser.post(f"/devices/{device}/", {"action": "drain"})
    assert (state_of(attempt.run)[0], host.commands()) == ("running", [])
    assert "state draining" in browser.get("/devices/").text
    browser.post(f"/api/v1/hosts/{host.record.pk}/drain", {"runs": "move"}, "application/json")
    assert host.commands() == [(protocol.STOP, attempt.pk)]
    host.report(attempt.pk, 2, Ended(state="stopped"))
    assert state_of(attempt.run) == ("queued", "Moved: admin drained lab1. Waiting for lab1/cpu to stop draining.")
    assert "state drained" in browser.get("/devices/").text
    assert FakeHost("lab2", controller).start_run(attempt.run).device_name == "lab2/cpu"


def test_a_device_that_keeps_failing_runs_is_quarantined_and_says_why(browser, host, launch):
    for ended in (CRASHED, CRASHED, Ended(state="finished"), CRASHED, CRASHED, CRASHED):
        host.report(host.start_run(launch()).pk, 2, ended)
    waiting = launch()
    dispatch.dispatch()
    assert state_of(waiting)[1] == "Waiting for lab1/cpu to be released from quarantine."
    assert (
        "3 attempts in a row failed here. The last said: Its process was killed by SIGBUS."
        in browser.get("/devices/").text
    )
    assert AuditEntry.objects.filter(action__startswith="quarantined lab1/cpu").exists()
    browser.post(f"/hosts/{host.record.pk}/", {"action": "enable"})
    assert host.start_run(waiting)


def test_one_bad_experiment_or_a_users_own_code_quarantines_nothing(host, launch):
    runs = list(launch(seeds=[1, 2, 3, 4]).experiment.runs.all())
    runs += [launch() for _ in range(3)]
    Experiment.objects.exclude(runs=runs[0]).update(runs_users_code=True)
    for run in runs:
        host.report(host.start_run(run).pk, 2, CRASHED)
    assert host.record.devices.get().quarantine == ""


def test_a_temporary_host_leaves_nothing_behind_whether_it_says_goodbye_or_not(controller, host):
    polite, killed = (FakeHost(name, controller, temporary=True) for name in ("job1", "job2"))
    polite.send_heartbeat(leaving=True)
    garbage_collection.collect_garbage()
    assert [stored.name for stored in models.Host.objects.all()] == ["job2", "lab1"]
    models.Host.objects.update(last_seen=timezone.now() - garbage_collection.SILENT_TEMPORARY_HOST)
    garbage_collection.collect_garbage()
    assert [stored.name for stored in models.Host.objects.all()] == ["lab1"]
    assert set(broker.client().acl_users()) == {"default", host.record.key}
    assert not broker.client().keys(f"*{killed.record.key}*")


def test_an_idle_device_is_benchmarked(browser, host, attempt):
    route = f"/api/v1/devices/{attempt.device_id}/benchmark"
    assert browser.post(route).status_code == 409
    host.report(attempt.pk, 2, Ended(state="finished"))
    assert (browser.post(route).status_code, host.commands()) == (202, [(protocol.BENCHMARK, "cpu")])
    result = BenchmarkAnswer(timings=[UpdateTiming(backend="opencl", width=64, batch=32, seconds=21e-6)])
    browser.put("/api/v1/worker/devices/cpu/benchmark", result.model_dump(), "application/json", headers=host.headers)
    assert "<b>21 µs</b> on opencl" in browser.get("/devices/").text


def test_only_a_device_that_is_no_longer_offered_is_removed_and_its_run_is_requeued(browser, controller, launch):
    card = FakeHost("card", controller, accelerators=[gpu()])
    run = card.start_run(launch(placement="gpu0")).run
    route = f"/api/v1/devices/{card.record.devices.get(key='gpu0').pk}"
    assert browser.delete(route).status_code == 409
    membership.register(card.record, card.catalogue.model_copy(update={"devices": card.catalogue.devices[:1]}))
    assert browser.delete(route).status_code == 204
    dispatch.dispatch()
    assert state_of(run) == ("queued", "Interrupted: admin removed card/gpu0. There is no device gpu0.")


def test_power_is_measured_or_else_estimated_from_a_rating_and_says_so(browser, controller):
    card = FakeHost("card", controller, accelerators=[gpu()])
    card.send_heartbeat(
        loads={"cpu": DeviceLoad(busy=0.5, memory_used=1), "gpu0": DeviceLoad(busy=1, memory_used=1, watts=321)}
    )
    route = f"/devices/{card.record.devices.get(key='cpu').pk}/"
    for typed in ("lots", "-1", "nan", "1e9"):
        assert f'value="{typed}" aria-invalid' in browser.post(route, {"labels": "new", "rated_watts": typed}).text
    assert card.record.devices.get(key="cpu").labels == []
    text = browser.post(route, {"rated_watts": "90 W"}, follow=True).text
    assert ("<b>45 W" in text, "<b>321 W" in text, text.count("Power, estimated")) == (True, True, 1)


def test_history_is_thinned_after_an_hour_and_gone_after_a_day(host):
    device, now = host.record.devices.get(), timezone.now()
    slots = range(load_history.slot_at(now) - 3100, load_history.slot_at(now) + 1)
    models.LoadSample.objects.bulk_create(
        models.LoadSample(device=device, slot=slot, busy=0, memory_used=slot) for slot in slots
    )
    before = {span: load_history.read([device.pk], span, now) for span in load_history.STRIDES}
    load_history.prune(now)
    assert before == {span: load_history.read([device.pk], span, now) for span in load_history.STRIDES}
    assert [len(by_device[device.pk]) for by_device in before.values()] == [121, 121]
    assert models.LoadSample.objects.count() < 242
    load_history.prune(now + timedelta(hours=25))
    assert not models.LoadSample.objects.exists()


def test_a_boards_faults_count_against_it_and_not_against_its_runs_coordinator(controller, admin):
    fpga = protocol.DeviceInfo(
        key="fpga0", kind="fpga", name="A10", memory=10**10, drivers={"fpga": "1"}, board=board()
    )
    host = FakeHost("lab1", controller, cores=2, accelerators=[fpga])
    for _ in range(3):
        document = {
            "env": "CartPole-v1",
            "algorithm": "dqn",
            "steps": 9,
            "placement": {"replay": "fpga0", "learner": "cpu"},
        }
        run = experiments.launch(document, admin).runs.get()
        coordinator = host.start_run(run)
        quarantine.record_outcome(coordinator.remote_roles.get(role="replay"), Ended(state="finished"))
        host.report(coordinator.pk, 2, Ended(state="failed", cause="board_hung", reason="It hangs."))
    assert {device.key: bool(device.quarantine) for device in Device.objects.all()} == {"cpu": False, "fpga0": True}


def test_a_back_end_that_does_not_work_is_explained_by_the_page_and_the_api(browser, controller):
    card = FakeHost("card", controller, accelerators=[gpu().model_copy(update={"problems": {"opencl": "No ICD."}})])
    shown = browser.get(f"/api/v1/devices/{card.record.devices.get(key='gpu0').pk}").json()
    assert shown["problems"] == {"opencl": "No ICD."}
    assert "<code>opencl</code> does not work here. No ICD." in browser.get("/devices/").text
