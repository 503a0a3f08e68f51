"""A run that is pinned to a revoked host says so, and starts when its pin is changed or the host rejoins."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils import timezone

from tests.webapp.conftest import PROTOCOL_HEADERS, FakeHost, state_of
from tests.webapp.sample_project import answer_probes
from tests.webapp.tabs import Tab
from triga.core.protocol import Credentials, Ended
from triga.webapp.controller import dispatch
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool import membership, models


@pytest.fixture
def other(controller, host, monkeypatch):
    answer_probes(monkeypatch)
    return FakeHost("lab2", controller, cores=4)


@pytest.fixture
def stranded(browser, host, other, launch):
    """A run that was on lab1 when that was revoked."""
    host.record.devices.update(labels=["fast"], rated_watts=65)
    run = host.start_run(launch(placement="lab1/cpu")).run
    revoke(browser, host)
    return run


def revoke(browser, host):
    assert browser.post(f"/api/v1/hosts/{host.record.pk}/revoke").status_code == 204
    dispatch.dispatch()


def repin(browser, run, old, new):
    return browser.post(f"/api/v1/experiments/{run.experiment_id}/pin", {"old": old, "new": new}, "application/json")


def invite(browser, query=""):
    return browser.post(f"/api/v1/invitations?{query}").json()["token"]


def join(token, name="lab1", **more):
    headers = {"Authorization": f"Bearer {token}", **PROTOCOL_HEADERS}
    return Client().post("/api/v1/worker/join", {"name": name, **more}, "application/json", headers=headers)


def name_of(joined):
    return membership.host_for_token(joined.json()["token"]).name


@pytest.mark.parametrize(
    ("placement", "pin"),
    [("lab1/cpu", "lab1/cpu"), (["fast"], "the labels fast"), ({"actor": {"across": ["lab1/cpu"]}}, "lab1/cpu")],
)
def test_a_pinned_run_says_why_it_waits_and_is_not_said_to_have_moved(browser, host, other, launch, placement, pin):
    host.record.devices.update(labels=["fast"])
    run = launch(placement=placement)
    dispatch.dispatch()
    revoke(browser, host)
    state, reason = state_of(run)
    assert (state, "Moved" in reason) == ("queued", False)
    assert f"It is pinned to {pin}, and lab1 has been revoked." in reason


def test_a_drained_run_has_moved_only_if_another_device_meets_its_pin(browser, host, other, launch):
    for member in (host, other):
        member.record.devices.update(labels=["shared"])
    models.Device.objects.filter(host=host.record).update(enabled=False)
    attempts = [other.start_run(launch(placement=pin, resources={"cores": 1})) for pin in ("lab2/cpu", ["shared"])]
    browser.post(f"/hosts/{other.record.pk}/", {"action": "move"})
    for attempt in attempts:
        other.report(attempt.pk, 2, Ended(state="stopped"))
    assert [state_of(attempt.run)[1].partition(":")[0] for attempt in attempts] == ["Interrupted", "Moved"]


def test_the_pin_is_changed_on_the_runs_page(browser, other, stranded):
    before = stranded.experiment.document
    tab, stale = (Tab(browser, stranded.get_absolute_url()) for _ in range(2))
    assert "There is no device lab3/cpu" in tab.send("[name=new]", new="lab3/cpu").text
    assert "No device carries the labels a, b" in tab.send("[name=new]", new="[a, b]").text
    tab.send("[name=new]", new="lab2/cpu")
    assert "is not pinned to" in stale.send("[name=new]", new="auto").text
    assert Experiment.objects.get().document == before | {"placement": "lab2/cpu"}
    assert other.start_run(stranded).device_name == "lab2/cpu"


def test_a_changed_pin_does_not_move_another_experiment_with_the_old_one(browser, host, other, launch):
    changed, unchanged = launch(placement="lab1/cpu"), launch(placement="lab1/cpu")
    revoke(browser, host)
    assert repin(browser, changed, "lab1/cpu", "auto").json()["spec"]["placement"] == "auto"
    dispatch.dispatch()
    assert [state_of(run)[0] for run in (changed, unchanged)] == ["starting", "queued"]


def test_only_the_named_pin_of_a_split_run_changes(browser, host, other, launch):
    def placement(pin):
        return {"actor": {"across": [pin, "lab2/cpu"]}, "replay": pin, "learner": {"device": "cpu", "backend": "torch"}}

    run = launch(placement=placement("lab1/cpu"))
    revoke(browser, host)
    for bad in ("", [], "x" * 201):
        assert repin(browser, run, "lab1/cpu", bad).json()["problems"][0]["field"] == "new"
    assert repin(browser, run, "lab1/cpu", "lab2/cpu").json()["spec"]["placement"] == placement("lab2/cpu")


@pytest.mark.parametrize("is_deleted", [False, True])
def test_what_happens_while_a_new_pin_is_checked_is_not_undone(browser, stranded, monkeypatch, is_deleted):
    admit = admission.admit

    def change_meanwhile(*arguments):
        monkeypatch.setattr(admission, "admit", admit)
        if is_deleted:
            Experiment.objects.all().delete()
        else:
            Experiment.objects.update(notes="kept", document=stranded.experiment.document | {"seeds": [1, 2]})
        return admit(*arguments)

    monkeypatch.setattr(admission, "admit", change_meanwhile)
    assert repin(browser, stranded, "lab1/cpu", "lab2/cpu").status_code == (409 if is_deleted else 200)
    stored = [
        (experiment.notes, experiment.spec.seeds, experiment.spec.placement) for experiment in Experiment.objects.all()
    ]
    assert stored == ([] if is_deleted else [("kept", [1, 2], "lab2/cpu")])


def test_a_host_that_shows_its_old_token_rejoins_with_its_name_and_labels(browser, host, stranded):
    old = host.credentials
    joined = join(invite(browser), "renamed", previous_token=old.token)
    assert name_of(joined) == "lab1"
    host.credentials = Credentials(**joined.json())
    host.record = membership.host_for_token(host.credentials.token)
    membership.register(host.record, host.catalogue)
    host.send_heartbeat()
    assert host.record.devices.values_list("labels", "rated_watts").get() == (["fast"], 65)
    assert host.start_run(stranded).device_name == "lab1/cpu"
    assert (membership.host_for_token(old.token), host.record.key == old.host) == (None, False)


def test_a_name_a_wrong_token_or_a_live_hosts_token_takes_over_nothing(browser, other, stranded):
    attempts = [{}, {"previous_token": "wrong"}, {"name": "lab2", "previous_token": other.credentials.token}]
    assert [name_of(join(invite(browser), **body)) for body in attempts] == ["lab1-2", "lab1-3", "lab2-2"]
    assert membership.host_for_token(other.credentials.token).name == "lab2"


@pytest.mark.parametrize("query", ["reusable=false", "reusable=true"])
def test_a_revoked_host_cannot_return_with_a_token_from_before(browser, host, query, monkeypatch):
    token = invite(browser, query)
    later = SimpleNamespace(now=lambda: timezone.now() + timedelta(seconds=2))
    monkeypatch.setattr("triga.webapp.devices.services.timezone", later)
    revoke(browser, host)
    refused = join(token, previous_token=host.credentials.token)
    assert (refused.status_code, models.Host.objects.get().revoked) == (409, True)


def test_an_operators_line_brings_back_a_host_that_lost_its_credentials(browser, host, other, stranded):
    assert browser.post(f"/api/v1/invitations?host={other.record.pk}").status_code == 409
    assert browser.post(f"/api/v1/invitations?host={host.record.pk}&reusable=true").status_code == 422
    link = Tab(browser, "/devices/").page.select_one("a[href*=rejoin]")["href"]
    line, spare = Tab(browser, link).page.select_one("#join-line").text, invite(browser, f"host={host.record.pk}")
    assert name_of(join(line.split()[-1], "reinstalled")) == "lab1"
    revoke(browser, host)
    assert join(spare).status_code == 401
