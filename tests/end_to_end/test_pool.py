"""Real processes: the command line against a server."""

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests import harness
from tests.harness import ROOT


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
    alone = harness.triga("train", ROOT / "examples/cartpole.yaml", "--set", "steps=3000", "--json", cwd=tmp_path)
    assert (served.returncode, alone.returncode) == (0, 0)
    keys = ("seed", "status", "steps", "updates", "eval_mean", "backend", "native_env")
    ours, theirs = (harness.last_json(result)["runs"][0] for result in (served, alone))
    assert [ours[key] for key in keys] == [theirs[key] for key in keys]
    assert ours["train_seconds"] > 0


def test_submit_tells_failure_from_bad_input(pool):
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
        for length in (3, 4):  # the same size, and quite likely the same second
            pool.module.write_text(f'{original}gymnasium.register("New-v0", lambda: Scripted(length={length}))\n')
            assert pool.wait_until_ended(pool.launch(env="New-v0", steps=50))["eval_mean"] == length
        pool.module.write_text("def broken(:\n")
        refused = pool.api.post("experiments", json={"env": "New-v0", "algorithm": "dqn", "steps": 50})
        assert "SyntaxError" in refused.json()["detail"]
    finally:
        pool.module.write_text(original)


def test_a_crash_stays_in_its_runner(pool):
    crashing = pool.launch(env="Echo-v0", env_kwargs={"fail_at": 300, "how": "segfault"}, evaluation={"every": 0})
    run = pool.wait_until_ended(crashing)
    assert (run["status"], run["cause"], run["reason"]) == ("failed", "crashed", "Its process was killed by SIGSEGV.")
    assert 'mine.py", line' in run["traceback"]


def test_a_websocket_needs_a_session_and_this_servers_origin(pool):
    with httpx.Client() as browser:
        form = {"csrfmiddlewaretoken": browser.get(pool.link).cookies["triga_csrf"], "username": "admin"}
        browser.post(pool.link, data=form | dict.fromkeys(("password1", "password2"), harness.PASSWORD))
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items())}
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
