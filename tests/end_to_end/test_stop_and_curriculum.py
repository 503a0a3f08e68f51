"""Launches a stopping rule and a curriculum from the Launch page in Chromium, with a real worker."""

import pytest
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless

pytestmark = pytest.mark.long
expect.set_options(timeout=120_000)
PPO = {"env": "CartPole-v1", "steps": "200000", "hyperparameters.n_steps": "512", "evaluation.every": "4096"}


@pytest.fixture
def page(pool):
    with harness.chromium() as browser, faultless(browser.new_page()) as page:
        page.set_default_timeout(120_000)
        pool.sign_in(page)
        page.goto(f"{pool.url}/launch/")
        page.select_option("#algorithm", "ppo")
        expect(page.locator('[name="hyperparameters.clip_range"]')).to_be_visible()
        yield page


def launch(page, fields):
    for name, text in fields.items():
        page.fill(f'[name="{name}"]', text)
    page.click("#spec button.primary")


def test_a_run_stops_at_a_return_and_is_trained_further(page, pool):
    launch(page, PPO | {"stop.reward_threshold": "200", "stop.time": "1h"})
    expect(page.locator("#reason")).to_contain_text("stop.reward_threshold is 200")
    expect(page.locator("#log")).to_contain_text("Stopped early at step")
    route = f"runs/{page.url.split('/')[-2]}"
    run = pool.get(route)
    assert (run["status"], run["cause"], run["eval_mean"] >= 200) == ("finished", "reward_threshold", True)

    total = run["steps"] + 3 * 4096
    page.fill("#further", str(total))
    page.click("#extend button")
    expect(page.locator("#stages")).to_contain_text(f"stopped early at step {run['steps']:,}")
    expect(page.locator("#state")).to_have_text("finished")
    assert (pool.get(route)["steps"], pool.get(route)["cause"]) == (total, "")


def test_a_curriculum_is_checked_at_launch_and_keeps_its_level_over_a_pause(page, pool):
    curriculum = {"attribute": "force_magnitude", "values": "30, 20, 10", "reward_threshold": "[40, 450]"}
    launch(page, PPO | {f"curriculum.{name}": text for name, text in curriculum.items()} | {"steps": "1e7"})
    expect(page.locator('[id="curriculum.attribute-help"]')).to_contain_text("Did you mean 'force_mag'?")
    launch(page, {"curriculum.attribute": "force_mag", "stop.max_no_improvement_evals": "20"})
    expect(page.locator("#log")).to_contain_text("moves on to level 2 of 3")
    page.click("#pause")
    expect(page.locator("#state")).to_have_text("paused")
    run = int(page.url.split("/")[-2])
    level = int(pool.get(f"runs/{run}/metrics")["curriculum/level"]["values"][-1])
    page.click("#resume")
    expect(page.locator("#log")).to_contain_text(f"The curriculum is at level {level} of 3")
    expect(page.locator("#facts")).to_contain_text("cannot follow a curriculum")
    assert pool.wait_until_ended(run, 400)["cause"] == "no_improvement"
    expect(page.locator("#facts")).to_contain_text("CartPole-v1, with force_mag = 10")
    levels = pool.get(f"runs/{run}/metrics")["curriculum/level"]["values"]
    assert (levels, levels[-1]) == (sorted(levels), 3)
    pool.get(f"runs/{run}/videos", record=True)
    pool.wait_for_videos(run)
