"""The limit on wrong passwords."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.db import connection
from django.db.models import F
from django.test import Client

from triga.webapp.accounts.models import AuditEntry, Role, User

RIGHT = "unused"
HERE, ELSEWHERE = "192.0.2.1", "192.0.2.2"  # only ever a request's REMOTE_ADDR


@pytest.fixture(autouse=True)
def ada(person):
    return person("ada", "default", Role.MEMBER)


def sign_in(password="wrong", name="ada", address=HERE, **headers):
    return Client(REMOTE_ADDR=address).post("/sign-in/", {"username": name, "password": password}, headers=headers)


def statuses(count, **how):
    return [sign_in(**how).status_code for _ in range(count)]


def let_pass(minutes):
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=minutes))


def test_five_wrong_passwords_stop_that_name_at_that_address_for_a_quarter_of_an_hour(person):
    person("bob", "default", Role.MEMBER)
    assert statuses(5) == [200] * 4 + [429]
    assert sign_in(RIGHT, address=ELSEWHERE).status_code == sign_in(RIGHT, "bob").status_code == 302
    let_pass(11)
    refused = sign_in(RIGHT, x_forwarded_for=ELSEWHERE, user_agent="another")
    assert (refused.status_code, "Wait 4 minutes" in refused.text) == (429, True)
    assert 200 < int(refused["Retry-After"]) <= 240
    let_pass(4)  # so the try just now did not lengthen the wait
    assert sign_in(RIGHT).status_code == 302
    assert [str(it) for it in AuditEntry.objects.filter(action__startswith="stopped")] == [
        f"(Triga) stopped sign-ins from {HERE} as ada"
    ]


def test_a_right_password_at_the_last_try_starts_the_count_again():
    assert [*statuses(4), *statuses(1, password=RIGHT), *statuses(4)] == [200] * 4 + [302] + [200] * 4


def test_an_address_that_tries_many_names_is_stopped_though_it_has_an_account():
    for number in range(29):
        assert sign_in(name=f"user{number}", address=f"2001:db8::{number}").status_code == 200
    assert sign_in(RIGHT, address="2001:db8::aa").status_code == 302
    assert sign_in(name="one more", address="2001:db8::bb").status_code == 429
    assert sign_in(RIGHT, address="2001:db8::cc").status_code == 429
    assert sign_in(RIGHT, address="2001:db8:0:1::1").status_code == 302


@pytest.mark.parametrize(("first", "second"), [(HERE, f"::ffff:{HERE}"), ("unknown", "")])
def test_two_spellings_of_an_address_share_a_count(first, second):
    statuses(5, address=first)
    assert sign_in(RIGHT, address=second).status_code == 429


def test_of_guesses_that_are_sent_at_once_no_more_than_five_are_checked(monkeypatch):
    checked, all_in = [], threading.Barrier(8, timeout=60)

    def slow_check(user, password):
        checked.append(password)
        all_in.wait()
        return False

    def guess(password):
        try:
            sign_in(password)
            if password not in checked:
                all_in.wait()
        finally:
            connection.close()

    monkeypatch.setattr(User, "check_password", slow_check)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(guess, "abcdefgh"))
    assert len(checked) <= 5 <= sum(AccessAttempt.objects.values_list("failures_since_start", flat=True))


def test_changing_a_password_shares_the_count_and_no_password_is_stored(ada):
    def change(old, new="a long phrase"):
        form = {"old_password": old, "new_password1": new, "new_password2": new}
        return ada.browser.post("/account/", form, REMOTE_ADDR=HERE).status_code

    assert {change(RIGHT, "short") for _ in range(6)} == {422}
    assert change(RIGHT, "the second one") == 302
    statuses(2, password="phrase one")
    assert [change("phrase two") for _ in range(3)] + [change("the second one")] == [422, 422, 429, 429]
    assert User.objects.get(pk=ada.pk).check_password("the second one")
    assert "phrase" not in str(list(AccessAttempt.objects.values()))


def test_an_operator_sees_and_lifts_a_lock_and_is_not_shown_a_mistyped_password(browser):
    statuses(5)
    statuses(5, name="my secret phrase", address=ELSEWHERE)
    page = browser.get("/people/").text
    assert (f'name="lift" value="{HERE}"' in page, "an unknown name" in page) == (True, True)
    assert "secret phrase" not in page + browser.get("/audit/").text
    browser.post("/people/", {"lift": HERE})
    assert sign_in(RIGHT).status_code == 302
    assert [it["address"] for it in browser.get("/api/v1/sign-in-locks").json()] == [ELSEWHERE]
    assert [browser.delete(f"/api/v1/sign-in-locks/{it}").status_code for it in (ELSEWHERE, "x")] == [204, 422]
    assert 'id="locks"' not in browser.get("/people/").text
