"""Takes a Stable-Baselines3 model through the pages and the commands of a real pool, and back."""

import numpy as np
import pytest
from playwright.sync_api import expect
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import triga
from tests import harness
from tests.browsing import faultless

pytestmark = pytest.mark.long
expect.set_options(timeout=90_000)


@pytest.fixture
def page(pool):
    with harness.chromium() as browser, faultless(browser.new_page()) as page:
        pool.sign_in(page)
        yield page


@pytest.fixture
def model(tmp_path):
    model = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), n_steps=256, n_epochs=4, seed=1).learn(1024)
    model.save(tmp_path / "model.zip")
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    return model


def download(page, label, folder):
    with page.expect_download() as pending:
        page.get_by_role("link", name=label).click()
    path = folder / pending.value.suggested_filename
    pending.value.save_as(path)
    return path


def test_a_model_is_imported_filmed_downloaded_and_trained_further(page, pool, model, tmp_path):
    page.goto(f"{pool.url}/import/")
    page.set_input_files("#model-file", tmp_path / "model.zip")
    page.fill("#model-env", "CartPole-v1")
    page.click("#model button")
    expect(page.locator("#refusal")).to_contain_text("without its VecNormalize file")
    page.set_input_files("#model-statistics", tmp_path / "vecnormalize.pkl")
    page.click("#model button")
    expect(page.locator("#state")).to_have_text("finished")
    expect(page.locator("#evaluation")).to_contain_text("The mean return of 10 episodes")
    local = harness.triga("evaluate", "model.zip", "--env", "CartPole-v1", "--json", cwd=tmp_path)
    assert pool.get(f"runs/{page.url.split('/')[-2]}")["eval_mean"] == harness.last_json(local)["eval_mean"]
    page.locator("#videos").scroll_into_view_if_needed()
    expect(page.locator("#videos video")).to_be_visible()

    again = PPO.load(download(page, "Final policy as a Stable-Baselines3 model", tmp_path))
    expect(page.locator("#export-notices")).to_contain_text("needs its VecNormalize file")
    env = VecNormalize.load(download(page, "Download its VecNormalize file", tmp_path), make_vec_env("CartPole-v1"))
    observations = np.random.default_rng(0).normal(0, 0.1, (50, 4))
    expected, _ = model.predict(model.get_vec_normalize_env().normalize_obs(observations), deterministic=True)
    assert np.array_equal(again.predict(env.normalize_obs(observations), deterministic=True)[0], expected)
    assert "void triga_act(" in download(page, "Final policy as a C header", tmp_path).read_text()

    page.click("#start-from")
    page.click("button.primary.last")
    expect(page.locator("#log")).to_contain_text("Starting from the weights of model at step 1,024")
    expect(page.locator("#state")).to_have_text("finished")


def test_bad_files_a_second_import_and_a_wrong_environment(page, pool, model, tmp_path):
    def send(model_name, statistics_name, env):
        page.goto(f"{pool.url}/import/")
        page.set_input_files("#model-file", tmp_path / model_name)
        page.set_input_files("#model-statistics", tmp_path / statistics_name)
        page.fill("#model-env", env)
        page.click("#model button")

    (tmp_path / "cut.zip").write_bytes((tmp_path / "model.zip").read_bytes()[:5000])
    send("cut.zip", "vecnormalize.pkl", "")
    expect(page.locator("#refusal")).to_contain_text("damaged")
    send("model.zip", "model.zip", "")
    expect(page.locator("#refusal")).to_contain_text("not a pickle")

    send("model.zip", "vecnormalize.pkl", "Acrobot-v1")
    expect(page.locator("#evaluation")).to_contain_text("The model takes")
    first = page.url
    send("model.zip", "vecnormalize.pkl", "Acrobot-v1")
    page.wait_for_url(first)
    send("model.zip", "vecnormalize.pkl", "")
    expect(page.locator("#evaluation")).to_contain_text("does not name its environment")


def test_the_commands_send_a_model_and_fetch_it(pool, model, tmp_path):
    def command(*arguments):
        result = harness.triga(*arguments, cwd=tmp_path, TRIGA_URL=pool.url, TRIGA_TOKEN=pool.token)
        assert result.returncode == 0, result.stderr
        return result

    spec = "{env: CartPole-v1, algorithm: a2c, steps: 20, backend: torch, hyperparameters: {normalize: true}}"
    (tmp_path / "spec.yaml").write_text(spec)
    submitted = command("submit", "spec.yaml", "--set", "init_from=model.zip", "--wait", "--json")
    source = pool.get(f"experiments/{harness.last_json(submitted)['experiment']}")["spec"]["init_from"]
    assert harness.last_json(command("import-model", "model.zip", "--json"))["runs"][0]["id"] == source

    assert "VecNormalize.load" in command("export", source, "--format", "sb3", "--out", "out/a.zip").stderr
    assert (tmp_path / "out/a_vecnormalize.pkl").exists()
    command("export", source, "--format", "safetensors", "--out", "a.safetensors")
    observations = np.random.default_rng(0).normal(0, 0.1, (50, 4))
    first, *others = (triga.load(tmp_path / name) for name in ("model.zip", "out/a.zip", "a.safetensors"))
    assert all(np.array_equal(first.predict(observations), other.predict(observations)) for other in others)
