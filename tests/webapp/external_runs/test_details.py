"""The name, environment, algorithm and return's metric of imported and logged experiments."""

import pytest

from tests.webapp.conftest import points
from tests.webapp.external_runs.log_files import RETURN, case, events, imported
from triga.webapp.accounts.models import Role
from triga.webapp.experiments.models import Experiment, Run

FILES = [("events", events([(RETURN, 10, 1), ("eval/mean_reward", 10, 2), ("score", 5, 3), ("score", 10, 4)]))]


def patch(browser, experiment, **fields):
    return browser.patch(f"/api/v1/experiments/{experiment}", fields, "application/json")


def scores():
    return Run.objects.values_list("summary__sparkline", "summary__last_return", "eval_mean").get()


def test_an_environment_is_spelled_as_the_pool_spells_it(browser, host):
    answer = imported(browser, FILES, env="cartpole-v1")
    assert answer["spec"]["env"] == "CartPole-v1"
    assert "cartpole-v1 is recorded as CartPole-v1" in answer["report"]["notes"][0]
    assert imported(browser, FILES, env="mine-v0")["spec"]["env"] == "mine-v0"
    logged = browser.post("/api/v1/logged-runs", {"name": "a", "env": "pendulum-v1"}, "application/json").json()
    run = Run.objects.get(pk=logged["id"])
    assert run.experiment.document["env"] == "Pendulum-v1"
    assert "recorded as Pendulum-v1" in run.log.get().text


def test_cleanrls_return_is_found_and_is_not_taken_for_an_evaluation(browser):
    answer = imported(browser, case("events-same-step"))
    assert scores() == ([[400, 40], [800, 40]], 40, None)
    assert Experiment.objects.get().return_metric == "charts/episodic_return"
    assert "The return's metric is charts/episodic_return" in answer["report"]["notes"][0]


def test_a_patch_changes_only_what_it_names(browser, host):
    number = imported(browser, FILES, algorithm="ppo")["id"]
    assert patch(browser, number, env="cartpole-v1", notes="Kept.").json()["spec"]["env"] == "CartPole-v1"
    changed = patch(browser, number, name="new").json()
    assert (changed["name"], changed["notes"]) == ("new", "Kept.")
    assert [changed["spec"][field] for field in ("name", "env", "algorithm")] == ["new", "CartPole-v1", "ppo"]
    assert patch(browser, number, algorithm="").json()["spec"]["algorithm"] == ""


def test_the_runs_scores_follow_the_returns_metric(browser):
    number = imported(browser, FILES)["id"]
    assert patch(browser, number, return_metric="score").json()["return_metric"] == "score"
    assert scores() == ([[5, 3], [10, 4]], 4, 4)
    patch(browser, number, return_metric=RETURN)
    assert scores() == ([[10, 1]], 1, 2)


def test_a_live_runs_scores_follow_it_too(browser):
    run = browser.post("/api/v1/logged-runs", {"name": "a", "steps": 100}, "application/json").json()

    def log(step):
        body = {"points": [points(step, score=step / 10).model_dump()]}
        browser.post(f"/api/v1/logged-runs/{run['id']}/points", body, "application/json")

    log(10)
    patch(browser, run["experiment"], return_metric="score")
    log(20)
    assert scores() == ([[10, 1], [20, 2]], 2, None)
    browser.post(f"/api/v1/logged-runs/{run['id']}/end", {}, "application/json")
    assert scores()[2] == 2


@pytest.mark.parametrize(
    ("field", "value"),
    [("name", " "), ("env", "x" * 121), ("algorithm", "a\0"), ("return_metric", "scor"), ("tags", ["?"])],
)
def test_a_refused_patch_names_the_field_and_changes_nothing(browser, field, value):
    number = imported(browser, FILES)["id"]
    refused = patch(browser, number, **{"name": "new", "notes": "new"} | {field: value})
    assert (refused.status_code, refused.json()["problems"][0]["field"]) == (422, field)
    assert Experiment.objects.values_list("name", "notes").get() == ("old", "")


def test_neither_a_viewer_nor_an_experiment_that_triga_trained_can_be_edited(browser, launch, person):
    assert patch(browser, launch().experiment_id, env="Pendulum-v1").status_code == 409
    viewer = person("bo", "default", Role.VIEWER)
    assert patch(viewer.browser, imported(browser, FILES)["id"], name="new").status_code == 403


def test_a_stale_tab_writes_only_what_was_edited_in_it(browser, host):
    answer = imported(browser, FILES)
    page = f"/experiments/{answer['id']}/details/"
    assert page in browser.get(f"/runs/{answer['runs'][0]['id']}/").text
    shown = dict(browser.get(page).context["shown"])
    untouched = shown | {f"shown_{field}": value for field, value in shown.items()}
    browser.post(page, untouched | {"name": "new", "return_metric": "score"})
    refused = browser.post(page, untouched | {"env": "cartpole-v1", "name": ""})
    assert (refused.status_code, 'value="cartpole-v1"' in refused.text) == (422, True)
    assert "recorded as CartPole-v1" in browser.post(page, untouched | {"env": "cartpole-v1"}, follow=True).text
    experiment = Experiment.objects.get()
    assert (experiment.name, experiment.return_metric, experiment.document["env"]) == ("new", "score", "CartPole-v1")
