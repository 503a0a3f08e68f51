"""Two windows that edit a device, a project, its members or its webhook never overwrite each other's changes."""

import random

import pytest

from tests.webapp.tabs import Tab
from triga.webapp.accounts.models import Project, Role
from triga.webapp.notifications.models import Webhook
from triga.webapp.pool.models import Device
from triga.webapp.projects import api as projects_api

DEVICE_FORM, LIMITS_FORM, WEBHOOK_FORM, ROLES_FORM = "[name=labels]", "[name=weight]", "#webhook", "#members"


@pytest.fixture
def project(admin):
    return Project.objects.get()


def two_windows(browser, path):
    return Tab(browser, path), Tab(browser, path)


def device_settings():
    return Device.objects.values_list("labels", "rated_watts").get()


def roles_in(project):
    return {member.user.username: member.get_role_display() for member in project.memberships.all()}


def test_labels_in_one_window_and_watts_in_another_are_both_kept(browser, host):
    first, second = two_windows(browser, "/devices/")
    first.send(DEVICE_FORM, labels="fast")
    second.send(DEVICE_FORM, rated_watts="65.125")
    assert device_settings() == (["fast"], 65.125)
    Tab(browser, "/devices/").send(DEVICE_FORM, labels="fast, new")
    assert device_settings() == (["fast", "new"], 65.125)


def test_labels_that_windows_add_and_remove_in_any_order_are_merged(browser, host):
    generator, expected = random.Random(1), set()
    tabs = [Tab(browser, "/devices/") for _ in range(3)]
    for number in range(15):
        tab = generator.choice(tabs)
        shown = tab.values(DEVICE_FORM)["labels"].replace(",", " ").split()
        removed = {label for label in shown if generator.random() < 0.3}
        tab.submit(DEVICE_FORM, labels=" ".join([*(label for label in shown if label not in removed), f"l{number}"]))
        expected = expected - removed | {f"l{number}"}
        assert set(device_settings()[0]) == expected


def test_two_ratings_of_one_device_conflict_and_what_was_typed_stays(browser, host):
    first, second = two_windows(browser, "/devices/")
    first.send(DEVICE_FORM, labels="a", rated_watts="65")
    assert second.submit(DEVICE_FORM, labels="b", rated_watts="90") == 422
    assert "Somebody else has changed this to '65'" in second.text
    assert device_settings() == (["a"], 65)
    second.submit(DEVICE_FORM)
    assert device_settings() == (["b", "a"], 90)


def test_a_weight_in_one_window_and_a_quota_in_another_are_both_kept(browser, project):
    first, second = two_windows(browser, project.get_absolute_url())
    third = Tab(browser, project.get_absolute_url())
    first.send(LIMITS_FORM, weight="3")
    second.send(LIMITS_FORM, quota_cores="8")
    assert Project.objects.values_list("weight", "quota_cores").get() == (3, 8)
    assert third.submit(LIMITS_FORM, weight="5", quota_gpus="1") == 422
    assert Project.objects.values_list("weight", "quota_gpus").get() == (3, None)
    third.submit(LIMITS_FORM)
    assert Project.objects.values_list("weight", "quota_cores", "quota_gpus").get() == (5, 8, 1)


def test_a_patch_of_a_project_writes_only_its_fields(browser, project, monkeypatch):
    check = projects_api.require_valid

    def change_meanwhile(form):
        Project.objects.update(quota_cores=8)
        check(form)

    monkeypatch.setattr(projects_api, "require_valid", change_meanwhile)
    browser.patch("/api/v1/projects/default", {"weight": 3}, "application/json")
    assert Project.objects.values_list("weight", "quota_cores").get() == (3, 8)


def test_adding_an_admin_to_their_project_does_not_demote_them(browser, project, person):
    person("bob", "default", Role.ADMIN)
    tab = Tab(browser, project.get_absolute_url())
    status = tab.submit("#add-member", username="bob")
    assert roles_in(project) == {"bob": "admin"}
    assert status == 422
    assert "bob is already in the project, as admin" in tab.text


def test_one_save_changes_each_changed_row_and_no_other(project, person):
    ada = person("ada", "default", Role.ADMIN)
    for name in ("bob", "cy", "di"):
        person(name, "default", Role.ADMIN)
    first, second = two_windows(ada.browser, project.get_absolute_url())
    first.send("[name=remove][value=di]", **{"role-cy": "member"})
    second.send(ROLES_FORM, **{"role-ada": "viewer", "role-bob": "member"})
    assert roles_in(project) == {"ada": "viewer", "bob": "member", "cy": "member"}


def test_a_stale_row_neither_brings_back_a_removed_member_nor_replaces_a_new_role(browser, project, person):
    for name in ("ada", "bob", "cy"):
        person(name, "default", Role.MEMBER)
    first, second = two_windows(browser, project.get_absolute_url())
    first.send("[name=remove][value=ada]", **{"role-bob": "viewer"})
    assert second.submit(ROLES_FORM, **{"role-ada": "admin", "role-bob": "admin", "role-cy": "admin"}) == 422
    assert "'ada' is no longer in the project" in second.text
    assert "bob: Somebody else has changed this to 'viewer'" in second.text
    assert roles_in(project) == {"bob": "viewer", "cy": "member"}
    second.submit(ROLES_FORM)
    assert roles_in(project) == {"bob": "admin", "cy": "admin"}


def test_a_stale_webhook_form_restores_neither_an_address_nor_a_permission(browser, project):
    def stored():
        return Webhook.objects.values_list("url", "may_be_local").get()

    page = project.get_absolute_url()
    empty = Tab(browser, page)
    Tab(browser, page).send(WEBHOOK_FORM, url="https://a.invalid/", may_be_local="on")
    empty.send(WEBHOOK_FORM)
    assert stored() == ("https://a.invalid/", True)

    first, second = two_windows(browser, page)
    first.send(WEBHOOK_FORM, may_be_local=None)
    second.send(WEBHOOK_FORM, url="https://b.invalid/")
    assert stored() == ("https://b.invalid/", False)

    first, second = two_windows(browser, page)
    first.send(WEBHOOK_FORM, url="https://c.invalid/")
    assert second.submit(WEBHOOK_FORM, may_be_local="on") == 422
    assert stored() == ("https://c.invalid/", False)


def test_a_refused_webhook_address_stays_typed_and_a_test_goes_to_the_typed_one(browser, project):
    tab = Tab(browser, project.get_absolute_url())
    tab.submit(WEBHOOK_FORM, url="https://a.invalid/")
    assert tab.submit(WEBHOOK_FORM, url="ftp://b.invalid/") == 422
    assert tab.values(WEBHOOK_FORM)["url"] == "ftp://b.invalid/"
    tab.submit("[name=trial]", url="https://b.invalid/")
    assert Webhook.objects.get(deliveries__isnull=False).url == "https://b.invalid/"
