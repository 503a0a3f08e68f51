"""Tests the command line, the API and the websocket against a real server and worker."""

import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests import harness
from tests.harness import ROOT

ATARI = {"env": "BreakoutNoFrameskip-v4", "env_kwargs": {"max_episode_steps": 50}, "evaluation": {"every": 0}}


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    (folder / "mine.py").write_text((ROOT / "tests/environments.py").read_text())
    with harness.Pool(folder, "--env-module", "mine") as pool:
        pool.module = folder / "mine.py"
        yield pool


def submit(pool, *flags, **variables):
    server = {"TRIGA_URL": pool.url, "TRIGA_TOKEN": pool.token, **variables}
    return harness.triga("submit", ROOT / "examples/cartpole.yaml", "--set", "steps=3000", "--json", *flags, **server)


def test_submit_gives_the_same_result_as_train(pool, tmp_path):
    served = submit(pool, "--wait")
    local = harness.triga("train", ROOT / "examples/cartpole.yaml", "--set", "steps=3000", "--json", cwd=tmp_path)
    assert (served.returncode, local.returncode) == (0, 0)
    keys = ("seed", "status", "steps", "updates", "eval_mean", "backend", "native_env")
    served_run, local_run = (harness.last_json(result)["runs"][0] for result in (served, local))
    assert [served_run[key] for key in keys] == [local_run[key] for key in keys]
    assert served_run["train_seconds"] > 0


def test_submit_has_different_exit_codes_for_a_failure_and_bad_input(pool):
    diverged = submit(pool, "--wait", "--set", "hyperparameters.learning_rate=1e30")
    assert (diverged.returncode, harness.last_json(diverged)["runs"][0]["cause"]) == (1, "diverged")
    for result, message in (
        (submit(pool, "--set", "env=CartPol-v1"), "Did you mean 'CartPole-v1'?"),
        (submit(pool, "--set", "env=OldGym-v0"), "old Gym interface"),
        (submit(pool, "--set", "env_kwargs.colour=1"), "env_kwargs: Making CartPole-v1 raised"),
        (submit(pool, TRIGA_TOKEN="wrong"), "does not know this token"),
        (submit(pool, TRIGA_URL=f"http://127.0.0.1:{harness.free_port()}"), "No server answers"),
        (
            harness.triga("worker", "--join", pool.url, "--token", "wrong", "--data-dir", pool.module.parent / "w"),
            "has expired",
        ),
    ):
        assert result.returncode == 2
        assert message in result.stderr


def test_an_edit_to_an_environment_needs_no_restart(pool):
    original = pool.module.read_text()
    try:
        for length in (3, 4):  # The two versions have the same size, and probably the same second.
            pool.module.write_text(f'{original}gymnasium.register("New-v0", lambda: Scripted(length={length}))\n')
            assert pool.wait_until_ended(pool.launch(env="New-v0", steps=50))["eval_mean"] == length
        pool.module.write_text("def broken(:\n")
        refused = pool.api.post("experiments", json={"env": "New-v0", "algorithm": "dqn", "steps": 50})
        assert "SyntaxError" in refused.json()["detail"]
    finally:
        pool.module.write_text(original)


def test_a_segfault_fails_its_run_with_a_traceback(pool):
    crashing = pool.launch(env="Echo-v0", env_kwargs={"fail_at": 300, "how": "segfault"}, evaluation={"every": 0})
    run = pool.wait_until_ended(crashing)
    assert (run["status"], run["cause"], run["reason"]) == ("failed", "crashed", "Its process was killed by SIGSEGV.")
    assert 'mine.py", line' in run["traceback"]


def test_a_websocket_needs_a_session_and_this_servers_origin(pool):
    with httpx.Client() as browser:
        pool.sign_in_over_http(browser)
        cookie = harness.cookie_header(browser)
    url = f"ws://127.0.0.1:{pool.port}/ws/runs/{pool.launch()}/"
    with connect(url, origin=pool.url, additional_headers=cookie) as socket:
        assert '"snapshot"' in socket.recv(30)
    for address, origin, headers in (
        (url, pool.url, {}),
        (url, None, cookie),
        (url, f"http://127.0.0.1:{pool.port + 1}", cookie),
        (url, "https://example.org", cookie),
        (url + "nothing/", pool.url, cookie),
    ):
        with pytest.raises(InvalidStatus, match="403"):
            connect(address, origin=origin, additional_headers=headers)


def test_a_large_body_is_refused_unless_a_host_uploads_it(pool):
    for route in ("experiments", "worker/attempts/1/artifacts/policy.safetensors"):
        assert pool.api.put(route, content=b"x" * (2**20 + 1)).status_code == 413


# For so long a run, "auto" first profiles the device.
@pytest.mark.long
@pytest.mark.parametrize("placement", ["fused", "auto"])
def test_batched_runs_stop_one_by_one(pool, placement):
    spec = {"together": True, "seeds": [1, 2, 3], "steps": 10**8, "log_every": 5000, "evaluation": {"every": 0}}
    first = pool.launch(**spec, placement=placement)
    for run in range(first, first + 3):
        before = pool.wait_until(run, lambda record: record["steps"] > 0)["steps"]
        advanced = pool.wait_until(run, lambda record, before=before: record["steps"] > before)
        assert "one of 3 runs" in advanced["backend_reason"]
        pool.post(f"runs/{run}/stop")
        assert pool.wait_until_ended(run)["status"] == "stopped"


def test_a_replay_that_fits_no_host_is_refused_with_the_figures(pool):
    too_much = {"algorithm": "dqn", "steps": 10**9, "hyperparameters": {"buffer_size": 10**9}}
    refusal = pool.api.post("experiments", json=ATARI | too_much).json()["detail"]
    assert re.search(r"buffer_size: The replay needs 7\.\d+ TB .* could run this has [\d.]+ .B", refusal), refusal


@pytest.mark.long
def test_atari_trains_in_a_pool(pool):
    run = pool.wait_until_ended(pool.launch(**ATARI, algorithm="a3c", steps=400, hyperparameters={"n_envs": 2}))
    assert (run["status"], run["steps"]) == ("finished", 400), run
    assert "train/policy_lag" in pool.get(f"runs/{run['id']}/metrics")
