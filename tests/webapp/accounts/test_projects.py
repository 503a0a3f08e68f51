"""Tests who may see and change what in a project, and the audit log of changes."""

import re

import pytest
from django.test import Client

from tests.webapp.conftest import FakeHost, points
from triga.core import checkpoints
from triga.core.protocol import Ended
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import AuditEntry, Project, Role, User
from triga.webapp.experiments.models import Experiment, Run


@pytest.fixture
def private_attempt(host, launch):
    """Returns the attempt of a running run in the default project, which has a file."""
    attempt = host.start_run(launch(name="top-secret"))
    host.report(attempt.pk, 2, points(1))
    host.upload(attempt, checkpoints.POLICY, 1)
    return attempt


def test_another_projects_run_is_shown_only_as_a_reservation(person, private_attempt):
    eve = person("eve", "other", Role.ADMIN)
    assert "another project&#x27;s run" in eve.browser.get("/devices/").text
    (device,) = eve.browser.get("/api/v1/devices").json()["items"]
    assert (device["reservations"], device["runs"]) == (1, [])
    assert "You are in no project 'default'" in eve.browser.post("/api/v1/experiments?project=default").json()["detail"]


def test_a_viewer_is_offered_no_control(person, private_attempt):
    ada = person("ada", "default", Role.VIEWER)
    page = ada.browser.get(private_attempt.run.get_absolute_url()).text
    assert "top-secret" in page
    assert 'id="stop"' not in page
    assert ada.browser.post("/launch/", {"preset": "cartpole-dqn"}).status_code == 403


def test_a_member_deletes_their_own_runs_and_an_admin_anyones(person, host, private_attempt, launch):
    member, project_admin = person("ada", "default", Role.MEMBER), person("bob", "default", Role.ADMIN)
    own = launch(user=member)
    member.browser.post(f"/runs/{own.pk}/stop/")
    host.report(private_attempt.pk, 3, Ended(state="finished"))
    for user, run, status in (
        (member, private_attempt.run, 403),
        (member, own, 204),
        (project_admin, private_attempt.run, 204),
    ):
        assert user.browser.delete(f"/api/v1/runs/{run.pk}").status_code == status
    assert not Run.objects.exists()
    assert [str(entry) for entry in AuditEntry.objects.filter(action__startswith="deleted")] == [
        f"bob deleted top-secret · seed 1 (run {private_attempt.run_id})",
        f"ada deleted CartPole-v1-dqn · seed 1 (run {own.pk})",
    ]


def test_the_api_manages_projects_people_and_tokens_under_the_same_rules(browser, person):
    def call(client, method, route, **body):
        return getattr(client, method)(f"/api/v1/{route}", body, "application/json")

    assert call(browser, "post", "projects", name="Two Words").json()["problems"][0]["field"] == "name"
    call(browser, "post", "projects", name="vision", quota_cores=4)
    changed = call(browser, "patch", "projects/vision", weight=3).json()
    assert (changed["weight"], changed["quota_cores"]) == (3, 4)
    ada = call(browser, "post", "people", username="ada").json()
    assert Client().get(ada["welcome_link"]).status_code == 200

    project_admin = person("bob", "vision", Role.ADMIN).browser
    assert call(project_admin, "put", "projects/vision/members/ada", role="viewer").status_code == 204
    assert project_admin.get("/api/v1/projects/vision/members").json()["items"][0] == {
        "username": "ada",
        "role": "viewer",
    }
    assert call(project_admin, "put", "projects/default/members/bob", role="admin").status_code == 404
    for method, route in (
        ("patch", "projects/vision"),
        ("delete", "projects/vision"),
        ("post", f"people/{ada['id']}/promote"),
    ):
        assert call(project_admin, method, route).status_code == 403
    assert (
        project_admin.get("/api/v1/people").status_code
        == call(project_admin, "post", "people", username="eve").status_code
        == 403
    )

    token = call(project_admin, "post", "me/tokens").json()["token"]
    (listed,) = project_admin.get("/api/v1/me/tokens").json()
    assert accounts.user_for_token(token).username == "bob"
    assert call(browser, "delete", f"me/tokens/{listed['id']}").status_code == 404
    call(project_admin, "delete", f"me/tokens/{listed['id']}")
    assert accounts.user_for_token(token) is None
    assert call(browser, "delete", "projects/vision").status_code == 204


