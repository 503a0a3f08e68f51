"""A request that is sent twice takes effect once."""

import base64
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.apps import apps
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.test.client import MULTIPART_CONTENT
from django.utils import timezone

from tests.webapp.conftest import FakeHost
from tests.webapp.sample_project import SPEC, SWEEP, answer_probes, zipped
from tests.webapp.tabs import Tab
from triga.core.documents import write_yaml
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Role, Token
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.models import Code, Execution, Experiment
from triga.webapp.pool.models import Invitation
from triga.webapp.studies.models import Study

MONITOR = b'#{"t_start": 1, "env_id": "CartPole-v1"}\nr,l,t\n10,10,0.1\n20,20,0.2\n'
ALREADY_SENT = "had already been sent"


@pytest.fixture(autouse=True)
def _probes(monkeypatch):
    answer_probes(monkeypatch)


@pytest.fixture
def token(admin):
    return accounts.create_token(admin)


@pytest.fixture
def post(token):
    def post(route="experiments", body=SPEC, key="one", token=token, content_type="application/json"):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
        return Client(raise_request_exception=False).post(f"/api/v1/{route}", body, content_type, headers=headers)

    return post


def stored_keys():
    return apps.get_model("accounts.IdempotencyKey").objects


def monitor_file(content=MONITOR):
    return SimpleUploadedFile("monitor.csv", content)


def test_a_repeated_key_gets_the_first_answer_and_another_key_or_person_launches(host, post, person):
    first, second = post(), post()
    assert Experiment.objects.count() == 1
    assert (second.status_code, second.json(), second["Idempotent-Replayed"]) == (201, first.json(), "true")
    assert "Idempotent-Replayed" not in first
    post(key="two")
    post(token=accounts.create_token(person("ada", "default", Role.MEMBER)))
    assert Experiment.objects.count() == 3


def test_a_key_is_refused_with_another_body_query_route_or_token(host, admin, post):
    post()
    for other in (
        {"body": SPEC | {"steps": 2000}},
        {"route": "experiments?priority=1"},
        {"route": "me/tokens", "body": {}},
        {"token": accounts.create_token(admin)},
        {"key": ""},
        {"key": "k" * 256},
    ):
        response = post(**other)
        assert (response.status_code, response.json()["problems"][0]["field"]) == (422, "Idempotency-Key"), other
    assert Experiment.objects.count() == 1


def test_a_refused_request_frees_its_key_and_a_key_expires(host, post):
    assert [post(body=SPEC | {"steps": -1}).status_code, post().status_code] == [422, 201]
    stored_keys().update(created=timezone.now() - timedelta(days=7))
    assert post(body=SPEC | {"steps": 2000}).status_code == 201
    assert (Experiment.objects.count(), stored_keys().count()) == (2, 1)


def test_repeats_that_arrive_while_the_first_is_under_way_wait_for_its_answer(host, post, monkeypatch):
    admit, barrier = admission.admit, threading.Barrier(4)

    def admit_slowly(*arguments, **keywords):
        time.sleep(0.3)
        return admit(*arguments, **keywords)

    def send(_):
        barrier.wait(30)
        try:
            response = post()
            return response.status_code, response.json()["id"]
        finally:
            connection.close()

    monkeypatch.setattr(admission, "admit", admit_slowly)
    with ThreadPoolExecutor(4) as executor:
        answers = set(executor.map(send, range(4)))
    assert answers == {(201, Experiment.objects.get().pk)}


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_request_whose_outcome_is_unknown_is_not_run_again(host, post, monkeypatch, was_killed):
    launch = services.launch

    def crash_afterwards(*arguments, **keywords):
        launch(*arguments, **keywords)
        raise RuntimeError

    monkeypatch.setattr(services, "launch", crash_afterwards)
    assert post().status_code == 500
    if was_killed:
        stored_keys().update(has_crashed=False, created=timezone.now() - timedelta(minutes=2))
    assert (post().status_code, Experiment.objects.count()) == (409, 1)


