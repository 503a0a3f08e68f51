"""Tests the path from launch to policy in Chromium, with real Redis and a real worker."""

import re
import shlex

import pytest
from playwright.sync_api import expect

import triga
from tests import harness
from tests.browsing import faultless
from triga.core import checkpoints

CURVE = '[data-metric="rollout/ep_rew_mean"]'
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory, plugin_folder):
    module = harness.ROOT / "tests/environments.py"
    with harness.Pool(tmp_path_factory.mktemp("pool"), "--env-module", module, PYTHONPATH=str(plugin_folder)) as pool:
        yield pool
    assert "Traceback" not in pool.output()


@pytest.fixture
def page(pool):
    with harness.chromium() as browser, faultless(browser.new_page()) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        pool.sign_in(page)
        yield page


def drawn_points(page):
    page.locator(CURVE).scroll_into_view_if_needed(timeout=90_000)
    return int(page.locator(f"{CURVE}[data-points]").get_attribute("data-points", timeout=90_000))


def expect_every_point(page, pool):
    """Waits until each chart has all of its metric's points, and returns the run's id."""
    run = int(page.url.split("/")[-2])
    for name, series in pool.get(f"runs/{run}/metrics").items():
        chart = page.locator(f'[data-metric="{name}"]')
        chart.scroll_into_view_if_needed()
        expect(chart).to_have_attribute("data-points", str(len(series["steps"])))
    return run


def test_a_preset_trains_with_live_charts_and_is_downloaded_trained_further_cloned_and_deleted(page, pool):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    page.get_by_label("Launch CartPole with DQN").click()
    expect(page.locator("#state")).to_have_text("finished")
    run = expect_every_point(page, pool)
    assert any('"update"' in frame and "ep_rew_mean" in frame for frame in frames)
    expect(page.locator("#facts")).to_contain_text("opencl")
    expect(page.locator("#facts")).to_contain_text("in the kernel")
    expect(page.locator("#log")).to_contain_text("Prepared the opencl back end")
    expect(page.locator(".history b")).to_have_text(["finished", "running", "starting"])
    assert max(pool.get(f"runs/{run}/metrics")["eval/mean_reward"]["values"]) == 500  # Random play scores 22.

    page.locator("#videos").scroll_into_view_if_needed()
    pool.wait_for_videos(run)
    expect(page.locator("#videos figure").last).to_contain_text(re.compile(r"Final policy.*Return \d+ in \d+ steps"))
    page.locator("#videos video[src]").last.evaluate("video => video.play()")
    page.wait_for_function(
        "() => [...document.querySelectorAll('video')].some(video => video.currentTime > 0.2 && video.videoWidth)"
    )

    with page.expect_download() as download:
        page.get_by_role("link", name="Final policy as safetensors").click()
    assert checkpoints.load(download.value.path()).arrays["online.actor.1.weight"].shape == (64, 64)

    total = pool.get(f"runs/{run}")["steps"] + 5000
    page.fill("#further", str(total))
    page.press("#further", "Enter")
    expect(page.locator("#files")).to_contain_text(f"Final policy step {total:,}")
    expect(page.locator("#state")).to_have_text("finished")
    expect_every_point(page, pool)

    page.click("#clone")
    expect(page.locator('[name="hyperparameters.train_freq"]')).to_have_value("2")
    page.go_back()
    page.click("#delete")
    expect(page.get_by_text("Deleted cartpole-dqn")).to_be_visible()


@pytest.mark.long
def test_the_launch_page_offers_the_environments_that_a_module_added(page, pool):
    page.goto(f"{pool.url}/launch/")
    offered = page.locator("#own-environments a")
    assert "CartPole-v1" not in offered.all_inner_texts()
    name = offered.first.inner_text()
    offered.first.click()
    expect(page.locator("input[name=env]")).to_have_value(name)


