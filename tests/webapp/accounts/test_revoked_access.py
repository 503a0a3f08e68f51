"""Access that was revoked stays revoked, and operators can see and revoke tokens."""

import getpass

import pytest
from asgiref.sync import async_to_sync
from channels.db import database_sync_to_async
from django.contrib.auth import HASH_SESSION_KEY
from django.contrib.auth.base_user import AbstractBaseUser
from django.core.management import CommandError, call_command
from django.db import OperationalError
from django.db.models import QuerySet
from django.test import Client

from tests.webapp.tabs import Tab
from tests.webapp.test_every_route import Caller, open_socket
from triga.webapp.accounts import forms
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import AuditEntry, Role, User
from triga.webapp.metrics import consumers
from triga.webapp.pool import membership

NEW_PASSWORD = "a long phrase"
PASSWORD_FORM = {"password1": NEW_PASSWORD, "password2": NEW_PASSWORD}
REVOKING_ACTIONS = [("deactivate", "activate"), ("reset",)]


@pytest.fixture
def ada(person):
    """Returns an operator."""
    user = person("ada", "default", Role.MEMBER)
    User.objects.filter(pk=user.pk).update(is_superuser=True)
    return user


def apply_actions(browser, user, *actions):
    for action in actions:
        response = browser.post(f"/api/v1/people/{user.pk}/{action}")
        assert response.status_code == 200, response.text
    return response.json()


