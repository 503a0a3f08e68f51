"""A script of `triga.sb3` and a real server, which is away at first and hangs later."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless
from triga.client import Client

SCRIPT = """
import time
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from triga.sb3 import A2C

def slowly(variables, _):
    print("step", variables["self"].num_timesteps, flush=True)
    time.sleep(0.02)
    return True

model = A2C("MlpPolicy", "CartPole-v1", seed=3)
evaluation = EvalCallback(make_vec_env("CartPole-v1"), n_eval_episodes=1, eval_freq=50, verbose=0)
model.learn(10**6, [evaluation, ConvertCallback(slowly)], log_interval=1)
print("stopped at", model.num_timesteps, flush=True)
model.learn(10, reset_num_timesteps=False)
"""


@pytest.mark.long
def test_a_script_outlasts_outages_and_is_stopped_from_the_page(tmp_path):
    with harness.Pool(tmp_path) as first:
        variables = {"TRIGA_URL": first.url, "TRIGA_TOKEN": first.token}
    with harness.Background(tmp_path / "script.log", "-c", SCRIPT, command=[sys.executable], **variables) as script:

        def step():
            return int(re.findall(r"step (\d+)\n", script.output())[-1])

        script.wait_for_output("step 60\n")
        with harness.Pool(tmp_path, port=first.port) as pool, harness.chromium() as browser:
            (run,) = harness.wait_for(lambda: pool.get("runs")["items"])
            web = pool.service("web")
            web.suspend()
            try:
                script.wait_for_output(f"step {step() + 200}\n")
            finally:
                web.resume()
            with faultless(browser.new_page()) as page:
                pool.sign_in(page)
                page.goto(f"{pool.url}/runs/{run['id']}/")
                expect(page.locator("#facts")).to_contain_text("cpu of ")
                expect(page.locator("#facts")).to_contain_text("opencl")
                expect(page.locator("main")).to_contain_text("eval/mean_reward", timeout=30_000)
                page.click("#stop")
                stopped_at = int(script.wait_for_output(r"stopped at (\d+)")[1])
            assert script.process.wait(60) == 0
            ended = pool.get(f"runs/{run['id']}")
            assert (ended["status"], len(pool.get("runs")["items"])) == ("finished", 1)
            with Client(pool.url, pool.token) as client:
                steps = client.metrics(run["id"])["time/fps"].dropna().index
            assert list(steps) == list(range(5, stopped_at, 5))
    assert script.output().count("The dashboard is not getting this run") == 1
