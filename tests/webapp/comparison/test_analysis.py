import itertools
import math

import numpy as np
import pytest

from tests.webapp.conftest import series
from triga.webapp.accounts.models import Role
from triga.webapp.experiments.models import Execution, Run, RunSummary
from triga.webapp.metrics import statistics


@pytest.fixture
def compare(browser):
    def get(*experiments, **options):
        query = {"experiment": [experiment.pk for experiment in experiments], **options}
        assert browser.get("/compare/", query).status_code == 200
        return browser.get("/api/v1/comparison", query).json()

    return get


def test_it_says_which_is_better_and_shows_only_what_differs(finished, compare):
    slow = finished(1, 2, 3, 4, 5, 6, name="slow", hyperparameters={"gamma": 0.9})
    fast = finished(5.5, 7, 8, 9, 10, 99, name="fast", hyperparameters={"net_arch": [8]}, env_kwargs={})
    comparison = compare(slow, fast)
    assert comparison["differences"] == {"gamma": ["0.9", "0.99"], "net_arch": ["[64, 64]", "[8]"]}
    assert [method["iqm"]["value"] for method in comparison["contenders"]] == pytest.approx([3.5, 8.5])
    assert comparison["contenders"][1]["improvement"]["value"] == pytest.approx(35 / 36)
    assert comparison["verdict"].startswith("fast is better than slow: its probability of improvement is 97%")
    assert compare(slow, fast, baseline=1)["contenders"][0]["improvement"]["value"] == pytest.approx(1 / 36)
    assert "do not show" in compare(slow, finished(1.5, 2, 3, 4, 5, 6.5))["verdict"]
    tied = finished(*[9] * 7, 1, name="mostly"), finished(*[9] * 8, name="always")
    assert "always is better than mostly: its probability of improvement is 56%" in compare(*tied)["verdict"]


def test_intervals_share_a_scale_that_rounding_alone_does_not_fill(finished, browser):
    def bars(*experiments):
        page = browser.get("/compare/", {"experiment": [experiment.pk for experiment in experiments]})
        return [row["bar"] for row in page.context["rows"]]

    assert bars(finished(*[1] * 5), finished(*[3] * 5)) == [["4.0"] * 3, ["96.0"] * 3]
    assert bars(finished(*[0.1] * 5), finished(*[0.1] * 6)) == [["50.0"] * 3] * 2


def test_with_too_few_seeds_it_says_so_and_one_click_adds_more(finished, compare, browser, person):
    few, enough = finished(100, 101, 102), finished(*range(5))
    comparison, page = compare(few, enough), f"/compare/?experiment={few.pk}&experiment={enough.pk}"
    assert ("too few seeds" in comparison["verdict"], comparison["seeds_wanted"]) == (True, {str(few.pk): 7})
    viewer = person("ada", "default", Role.VIEWER).browser
    assert ("Run 7 more" in viewer.get(page).text, viewer.post(page).status_code) == (False, 403)
    assert "Run 7 more seeds" in browser.get(page).text
    for _ in ("one click", "and a second"):
        browser.post(page)
        assert list(few.runs.filter(state="queued").values_list("seed", flat=True)) == list(range(4, 11))
    assert browser.get(f"/api/v1/experiments/{few.pk}").json()["spec"]["seeds"] == list(range(1, 11))
    assert browser.post(f"/api/v1/experiments/{few.pk}/seeds?count=91").status_code == 422


def test_a_run_that_never_reaches_the_return_counts_as_the_slowest(finished, compare):
    steps = [100, 200, 300]
    some = finished(*(series(curve, steps) for curve in ([0, 9, 0], [0, 0, 9], [0, 0, 0])))
    few = finished(*(series(curve, steps) for curve in ([9, 9, 9], [0, 0, 0], [0, 0, 0])))
    first, second = (method["reach"] for method in compare(some, few, target=9)["contenders"])
    assert [first[key] for key in ("reached", "runs", "steps", "seconds")] == [2, 3, 300, 2]
    assert (second["reached"], second["steps"], compare(some, few)["target"]) == (1, None, 8.1)