@pytest.mark.long
def test_a_plugin_appears_in_the_form_trains_and_gives_another_run_its_starting_weights(page, pool):
    page.goto(f"{pool.url}/launch/")
    page.fill("[name=env]", "Echo-v0")
    page.fill("[name=steps]", "600")
    page.fill("[name=wrappers]", "NoisySensors")
    page.fill('[name="hyperparameters.learning_rate"]', "3e-3")
    page.select_option("[name=algorithm]", "qrdqn")
    page.fill('[name="hyperparameters.n_quantiles"]', "0")
    page.press("[name=steps]", "Enter")
    expect(page.locator(".problem")).to_contain_text("greater than or equal to 1")
    page.fill('[name="hyperparameters.n_quantiles"]', "4")
    page.press("[name=steps]", "Enter")
    expect(page.locator("#state")).to_have_text("finished")
    expect(page.locator("#facts")).to_contain_text("opencl")
    expect(page.locator('[data-metric="train/spread"]')).to_be_visible()
    first = pool.get(f"runs/{expect_every_point(page, pool)}")
    assert pool.get(f"experiments/{first['experiment']}")["spec"]["hyperparameters"]["kappa"] == 1

    page.click("#start-from")
    page.fill("[name=steps]", "10")
    page.press("[name=steps]", "Enter")
    expect(page.locator("#log")).to_contain_text("Starting from the weights of Echo-v0-qrdqn at step 600")
    expect(page.locator("#state")).to_have_text("finished")
    assert pool.get(f"runs/{page.url.split('/')[-2]}")["eval_mean"] == first["eval_mean"] == 10


@pytest.mark.long
def test_a_reload_and_a_dropped_connection_lose_no_point_and_stop_saves_a_checkpoint(page, pool):
    page.goto(f"{pool.url}/launch/")
    page.fill("[name=env]", "Echo-v0")
    page.fill("[name=env_kwargs]", "delay: 0.002, says: <b>hello</b>")
    page.fill("[name=steps]", "1e6")
    page.fill("[name=log_every]", "50")
    page.select_option("[name=placement]", "fused")
    page.press("[name=steps]", "Enter")
    before = drawn_points(page)
    page.reload()
    assert drawn_points(page) >= before

    pool.service("web").kill()
    expect(page.locator("#connection")).to_be_visible()
    before = drawn_points(page)
    expect(page.locator("#connection")).to_be_hidden()
    harness.wait_for(lambda: drawn_points(page) > before)

    page.click("#pause")
    expect(page.locator("#state")).to_have_text("paused")
    paused_at = pool.get(f"runs/{expect_every_point(page, pool)}")["steps"]
    page.click("#resume")
    expect(page.locator("#log")).to_contain_text(f"Resuming from step {paused_at:,}.")
    before = drawn_points(page)
    harness.wait_for(lambda: drawn_points(page) > before + 2)
    page.click("#stop")
    expect(page.locator("#state")).to_have_text("stopped")
    run = expect_every_point(page, pool)
    steps = pool.get(f"runs/{run}/metrics")["info/right"]["steps"]
    assert steps == sorted({*range(50, steps[-1], 50), paused_at, steps[-1]})
    expect(page.locator("#files")).to_contain_text(f"Checkpoint step {steps[-1]:,}")
    expect(page.locator("#log")).to_contain_text("<b>hello</b>")
    page.locator(CURVE).scroll_into_view_if_needed()
    expect(page.locator(CURVE)).to_have_attribute("data-marks", "restart")
    page.locator("#videos").scroll_into_view_if_needed()
    expect(page.locator("#no-videos")).to_be_visible()


@pytest.mark.long
def test_the_list_and_the_devices_follow_a_queued_run_to_its_failure(page, pool):
    page.goto(f"{pool.url}/devices/")
    page.get_by_text("Manage device").click()
    page.get_by_role("button", name="Disable").click()
    expect(page.locator(".device .state")).to_have_text("disabled")
    run = pool.launch(env="Echo-v0", env_kwargs={"fail_at": 300}, evaluation={"every": 0})
    page.goto(f"{pool.url}/experiments/")
    expect(page.locator(f"#run-{run}")).to_contain_text("to be enabled")

    pool.api.patch("devices/1", json={"enabled": True}).raise_for_status()
    expect(page.locator(f"#run-{run} .state")).to_have_text("failed")
    expect(page.locator(f"#run-{run} svg")).to_be_visible()
    page.locator(f"#run-{run} a").click()
    expect(page.locator("#failure p")).to_contain_text("At step 300, the environment Echo-v0 raised RuntimeError")
    expect(page.locator("#failure pre")).to_contain_text(re.compile(r"Traceback.*environments\.py", re.DOTALL))


@pytest.mark.long
def test_a_second_host_joins_with_the_line_on_the_devices_page(page, pool, tmp_path):
    page.goto(f"{pool.url}/devices/")
    page.get_by_text("Manage device").click()
    page.locator("[name=labels]").fill("half typed")
    _, *line = shlex.split(page.inner_text("#join-line"))
    with harness.Background(tmp_path / "log", *line, XDG_DATA_HOME=str(tmp_path)) as worker:
        expect(page.locator(".device .state.online")).to_have_count(2)
        expect(page.locator("[name=labels]").first).to_have_value("half typed")
        second = pool.get("devices")["items"][1]["name"]
        run = pool.wait_until_ended(pool.launch(placement=second))
        assert (run["status"], run["device"]) == ("finished", second)
        assert "already running" in harness.triga(*line, XDG_DATA_HOME=str(tmp_path)).stderr
        assert worker.stop() == 0
    expect(page.locator(".device .state.offline")).to_have_text("offline")

    # The host is known now, so it needs no token.
    with harness.Background(tmp_path / "log", *line[:3], XDG_DATA_HOME=str(tmp_path)):
        expect(page.locator(".device .state.online")).to_have_count(2)
        assert pool.get("devices")["count"] == 2


