"""How a run whose environment hangs is shown."""

from datetime import datetime

import pytest
from bs4 import BeautifulSoup
from django.utils import timezone

from tests.webapp.conftest import points
from triga.core.protocol import Ended, Stall
from triga.webapp.experiments.models import Run
from triga.webapp.monitoring.collector import PoolCollector

STALL = Stall(seconds=45, reason="The environment's step() has not returned.", stack='File "env.py", in <step>')


@pytest.fixture
def stalled(host, attempt):
    host.report(attempt.pk, 2, points(100), STALL)
    return attempt.run


def text_of(browser, path, selector):
    return " ".join(BeautifulSoup(browser.get(path).content, "html.parser").select_one(selector).text.split())


def test_it_is_shown_as_stalled_with_its_stack_and_no_speed(stalled, browser):
    page = stalled.get_absolute_url()
    assert text_of(browser, page, "#state") == "stalled"
    assert text_of(browser, page, "#stall pre") == STALL.stack
    assert "Speed— steps/s" in text_of(browser, page, "#facts")
    assert "Time left—" in text_of(browser, page, "#facts")
    assert text_of(browser, "/experiments/?q=state%3Dstalled", f"#run-{stalled.pk} .state") == "stalled"
    answer = browser.get(f"/api/v1/runs/{stalled.pk}").json()
    assert (answer["status"], answer["reason"], answer["traceback"]) == ("running", STALL.reason, STALL.stack)
    assert (timezone.now() - datetime.fromisoformat(answer["stalled_since"])).total_seconds() >= 45
    (gauge,) = [metric for metric in PoolCollector().collect() if metric.name == "triga_runs_stalled"]
    assert gauge.samples[0].value == 1


def test_a_call_that_returns_after_all_leaves_no_trace(host, attempt, stalled, browser):
    host.report(attempt.pk, 4, Stall(is_over=True))
    assert Run.objects.values_list("stalled_since", "reason", "traceback").get() == (None, "", "")
    assert "Speed100 steps/s" in text_of(browser, stalled.get_absolute_url(), "#facts")


def test_past_its_limit_it_fails_and_holds_nothing(host, attempt, stalled):
    host.report(attempt.pk, 4, Ended(state="failed", cause="stalled", reason="It did not return.", traceback="Stack"))
    stalled.refresh_from_db()
    assert (stalled.display_state, stalled.cause, stalled.traceback) == ("failed", "stalled", "Stack")
    assert (stalled.attempts.filter(ended=None).count(), stalled.can_resume) == (0, True)


def test_a_stall_does_not_erase_who_stopped_the_run(host, attempt, browser):
    browser.post(f"/api/v1/runs/{attempt.run_id}/stop")
    reason = Run.objects.get().reason
    host.report(attempt.pk, 2, STALL, Stall(is_over=True))
    assert Run.objects.get().reason == reason != ""
