"""Runs that a script logs. Several values of a metric at one step give their mean."""

import random
from collections import defaultdict
from datetime import timedelta

import numpy as np
import pytest
from django.utils import timezone

from tests.webapp.conftest import points, state_of
from tests.webapp.external_runs.log_files import RETURN, curves_of
from triga import logged_run, point_queue
from triga.webapp.accounts.models import Role
from triga.webapp.experiments.models import Execution, Run
from triga.webapp.external_runs import logged_runs
from triga.webapp.metrics import queries, storage


class Connection:
    """Stands in for the Client, and keeps each request so that a test can deliver it again."""

    url = ""

    def __init__(self, browser):
        self.browser, self.requests = browser, []

    def call(self, method, route, content=None, json=None, headers=None):
        self.requests.append((route, content or json))
        self.deliver(route, content or json)

    def deliver(self, route, body):
        assert self.browser.post(f"/api/v1/{route}", body, "application/json").status_code == 204


@pytest.fixture
def connection(browser):
    return Connection(browser)


@pytest.fixture
def run(browser, connection, monkeypatch):
    """It sends only when the test says so, and its clock goes on by a second at each reading."""
    monkeypatch.setattr(logged_run, "_SEND_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(point_queue, "time", Clock())
    opened = browser.post("/api/v1/logged-runs", {"name": "mine", "steps": 100}, "application/json").json()
    with logged_run.LoggedRun(connection, opened) as run:
        yield run


class Clock:
    now = 1000

    def time(self):
        self.now += 1
        return self.now

    def monotonic(self):
        return self.now


@pytest.mark.parametrize("between", ["nothing", "a request", "packing"])
def test_logging_twice_at_one_step_gives_the_mean(run, between):
    for value in (10, 20, 30, 100):
        run.log(400, {RETURN: value})
        if between != "nothing":
            run._send()
        if between == "packing":
            storage.pack_run(run.id)
    run.finish()
    assert curves_of({"id": run.id}) == {RETURN: {400: 40}}
    assert Run.objects.get().summary.sparkline == [[400, 40]]
    assert queries.value_ranges([run.id], RETURN) == {run.id: (40, 40)}


def test_a_step_that_falls_is_refused_and_logs_nothing(run):
    run.log(5, {"a": 1, "b": 1})
    run.log(6, {"b": 2})
    with pytest.raises(ValueError, match="b is at step 6"):
        run.log(5, {"a": 9, "b": 9})
    run.log(5, {"a": 3})
    run.finish()
    assert curves_of({"id": run.id}) == {"a": {5: 2}, "b": {5: 1, 6: 2}}


@pytest.mark.parametrize("seed", range(2))
def test_the_means_hold_however_the_requests_fall_and_whichever_arrive_again(run, connection, seed):
    rng, step = random.Random(seed), 0
    logged = defaultdict(lambda: defaultdict(list))
    for _ in range(40):
        step += rng.choice([0, 0, 5])
        values = {name: rng.random() for name in rng.sample([RETURN, "loss"], rng.randint(1, 2))}
        run.log(step, values)
        for name, value in values.items():
            logged[name][step].append(value)
        if rng.random() < 0.4:
            run._send()
        if rng.random() < 0.2:
            storage.pack_run(run.id)
        if rng.random() < 0.3 and connection.requests:
            connection.deliver(*rng.choice(connection.requests))
    run.finish()
    means = {name: {step: np.mean(at_step) for step, at_step in own.items()} for name, own in logged.items()}
    assert curves_of({"id": run.id}) == {name: pytest.approx(own) for name, own in means.items()}
    assert dict(Run.objects.get().summary.sparkline) == pytest.approx(means[RETURN])


def test_a_script_logs_into_a_live_run_until_it_ends_is_stopped_or_falls_silent(browser, person):
    def begin(seed):
        about = {"name": "mine", "steps": 100, "seed": seed, "hyperparameters": {"lr": 0.1}}
        return Run.objects.get(pk=browser.post("/api/v1/logged-runs", about, "application/json").json()["id"])

    def log(run, step, by=browser):
        body = {"points": [points(step, **{"eval/mean_reward": step / 2}).model_dump()]}
        return by.post(f"/api/v1/logged-runs/{run.pk}/points", body, "application/json").status_code

    first, second, same_seed = begin(1), begin(2), begin(2)
    assert first.experiment == second.experiment != same_seed.experiment
    assert (log(first, 10), log(first, 20, by=person("bo", "default", Role.MEMBER).browser)) == (204, 409)
    Execution.objects.update(script_last_seen=timezone.now() - timedelta(minutes=6))
    logged_runs.lose_silent_runs()
    assert (state_of(first)[0], log(first, 30), state_of(first)[0]) == ("lost", 204, "running")
    browser.post(f"/api/v1/logged-runs/{first.pk}/end", {}, "application/json")
    first.refresh_from_db()
    assert (first.state, first.step, first.eval_mean) == ("finished", 30, 15)
    log(second, 1)
    browser.post(f"/runs/{second.pk}/stop/")
    assert (log(second, 2), browser.get(second.get_absolute_url()).status_code) == (409, 200)