@pytest.mark.long
def test_a_role_is_pinned_on_the_launch_page_and_the_run_page_draws_it_live(page, pool):
    page.goto(f"{pool.url}/launch/")
    expect(page.locator("#plan .role")).to_have_attribute("data-role", "fused")
    page.fill("[name=steps]", "5e6")
    page.fill("[name='placement.actor']", "{device: gpu9, count: 2}")
    page.select_option("[name=native_env]", "false")
    expect(page.locator("#plan .problem")).to_contain_text("There is no device gpu9")
    page.fill("[name='placement.actor']", "{device: cpu, count: 2}")
    page.press("[name='placement.actor']", "Tab")
    expect(page.locator("#plan [data-role=actor]")).to_contain_text("\N{MULTIPLICATION SIGN}2")
    page.click("#spec .primary")
    expect(page.locator("#placement [data-role=learner]")).to_contain_text(re.compile(r"updates/s\s+waits \d+%"))
    page.click("#stop")
    expect(page.locator("#state")).to_have_text("stopped")
    expect(page.locator("#files")).to_contain_text("Checkpoint")


def test_a_large_websocket_message_closes_the_socket(page, pool):
    run = pool.post("logged-runs", name="quiet").json()["id"]
    send = """(address) => new Promise((resolve) => {
        const socket = new WebSocket(address);
        socket.onopen = () => socket.send("x".repeat(4097));
        socket.onclose = ({ code }) => resolve(code);
        setTimeout(resolve, 30_000, "still open");
    })"""
    assert page.evaluate(send, f"ws://127.0.0.1:{pool.port}/ws/runs/{run}/") == 1009
    pool.post(f"logged-runs/{run}/end")


def test_the_client_and_the_commands_launch_log_list_follow_stop_and_export(page, pool, tmp_path):
    def command(*arguments):
        return harness.triga(*arguments, cwd=tmp_path, TRIGA_URL=pool.url, TRIGA_TOKEN=pool.token)

    client = triga.Client(pool.url, pool.token)
    (run,) = client.wait(client.launch({"env": "CartPole-v1", "algorithm": "dqn", "steps": 2000})["id"], 120)["runs"]
    assert client.metrics(run["id"]).loc[2000, "eval/mean_reward"] == run["eval_mean"]
    page.goto(f"{pool.url}/runs/{run['id']}/")
    page.click("#again")
    expect(page.locator("#repeats")).to_be_visible()
    repeated = int(page.url.split("/")[-2])
    assert harness.last_json(command("follow", repeated, "--json"))["runs"][0]["eval_mean"] == run["eval_mean"]
    assert client.export(repeated, "onnx")[1] == client.export(run["id"], "onnx")[1]

    command("export", repeated, "--format", "tensorboard", "--out", "events")
    imported = harness.last_json(command("import-runs", *(tmp_path / "events").iterdir(), "--json"))
    assert imported["runs"][0]["eval_mean"] == pytest.approx(run["eval_mean"])

    with pytest.warns(UserWarning, match="Stopped by admin"), client.start_run("my script", steps=100) as logged:  # noqa: PT031
        page.goto(logged.url)
        for step in range(1, 8):
            logged.log(step, {"rollout/ep_rew_mean": step**2})
        harness.wait_for(lambda: drawn_points(page) == 7)
        assert command("stop", logged.id).stdout == f"run {logged.id}: stopped\n"
        logged.log(9, {"late": 1})
    assert logged.is_stopped
    with pytest.raises(SystemExit), client.start_run("gives up", steps=100) as failing:
        raise SystemExit(1)
    assert pool.get(f"runs/{failing.id}")["status"] == "failed"
    assert "my script" in command("list", "return>=49", "state=stopped").stdout

    page.goto(f"{pool.url}/experiments/?q=script")
    page.check("#tick-all")
    with page.expect_response(lambda response: "q=script" in response.url):  # The selection survives a refresh.
        page.fill("[name=tags]", "mine")
    page.click("[value=tag]")
    expect(page.locator("a.tag")).to_have_text("mine")
