"""Tests sweeps and pipelines that train on a real worker."""

import json

import pytest
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless
from triga.client import Client

pytestmark = pytest.mark.long

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 2700, "hyperparameters": {"learning_rate": "lin_1e-3"}}
WEBM_SIGNATURE = b"\x1aE\xdf\xa3"
SEARCH = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}


def launch_sweep_in(page, pool, document):
    page.goto(f"{pool.url}/studies/")
    page.get_by_role("link", name="New sweep").click()
    page.fill("[name=yaml]", json.dumps(document))
    page.click("#study button.primary")


@pytest.mark.processes
def test_a_sweep_survives_a_killed_controller_and_its_winner_equals_an_uninterrupted_run(pool):
    with harness.chromium() as browser, faultless(browser.new_page()) as page:
        pool.sign_in(page)
        launch_sweep_in(page, pool, {"spec": SPEC, "search": SEARCH, "trials": 5000})
        expect(page.get_by_role("alert")).to_contain_text("This sweep has 5,000 trials")
        expect(page.locator("[name=yaml]")).to_contain_text("5000")
        launch_sweep_in(page, pool, {"spec": SPEC, "search": SEARCH, "trials": 9, "halving": True, "confirm": 2})
        expect(page.locator("#leaderboard .state.waiting, #leaderboard .state.pruned").first).to_be_visible(
            timeout=120_000
        )
        pool.service("controller").kill()
        expect(page.locator("#state")).to_have_text("finished", timeout=180_000)
        expect(page.locator("#leaderboard .state")).to_have_text(["finished", *["pruned"] * 8])
        expect(page.locator("#confirmed")).to_contain_text("2 seeds")
        expect(page.locator("#parallel polyline")).to_have_count(9)
    winner = pool.get("sweeps/1")["winner"]
    halted = pool.get(f"experiments/{winner['experiment']}")
    assert halted["spec"]["hyperparameters"]["learning_rate"].startswith("lin_")
    assert pool.get(f"runs/{halted['runs'][0]['id']}/metrics")["eval/mean_reward"]["steps"] == [300, 900, 2700]
    uninterrupted = pool.wait_until_ended(pool.launch(**halted["spec"] | {"placement": "fused"}))
    assert (uninterrupted["eval_mean"], uninterrupted["updates"]) == (winner["score"], halted["runs"][0]["updates"])


def test_a_pipeline_passes_checkpoints_on_and_a_failed_step_holds_back_only_its_dependants(pool, tmp_path):
    steps = {
        "first": {"do": "train", "seeds": 2},
        "more": {"do": "continue", "from": "first", "steps": 300},
        "judge": {"do": "evaluate", "from": "more", "episodes": 30},
        "wild": {"do": "train", "set": {"learning_rate": 1e30, "max_grad_norm": 1e30}},
        "never": {"do": "evaluate", "from": "wild"},
    }
    path = tmp_path / "study.json"
    path.write_text(json.dumps({"spec": SPEC, "steps": steps}))
    result = harness.triga("pipeline", path, "--wait", "--json", TRIGA_URL=pool.url, TRIGA_TOKEN=pool.token)
    by_name = {step["name"]: step for step in harness.last_json(result)["steps"]}
    assert result.returncode == 1
    assert by_name["never"]["held_back_by"] == "wild"
    assert "diverged" in by_name["wild"]["reason"]
    more, judge = (pool.get(f"experiments/{by_name[name]['experiment']}")["runs"] for name in ("more", "judge"))
    for runs in (more, judge):
        assert [(run["steps"], run["updates"]) for run in runs] == [(3000, 725)] * 2
    assert min(pool.get(f"runs/{more[0]['id']}/metrics")["time/fps"]["steps"]) > 2700
    assert pool.get(f"runs/{judge[0]['id']}/metrics")["eval/mean_reward"]["steps"] == [3000]
    assert [run["eval_mean"] for run in judge] != [run["eval_mean"] for run in more]


def test_a_video_step_records_the_winner_of_a_pbt_sweep_of_split_runs(pool):
    split = {"placement": {"actor": {"count": 1}, "evaluator": "cpu"}}
    steps = {
        "tune": {
            "do": "sweep",
            "search": SEARCH,
            "method": "pbt",
            "trials": 2,
            "pbt": {"rounds": 2},
            "confirm": 1,
            "set": split,
        },
        "film": {"do": "video", "from": "tune"},
    }
    client = Client(pool.url, pool.token)
    pipeline = client.wait_for_study("pipeline", client.launch_study("pipeline", {"spec": SPEC, "steps": steps})["id"])
    assert pipeline["status"] == "finished", pipeline
    assert pool.api.get(pipeline["steps"][1]["video"].removeprefix("/api/v1/")).content[:4] == WEBM_SIGNATURE


def test_later_steps_use_the_best_trial_so_far_of_a_sweep_that_ran_out_of_time(pool):
    limits = {"halving": {"factor": 10}, "budget": {"time": "0.01s"}, "set": {"steps": 270_000}}
    steps = {
        "tune": {"do": "sweep", "search": SEARCH, "trials": 2, "confirm": 0, **limits},
        "film": {"do": "video", "from": "tune"},
        "more": {"do": "continue", "from": "tune", "steps": 1024},
        "judge": {"do": "evaluate", "from": "tune", "episodes": 2},
    }
    client = Client(pool.url, pool.token)
    pipeline = client.wait_for_study("pipeline", client.launch_study("pipeline", {"spec": SPEC, "steps": steps})["id"])
    assert pipeline["status"] == "finished", pipeline
    by_name = {step["name"]: step for step in pipeline["steps"]}
    reached = [pool.get(f"experiments/{by_name[name]['experiment']}")["runs"][0]["steps"] for name in ("more", "judge")]
    assert reached == [2700 + 1024, 2700]
    assert pool.api.get(by_name["film"]["video"].removeprefix("/api/v1/")).content[:4] == WEBM_SIGNATURE
