"""Tests a real pool of one core, whose run hangs."""

import psutil
import pytest
from playwright.sync_api import expect

from tests import harness

pytestmark = pytest.mark.long
MODULE = harness.ROOT / "tests/hanging.py"


@pytest.mark.timeout(900)
def test_a_hung_run_is_shown_gives_its_core_back_and_a_full_pool_records_videos(cpu, tmp_path):
    with harness.Pool(tmp_path, "--cores", 1, "--env-module", MODULE) as pool, harness.chromium() as browser:
        page = browser.new_page()
        pool.sign_in(page)
        env_kwargs = {"hangs_in": "step", "holds_gil": True, "after": 500, "pid_file": str(tmp_path / "pid")}
        hung = pool.launch(env="Hanging-v0", env_kwargs=env_kwargs, resources={"stall_seconds": 24}, placement="fused")
        waiting = pool.launch(evaluation={"videos": 2})
        page.goto(f"{pool.url}/runs/{hung}/")
        expect(page.locator("#videos")).to_contain_text("does not list rgb_array")
        expect(page.locator("#stall pre")).to_contain_text("wait_for_the_simulator", timeout=180_000)
        expect(page.locator("#state")).to_have_text("stalled")
        page.screenshot(path=tmp_path / "stalled.png", full_page=True)
        assert pool.wait_until_ended(hung)["cause"] == "stalled"
        daemon = int((tmp_path / "pid").read_text())
        assert daemon not in [process.pid for process in psutil.process_iter() if harness.alive(process)]

        assert pool.wait_until_ended(waiting)["status"] == "finished"
        pool.wait_until(pool.launch(steps=10**9, placement="fused"), lambda run: run["steps"] > 0)
        page.goto(f"{pool.url}/runs/{waiting}/")
        page.locator("#videos").scroll_into_view_if_needed()
        expect(page.locator("#videos")).to_contain_text("Queued: number 1 in line.", timeout=60_000)
        page.screenshot(path=tmp_path / "videos.png")
        pool.wait_for_videos(waiting)