def test_a_new_token_is_answered_again_without_being_stored_and_only_while_the_caller_has_access(post, token):
    secret = post("me/tokens", {}).json()["token"]
    assert (post("me/tokens", {}).json()["token"], Token.objects.count()) == (secret, 2)
    row = stored_keys().values().get()
    assert secret not in f"{row} {base64.urlsafe_b64decode(row['answer'])}"
    Token.objects.filter(digest=accounts.digest(token)).delete()
    assert post("me/tokens", {}).status_code == 401


def test_files_and_large_bodies_are_compared_by_their_contents(controller, post, settings):
    FakeHost("server", controller, code_projects=["default"])
    route = "imports?name=old"
    statuses = [
        post(route, {"files": monitor_file(content)}, content_type=MULTIPART_CONTENT).status_code
        for content in (MONITOR, MONITOR, MONITOR[:-10])
    ]
    assert (statuses, Experiment.objects.count()) == ([201, 201, 422], 1)
    packed = zipped("#" * 3 * 2**20)
    assert [post("code", packed, "two", content_type="application/zip").status_code for _ in range(2)] == [201, 201]
    assert Code.objects.get().size > 3 * 2**20
    settings.DATA_UPLOAD_MAX_NUMBER_FILES = 2
    too_many = post(route, {"files": [monitor_file() for _ in range(3)]}, "three", content_type=MULTIPART_CONTENT)
    assert "2 files" in too_many.json()["detail"]


@pytest.mark.parametrize(
    ("path", "button", "model", "secret"),
    [("/account/", "[name=make_token]", Token, r"triga_\w{48}"), ("/devices/", "[name=batch]", Invitation, "--idle")],
)
def test_a_reload_makes_no_second_credential_and_does_not_show_the_first_again(browser, path, button, model, secret):
    tab = Tab(browser, path)
    assert re.search(secret, tab.send(button).text)
    reloaded = tab.send(button).text
    assert model.objects.count() == 1
    assert ALREADY_SENT in reloaded
    assert not re.search(secret, reloaded)
    Tab(browser, path).send(button)
    assert model.objects.count() == 2


def test_the_launch_form_launches_once_and_again_when_it_is_changed(browser, host):
    tab = Tab(browser, "/launch/")
    first, second = tab.send("#spec"), tab.send("#spec")
    assert Experiment.objects.count() == 1
    assert second.redirect_chain == first.redirect_chain
    assert ALREADY_SENT in second.text
    stored_keys().update(answer="", has_crashed=True)
    assert tab.send("#spec").status_code == 409
    tab.send("#spec", steps="3000")
    Tab(browser, "/launch/").send("#spec")
    assert Experiment.objects.count() == 3


def test_presets_studies_and_imports_are_made_once(browser, host):
    presets, study, imports = (Tab(browser, path) for path in ("/launch/", "/studies/new/", "/import/"))
    for _ in range(2):
        presets.send("form.preset")
        study.send("#study", yaml=write_yaml(SWEEP))
        imports.send("#baselines", name="old", files=monitor_file())
    assert (Experiment.objects.filter(in_study=False).count(), Study.objects.count()) == (2, 1)


def test_run_again_and_add_seeds_act_once_and_a_refused_form_can_be_sent_again(browser, finished, monkeypatch):
    run = finished(1.0).runs.get()
    Execution.objects.update(backend="opencl")
    tab = Tab(browser, run.get_absolute_url())
    with monkeypatch.context() as patch:
        patch.setattr(services, "MAX_QUEUED_RUNS", 0)
        assert "is full" in tab.send("#add-seeds", count="2").text
    for _ in range(2):
        tab.send("#add-seeds", count="2")
        tab.send("#again")
    assert (run.experiment.runs.count(), Experiment.objects.count()) == (3, 2)
