"""A study's runs are planned, and released in turn."""

from collections import Counter
from types import SimpleNamespace

import pytest
from django.utils import timezone

from tests import harness
from tests.webapp.conftest import FakeHost
from tests.webapp.studies.helpers import RATE, SPEC, StudyRunner
from triga.webapp.accounts.models import Project, Role
from triga.webapp.experiments.models import Attempt, Run, StudyControl
from triga.webapp.pool.models import Device
from triga.webapp.studies.schedule import planner, release


@pytest.fixture
def stopped_clock(monkeypatch):
    """A slow machine would otherwise overrun a plan, or miss a host's heartbeat while it compiles the scheduler."""
    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)
    for module in (planner, release):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=now.timestamp))


@pytest.mark.usefixtures("stopped_clock")
def test_the_plan_puts_the_long_chain_first_and_is_made_again_when_the_pool_changes_or_a_run_overruns(runner):
    Device.objects.update(cores=2)
    steps = {"short": {"do": "train", "seeds": 6}, "long": {"do": "train", "set": {"steps": 10**6}}}
    study = runner.launch(
        is_sweep=False,
        steps=steps | {"tail": {"do": "continue", "from": "long", "steps": 10**6}},
        scheduler="worl",
        measure=False,
    )

    def plans():
        running = runner.dispatch()
        study.refresh_from_db()
        return study.plan["number"], sorted(attempt.run.target_steps for attempt in running)

    assert plans() == plans() == (1, [900, 10**6])
    runner.hosts.append(FakeHost("lab2", runner.controller, cores=3))
    assert plans() == (2, [900] * 4 + [10**6])
    StudyControl.objects.filter(is_held=False).update(deadline=timezone.now())
    assert plans()[0] == plans()[0] == 3
    runner.hosts[1].send_heartbeat(closing=True)
    assert (plans()[0], sum(study.plan["concurrency"].values())) == (4, 2)
    assert study.first_plan["number"] == 1


@pytest.mark.usefixtures("stopped_clock")
def test_a_study_plans_within_its_projects_fair_share(runner, person):
    from triga.webapp.experiments.services import launch

    launch(SPEC | {"seeds": list(range(9))}, person("other", "elsewhere", Role.MEMBER))
    study = runner.launch(search=RATE, trials=50)
    assert Counter(attempt.run.experiment.in_study for attempt in runner.dispatch()) == {True: 2, False: 2}
    study.refresh_from_db()
    assert sum(study.plan["concurrency"].values()) == 2


def test_where_planning_fails_the_runs_go_on_and_the_study_says_so(runner, monkeypatch):
    monkeypatch.setattr(planner, "find_plan", lambda *_: 1 / 0)
    monkeypatch.setattr(
        StudyRunner, "dispatch", lambda self: (self.controller.run_pass(), list(Attempt.objects.filter(ended=None)))[1]
    )
    sweep = runner.finish(runner.launch(search=RATE, trials=2, confirm=0))
    assert (sweep.status, "first come, first served. Planning raised ZeroDivisionError" in sweep.reason) == (
        "finished",
        True,
    )


def test_runs_that_are_seen_to_be_short_are_sent_ahead_within_the_same_cores(runner, browser):
    Device.objects.update(cores=2)
    study = runner.launch(search=RATE, method="random", trials=40)
    assert [attempt.cores for attempt in runner.dispatch()] == [1000] * 2
    runner.end_runs()
    harness.wait_for(lambda: runner.end_runs() or len(runner.dispatch()) > 4)
    assert [attempt.cores for attempt in runner.dispatch()] == [250] * 8
    runner.finish(study)
    kinds = {
        (claim.waits_for_core, claim.skips_last_checkpoint, claim.spec.log_interval, claim.reserved.memory > 10**9)
        for claim in runner.claims
        if claim.seed == 1
    }
    assert kinds == {(False, False, 4, True), (True, True, 45, True)}
    assert not any(claim.skips_last_checkpoint for claim in runner.claims if claim.seed > 1)
    spent = Run.objects.filter(study_control__is_short=True, study_control__is_disposable=True).first()
    spent.artifacts.all().delete()
    assert browser.post(f"/api/v1/runs/{spent.pk}/resume", {"steps": 2000}, "application/json").status_code == 409


@pytest.mark.long
def test_no_run_is_short_where_a_quota_keeps_the_study_off_some_cores(runner, admin):
    Project.objects.update(quota_cores=2)
    runner.finish(runner.launch(search=RATE, method="random", trials=12, confirm=0))
    assert not any(claim.waits_for_core for claim in runner.claims)
