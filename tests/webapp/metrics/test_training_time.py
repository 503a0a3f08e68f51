"""Times on charts and in comparisons leave out pauses and waits."""

import numpy as np
import pytest

from tests.webapp.conftest import STARTED, series
from triga.core.protocol import Ended, Points
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.metrics import storage

RETURN = "rollout/ep_rew_mean"


def line_of(browser, run, name=RETURN, **view):
    (group,) = browser.get("/api/v1/curves", {"run": run, "name": name, **view}).json()[name]
    return group | group["lines"][0]


@pytest.fixture
def paused(host, attempt):
    """A run that waited eleven minutes after step 200, and has trained for 0.4 s in all."""

    def logged(step, seconds, waited):
        values = {RETURN: step / 10, "time/fps": step / seconds}
        return Points(step=step, updates=step, seconds=seconds, time=1e9 + seconds + waited, values=values)

    late_evaluation = Points(step=300, updates=300, seconds=0.2, time=1e9 + 700, values={"eval/mean_reward": 30})
    before = logged(100, 0.05, 0), logged(200, 0.1, 0)
    after = logged(300, 0.2, 660), logged(400, 0.4, 660), late_evaluation
    resumed, ended = STARTED.model_copy(update={"step": 200}), Ended(state="finished", eval_mean=40)
    host.report(attempt.pk, 2, *before)
    host.report(attempt.pk, 4, resumed, *after, ended)
    return attempt.run


def test_the_time_to_reach_a_return_leaves_out_a_pause(paused, browser):
    query = {"experiment": paused.experiment_id, "target": 30}
    reach = browser.get("/api/v1/comparison", query).json()["contenders"][0]["reach"]
    assert (reach["steps"], reach["seconds"]) == (300, pytest.approx(0.2))
    assert "0.2 s of training" in browser.get("/compare/", query).text


def test_the_time_axis_leaves_out_a_pause_and_wall_time_keeps_it(paused, browser):
    line = line_of(browser, paused.pk, x="time")
    assert (line["x"], line["restarts"]) == (pytest.approx([0.05, 0.1, 0.2, 0.4]), pytest.approx([0.1]))
    assert line_of(browser, paused.pk, "eval/mean_reward", x="time")["x"] == pytest.approx([0.2])
    assert line_of(browser, paused.pk, x="wall_time")["x"] == pytest.approx([0, 0.05, 660.15, 660.35])


def test_another_tools_run_has_wall_time_and_says_so(paused, browser):
    Experiment.objects.update(source="logged")
    line = line_of(browser, paused.pk, x="time")
    assert (line["x"][-1], line["lacks_training_time"]) == (pytest.approx(660.35), True)
    assert "11 min of wall time" in browser.get("/compare/", {"experiment": paused.experiment_id, "target": 30}).text


def test_a_long_run_is_zoomed_and_timed_by_its_training_time(launch, browser):
    run, steps = launch(), np.arange(1, 100_001)
    seconds = np.where(steps < 40_000, steps / 1000, 40 + (steps - 40_000) / 100)
    storage.store_series(run.pk, {RETURN: series(steps), "time/fps": series(steps / seconds)})
    Run.objects.update(state="finished")
    line = line_of(browser, run.pk, x="time", start=300, end=301)
    assert line["x"] == pytest.approx(seconds[np.array(line["y"], int) - 1])
    assert (line["x"][0], line["count"]) == (pytest.approx(300, abs=0.02), pytest.approx(102, abs=2))
    comparison = browser.get("/api/v1/comparison", {"experiment": run.experiment_id, "target": 66_001}).json()
    assert comparison["contenders"][0]["reach"]["seconds"] == pytest.approx(300.01)