def token_works(token):
    return Client().get("/api/v1/me", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def is_signed_in(client):
    return client.get("/api/v1/me").status_code == 200


def invitations_from(browser):
    """Makes two invitations and a welcome link, and returns a function that says whether each still works."""
    tokens = [browser.post(f"/api/v1/invitations?reusable={flag}").json()["token"] for flag in ("false", "true")]
    link = browser.post("/api/v1/people", {"username": f"new{User.objects.count()}"}, "application/json").json()
    return lambda: [*map(membership.may_join, tokens), Client().get(link["welcome_link"]).status_code == 200]


@pytest.mark.parametrize("actions", REVOKING_ACTIONS)
def test_a_persons_tokens_and_sessions_stay_revoked_and_other_peoples_work(browser, admin, ada, actions):
    ada_token, admin_token = accounts.create_token(ada), accounts.create_token(admin)
    apply_actions(browser, ada, *actions)
    assert (token_works(ada_token), is_signed_in(ada.browser)) == (False, False)
    assert (token_works(admin_token), is_signed_in(browser)) == (True, True)


def test_an_activated_person_signs_in_with_their_password_and_a_second_activation_ends_nothing(browser, ada):
    apply_actions(browser, ada, "deactivate", "activate")
    ada.browser.post("/sign-in/", {"username": "ada", "password": "unused"})
    token = ada.browser.post("/api/v1/me/tokens").json()["token"]
    apply_actions(browser, ada, "activate")
    assert (token_works(token), is_signed_in(ada.browser)) == (True, True)


@pytest.mark.parametrize("actions", [*REVOKING_ACTIONS, ("demote", "promote")])
def test_the_invitations_that_an_operator_made_stay_revoked(browser, ada, actions):
    check_adas, check_admins = invitations_from(ada.browser), invitations_from(browser)
    assert check_adas() == [True] * 3
    apply_actions(browser, ada, *actions)
    assert check_adas() == [False] * 3
    assert check_admins() == [True] * 3


@pytest.mark.parametrize("actions", REVOKING_ACTIONS)
def test_a_persons_own_welcome_link_stays_revoked(browser, ada, actions):
    old = apply_actions(browser, ada, "reset")["welcome_link"]
    new = apply_actions(browser, ada, *actions)["welcome_link"]
    assert [Client().post(link, PASSWORD_FORM).status_code for link in (old, new)] == [410, 302]


def test_an_open_websocket_closes_even_if_it_never_saw_the_account_inactive(browser, ada, attempt, monkeypatch):
    monkeypatch.setattr(consumers, "TICK_SECONDS", 0.02)
    caller = Caller("ada", session=ada.browser.session.session_key)

    @async_to_sync
    async def closing_code():
        async with open_socket(f"/ws/runs/{attempt.run_id}/", caller) as socket:
            assert (await socket.receive_output(30))["type"] == "websocket.accept"
            # This runs in the thread of the socket's ticks, so no tick comes between the two actions.
            await database_sync_to_async(apply_actions)(browser, ada, "deactivate", "activate")
            for _ in range(50):
                message = await socket.receive_output(30)
                if message["type"] == "websocket.close":
                    return message["code"]
            return None

    assert closing_code() == consumers.DELETED


def test_tokens_and_sessions_of_release_0_1_0_work_unless_it_had_deactivated_the_account(browser, ada):
    token, session = accounts.create_token(ada), ada.browser.session
    session[HASH_SESSION_KEY] = AbstractBaseUser.get_session_auth_hash(ada)
    session.save()
    assert (token_works(token), is_signed_in(ada.browser)) == (True, True)
    User.objects.filter(pk=ada.pk).update(is_active=False)
    apply_actions(browser, ada, "activate")
    assert (token_works(token), is_signed_in(ada.browser)) == (False, False)


@pytest.mark.parametrize("action", ["reset", "deactivate", "demote"])
def test_a_password_change_that_was_under_way_undoes_nothing(browser, ada, action, monkeypatch):
    check = forms.PasswordForm.clean

    def act_meanwhile(form):
        apply_actions(browser, ada, action)
        return check(form)

    monkeypatch.setattr(forms.PasswordForm, "clean", act_meanwhile)
    ada.browser.post(
        "/account/", {"old_password": "unused", "new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD}
    )
    ada.refresh_from_db()
    assert (ada.is_active, ada.is_superuser) == (action != "deactivate", action != "demote")
    assert ada.check_password(NEW_PASSWORD) == (action == "demote")


@pytest.mark.parametrize("route", ["me/tokens", "invitations?reusable=true", "people/{admin}/demote"])
def test_a_request_that_was_authenticated_just_before_a_reset_is_refused(browser, admin, ada, route, monkeypatch):
    ada.refresh_from_db()
    apply_actions(browser, ada, "reset")
    monkeypatch.setattr("triga.webapp.accounts.auth.user_for_token", lambda token: ada)
    response = Client().post(f"/api/v1/{route.format(admin=admin.pk)}", headers={"Authorization": "Bearer earlier"})
    assert response.status_code == 403


def test_the_changepassword_command_revokes_tokens_unless_it_sets_the_first_password(admin, ada, monkeypatch):
    ada_token, admin_token = accounts.create_token(ada), accounts.create_token(admin)
    monkeypatch.setattr(getpass, "getpass", lambda *_, **__: NEW_PASSWORD)
    for name in ("ada", "admin"):
        call_command("changepassword", name)
        assert User.objects.get(username=name).check_password(NEW_PASSWORD)
    assert not token_works(ada_token)
    assert token_works(admin_token)
    assert not is_signed_in(ada.browser)
    monkeypatch.setattr(getpass, "getpass", lambda *_, **__: "short")
    with pytest.raises(CommandError, match="too short"):
        call_command("changepassword", "ada")


def test_resetting_the_first_operators_password_leaves_the_usual_pages(client, admin, person):
    assert "There is no account yet" in client.get("/sign-in/").text
    client.post(f"/welcome/{accounts.welcome_token()}/", {"username": "admin", **PASSWORD_FORM})
    other = person("bob", "default", Role.MEMBER)
    apply_actions(client, other, "promote")
    link = apply_actions(other.browser, admin, "reset")["welcome_link"]
    assert "There is no account yet" not in Client().get("/sign-in/").text
    assert accounts.welcome_token() is None
    assert "Make the admin account" not in Client().get(link).text
    Client().post(link, {"username": "renamed", **PASSWORD_FORM})
    assert User.objects.get(username="admin").check_password(NEW_PASSWORD)


def test_an_operator_sees_each_tokens_name_and_last_use_and_revokes_it(browser, person):
    bob = person("bob", "default", Role.MEMBER)
    used = bob.browser.post("/api/v1/me/tokens?name=<b>laptop").json()["token"]
    Tab(bob.browser, "/account/").send("[name=make_token]", name="cluster")
    assert token_works(used)
    listed = browser.get("/api/v1/tokens").json()["items"]
    assert [(token["user"], token["name"], bool(token["last_used"])) for token in listed] == [
        ("bob", "<b>laptop", True),
        ("bob", "cluster", False),
    ]
    assert bob.browser.get("/api/v1/me/tokens").json() == listed
    tab = Tab(browser, "/people/")
    assert "<b>laptop" in tab.text
    tab.send(f"#token-{listed[0]['id']} button")
    assert not token_works(used)
    assert str(AuditEntry.objects.first()) == f"admin revoked token {listed[0]['id']} (<b>laptop) of bob"
    assert browser.delete(f"/api/v1/tokens/{listed[1]['id']}").status_code == 204
    assert not bob.tokens.exists()


@pytest.mark.parametrize("name", ["x" * 81, "two\nlines", "\0"], ids=ascii)
def test_a_bad_token_name_is_refused(browser, name):
    response = browser.post("/api/v1/me/tokens", query_params={"name": name})
    assert response.status_code == 422
    assert browser.get("/api/v1/me/tokens").json() == []


def test_a_token_still_reads_when_its_use_cannot_be_recorded(admin, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OperationalError("database or disk is full")

    token = accounts.create_token(admin)
    monkeypatch.setattr(QuerySet, "update", refuse)
    assert token_works(token)
    assert "disk is full" in caplog.text