def test_a_projects_admin_manages_its_people_and_reads_its_log(person):
    project_admin, ada = person("bob", "vision", Role.ADMIN), person("ada", "default", Role.MEMBER)
    page = Project.objects.get(name="vision").get_absolute_url()
    assert ada.browser.get(page).status_code == 404
    assert "Nobody has that name" in project_admin.browser.post(page, {"username": "adda", "role": Role.MEMBER}).text
    project_admin.browser.post(page, {"username": "ada", "role": Role.MEMBER})
    assert ada.browser.post(page, {"username": "ada", "role": Role.ADMIN}).status_code == 403
    project_admin.browser.post(page, {"remove": "ada"})
    assert [entry["action"] for entry in project_admin.browser.get("/api/v1/audit").json()["items"]] == [
        "took ada out of vision",
        "made ada a member of vision",
    ]
    assert ada.browser.get("/api/v1/audit").json()["count"] == 0


def test_a_new_person_chooses_a_password_by_a_link_and_can_be_deactivated(browser, host, admin):
    form = {"username": "ada", "project": Project.objects.get().pk, "role": Role.MEMBER}
    link = re.search(r"/welcome/[^<]+", browser.post("/people/", form, follow=True).text)[0]
    assert "has that name" in browser.post("/people/", form | {"username": "ADA"}).text
    ada_browser = Client()
    ada_browser.post(link, {"username": "root", "password1": "a long phrase", "password2": "a long phrase"})
    assert Client().get(link).status_code == 410
    token = re.search(r"triga_[0-9a-f]{48}", ada_browser.post("/account/", {"make_token": ""}).text)[0]
    ada = accounts.user_for_token(token)
    assert (ada.username, ada.is_superuser) == ("ada", False)
    assert token not in ada_browser.get("/account/").text
    ada_browser.post("/launch/", {"preset": "cartpole-dqn"})
    assert Experiment.objects.get().owner == ada

    browser.post(f"/people/{ada.pk}/", {"action": "deactivate"})
    assert (ada_browser.get("/experiments/").status_code, accounts.user_for_token(token)) == (302, None)
    assert "Another operator" in browser.post(f"/people/{admin.pk}/", {"action": "demote"}, follow=True).text
    assert User.objects.get(pk=admin.pk).is_superuser


@pytest.mark.parametrize(
    "bad_fields",
    [{"name": "Two Words"}, {"name": "default"}, {"weight": "0"}, {"quota_cores": "nan"}, {"quota_gpus": "-1"}],
)
def test_an_invalid_project_is_refused_and_the_form_keeps_its_values(browser, bad_fields):
    response = browser.post("/projects/", {"name": "vision", "weight": "2"} | bad_fields)
    assert (response.status_code, set(response.context["form"].errors)) == (422, set(bad_fields))
    assert f'value="{next(iter(bad_fields.values()))}"' in response.text


def test_the_launch_page_remembers_the_project_and_one_with_experiments_is_not_deleted(browser, host):
    page = browser.post("/projects/", {"name": "vision", "weight": "2"}).url
    browser.get("/launch/", {"project": "vision"})
    browser.post("/launch/", {"preset": "cartpole-dqn"})
    assert Experiment.objects.get().project.name == "vision"
    assert "still has experiments" in browser.post(page, {"weight": "2", "delete": ""}, follow=True).text


def test_a_host_names_only_the_projects_that_the_user_is_in(controller, person):
    FakeHost("server", controller, code_projects=["default", "other"])
    eve = person("eve", "other", Role.VIEWER)
    assert eve.browser.get("/api/v1/hosts").json()["items"][0]["code_projects"] == ["other"]
    assert "Runs the code of other." in eve.browser.get("/devices/").text


def test_seeds_that_were_uploaded_apart_and_then_together_are_not_doubled(browser):
    for seeds in ([1], [2], [1, 2, 3]):
        spec = {"env": "Any-v0", "algorithm": "dqn", "steps": 5}
        body = {"spec": spec, "seeds": [{"seed": seed, "origin": 64 * str(seed)} for seed in seeds]}
        assert browser.post("/api/v1/uploads", body, "application/json").status_code == 201
    assert list(Run.objects.values_list("seed", flat=True)) == [1, 2, 3]
    assert [experiment.spec.seeds for experiment in Experiment.objects.all()] == [[2], [1, 3]]