def test_algorithms_are_compared_over_environments_on_one_scale(finished, compare):
    experiments = [
        finished(*scores, env=env, algorithm=algorithm)
        for env, algorithm, scores in (
            ("CartPole-v1", "ppo", (400, 500)),
            ("CartPole-v1", "a2c", (100, 200)),
            ("Pendulum-v1", "ppo", (-1000, -1000)),
            ("Pendulum-v1", "a2c", (-1200, -200)),
        )
    ]
    comparison = compare(*experiments)
    assert (comparison["by"], comparison["scales"]) == (
        "algorithm",
        {"CartPole-v1": [100, 500], "Pendulum-v1": [-1200, -200]},
    )
    assert {method["label"]: method["iqm"]["value"] for method in comparison["contenders"]} == pytest.approx(
        {"PPO": 0.475, "A2C": 0.125}
    )
    assert comparison["contenders"][1]["improvement"]["value"] == pytest.approx((0 + 0.5) / 2)
    assert compare(*experiments[:3])["scored_envs"] == ["CartPole-v1"]
    assert "no environment in common" in compare(experiments[0], experiments[3])["verdict"]


def test_runs_without_a_score_are_reported_and_kinds_of_score_are_not_mixed(finished, compare, launch):
    experiment, waiting = finished(1, 2, 3), launch().experiment
    experiment.runs.filter(seed=1).update(state="failed")
    method, other = compare(experiment, waiting)["contenders"]
    assert (method["scored"], method["left_out"], method["iqm"]["value"], other["under_way"]) == (2, 1, 2.5, 1)
    Run.objects.filter(seed=2).update(eval_mean=None)
    RunSummary.objects.filter(run__seed=2).update(last_return=7)
    assert [compare(experiment, score=kind)["contenders"][0]["iqm"]["value"] for kind in ("final", "return")] == [3, 5]
    assert compare(waiting)["verdict"] == "No run has finished with a score yet."


def test_the_list_leads_to_a_comparison_and_bad_choices_are_named(finished, browser):
    experiments = [finished(1, 2, name="<i>a</i>"), finished(3)]
    ticked = {"action": "compare", "run": list(Run.objects.values_list("pk", flat=True))}
    page = browser.post("/experiments/change/", ticked).url
    assert page == "/compare/?" + "&".join(f"experiment={experiment.pk}" for experiment in experiments)
    for address in (page, experiments[0].get_absolute_url()):
        text = browser.get(address).text
        assert ("&lt;i&gt;a" in text, "<i>a" in text) == (True, False)
    for bad in ("by=moons", "target=nan", "baseline=-1", "experiment=x"):
        response = browser.get(f"{page}&{bad}")
        assert (response.status_code, response.context["problems"][0].field.startswith(bad.split("=")[0])) == (
            422,
            True,
        )
    assert "Tick runs" in browser.get("/compare/").text


def test_equals_are_called_unequal_at_most_one_time_in_twenty_at_five_seeds():
    pairs = 0
    for ranks in itertools.combinations(range(10), 5):  # every ranking is as likely as another
        method, other = np.array(ranks, float), np.setdiff1d(np.arange(10.0), ranks)
        pairs += statistics.mann_whitney_p([method], [other]) < 0.05
    assert 0 < pairs / math.comb(10, 5) <= 0.05


def test_only_finished_runs_are_timed_to_a_return_and_unequal_budgets_are_named(finished, compare):
    experiment = finished(*(series(curve, [100, 200]) for curve in ([0, 9], [0, 0], [0, 0])))
    experiment.runs.exclude(seed=1).update(state="stopped")
    other = finished(1)
    comparison = compare(experiment, other, target=9)
    assert (comparison["contenders"][0]["reach"]["steps"], comparison["caution"]) == (200, "")
    other.runs.update(step=10**6)
    assert "to 1,000,000 steps" in compare(experiment, other)["caution"]


def test_curves_from_the_emulator_are_marked(finished, browser):
    real, emulated = finished(1, 2, name="real"), finished(3, 4, name="mock")
    Execution.objects.filter(run__experiment=emulated, run__seed=1).update(emulated=True)
    context = browser.get("/compare/", {"experiment": [real.pk, emulated.pk]}).context
    for curves in (context["profiles"]["curves"], context["chart_grid"]["groups"].values()):
        assert [curve["label"] for curve in curves] == ["real", "mock (FPGA emulator)"]
