"""Tests the limit on wrong passwords."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.db import connection
from django.db.models import F
from django.test import Client

from triga.webapp.accounts.models import AuditEntry, Role, User

PASSWORD = "unused"
ADDRESS, OTHER_ADDRESS = (
    "192.0.2.1",
    "192.0.2.2",
)  # These are only a request's REMOTE_ADDR, and nothing is sent to them.


@pytest.fixture(autouse=True)
def ada(person):
    return person("ada", "default", Role.MEMBER)


def sign_in(password="wrong", name="ada", address=ADDRESS, **headers):
    return Client(REMOTE_ADDR=address).post("/sign-in/", {"username": name, "password": password}, headers=headers)


def sign_in_statuses(count, **arguments):
    return [sign_in(**arguments).status_code for _ in range(count)]


def advance_clock(minutes):
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=minutes))


def test_five_wrong_passwords_lock_that_name_at_that_address_for_fifteen_minutes(person):
    person("bob", "default", Role.MEMBER)
    assert sign_in_statuses(5) == [200] * 4 + [429]
    assert sign_in(PASSWORD, address=OTHER_ADDRESS).status_code == sign_in(PASSWORD, "bob").status_code == 302
    advance_clock(11)
    refused = sign_in(PASSWORD, x_forwarded_for=OTHER_ADDRESS, user_agent="another")
    assert refused.status_code == 429
    assert "Wait 4 minutes" in refused.text
    assert 200 < int(refused["Retry-After"]) <= 240
    advance_clock(4)  # This is enough only if the refused try did not lengthen the wait.
    assert sign_in(PASSWORD).status_code == 302
    assert [str(entry) for entry in AuditEntry.objects.filter(action__startswith="stopped")] == [
        f"(Triga) stopped sign-ins from {ADDRESS} as ada"
    ]


def test_a_right_password_at_the_last_try_starts_the_count_again():
    assert sign_in_statuses(4) == [200] * 4
    assert sign_in(PASSWORD).status_code == 302
    assert sign_in_statuses(4) == [200] * 4


def test_an_address_that_tries_many_names_is_locked_even_after_a_valid_sign_in():
    for number in range(29):
        assert sign_in(name=f"user{number}", address=f"2001:db8::{number}").status_code == 200
    assert sign_in(PASSWORD, address="2001:db8::aa").status_code == 302
    assert sign_in(name="one more", address="2001:db8::bb").status_code == 429
    assert sign_in(PASSWORD, address="2001:db8::cc").status_code == 429
    assert sign_in(PASSWORD, address="2001:db8:0:1::1").status_code == 302


@pytest.mark.parametrize(("first", "second"), [(ADDRESS, f"::ffff:{ADDRESS}"), ("unknown", "")])
def test_two_spellings_of_an_address_share_a_count(first, second):
    sign_in_statuses(5, address=first)
    assert sign_in(PASSWORD, address=second).status_code == 429


def test_of_guesses_that_are_sent_at_once_no_more_than_five_are_checked(monkeypatch):
    checked, barrier = [], threading.Barrier(8, timeout=60)

    def slow_check(user, password):
        checked.append(password)
        barrier.wait()
        return False

    def guess(password):
        try:
            sign_in(password)
            if password not in checked:
                barrier.wait()
        finally:
            connection.close()

    monkeypatch.setattr(User, "check_password", slow_check)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(guess, "abcdefgh"))
    assert len(checked) <= 5 <= sum(AccessAttempt.objects.values_list("failures_since_start", flat=True))


def test_changing_a_password_shares_the_count_and_no_password_is_stored(ada):
    def change(old, new="a long phrase"):
        form = {"old_password": old, "new_password1": new, "new_password2": new}
        return ada.browser.post("/account/", form, REMOTE_ADDR=ADDRESS).status_code

    assert {change(PASSWORD, "short") for _ in range(6)} == {422}
    assert change(PASSWORD, "the second one") == 302
    sign_in_statuses(2, password="phrase one")
    assert [change("phrase two") for _ in range(3)] + [change("the second one")] == [422, 422, 429, 429]
    assert User.objects.get(pk=ada.pk).check_password("the second one")
    assert "phrase" not in str(list(AccessAttempt.objects.values()))


def test_an_operator_sees_and_lifts_a_lock_and_is_not_shown_a_mistyped_password(browser):
    sign_in_statuses(5)
    sign_in_statuses(5, name="my secret phrase", address=OTHER_ADDRESS)
    page = browser.get("/people/").text
    assert f'name="lift" value="{ADDRESS}"' in page
    assert "an unknown name" in page
    assert "secret phrase" not in page + browser.get("/audit/").text
    browser.post("/people/", {"lift": ADDRESS})
    assert sign_in(PASSWORD).status_code == 302
    assert [lock["address"] for lock in browser.get("/api/v1/sign-in-locks").json()] == [OTHER_ADDRESS]
    assert browser.delete(f"/api/v1/sign-in-locks/{OTHER_ADDRESS}").status_code == 204
    assert browser.delete("/api/v1/sign-in-locks/x").status_code == 422
    assert 'id="locks"' not in browser.get("/people/").text
