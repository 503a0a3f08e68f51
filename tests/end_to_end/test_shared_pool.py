"""Tests real workers that have resource limits, run a project's code, or are in batch jobs."""

import json
import time
from functools import partial

import numpy as np
import pytest

from tests import harness
from tests.harness import ROOT, last_json
from triga.core import checkpoints

pytestmark = pytest.mark.long

MODULE = ROOT / "tests/environments.py"
SLOW = {"env": "Witness-v0", "steps": 10**6, "log_every": 20, "placement": "fused"}


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory):
    with harness.Pool(tmp_path_factory.mktemp("pool"), "--env-module", MODULE, "--cores", 1, "--memory", "4GB") as pool:
        (pool.host,) = pool.hosts()
        pool.command = partial(harness.triga, TRIGA_URL=pool.url, TRIGA_TOKEN=pool.token)
        yield pool
    assert "Traceback" not in pool.output()


def test_a_runner_is_pinned_to_its_core_and_is_stopped_when_it_exceeds_its_memory(pool):
    assert [pool.get("devices/1")[key] for key in ("cores", "memory")] == [1, 4 * 10**9]
    run = pool.launch(**SLOW, env_kwargs={"leak": 100_000}, resources={"memory": "400MB"})
    ended = pool.wait_until_ended(run)
    assert (ended["status"], ended["cause"]) == ("failed", "out_of_memory")
    assert "had reserved 400 MB" in ended["reason"]
    assert set(pool.get(f"runs/{run}/metrics")["info/cores"]["values"]) == {1}


@pytest.mark.processes
def test_a_run_that_an_urgent_one_preempts_ends_with_the_weights_of_an_uninterrupted_run(pool, tmp_path):
    spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 600_000, "evaluation": {"every": 0}}
    run = pool.launch(**spec)
    pool.wait_until(run, lambda record: record["steps"] > 0)
    urgent = pool.api.post("experiments", params={"priority": 1}, json=spec | {"steps": 100}).json()["runs"][0]["id"]
    assert pool.wait_until_ended(urgent)["ended"] < pool.wait_until_ended(run)["ended"]
    assert any(transition["reason"].startswith("Preempted") for transition in pool.get(f"runs/{run}/transitions"))

    (tmp_path / "spec.json").write_text(json.dumps(spec))
    harness.triga("train", "spec.json", "--out", "out", cwd=tmp_path)
    (tmp_path / "served").write_bytes(pool.api.get(f"runs/{run}/artifacts/policy.safetensors").content)
    paths = tmp_path / "served", tmp_path / "out/seed-1/policy.safetensors"
    np.testing.assert_equal(*(checkpoints.load(path).arrays for path in paths))


@pytest.mark.processes
def test_code_goes_only_to_hosts_that_allow_it_and_is_kept_with_its_run(pool, tmp_path):
    def submit(length):
        source = "import gymnasium\nfrom mine.parts import Scripted\n"
        source += f"gymnasium.register('Mine-v0', lambda: Scripted(length={length}))\n"
        (tmp_path / "code/mine/__init__.py").write_text(source)
        return pool.command("submit", "spec.yaml", "--code", "code", "--wait", "--json", cwd=tmp_path)

    (tmp_path / "code/mine").mkdir(parents=True)
    (tmp_path / "code/mine/parts.py").write_text(MODULE.read_text())
    (tmp_path / "spec.yaml").write_text("{env: Mine-v0, algorithm: dqn, steps: 50}")
    refused = submit(3)
    assert refused.returncode == 2
    assert "--allow-code default" in refused.stderr
    with pool.join(tmp_path / "host", "--allow-code", "default") as worker:
        first, second = (last_json(submit(length))["runs"][0] for length in (3, 4))
        assert first["device"] == second["device"] == f"{worker.host}/cpu"
        assert (first["eval_mean"], second["eval_mean"]) == (3, 4)
        assert "SyntaxError" in submit("(").stderr
        pool.post(f"runs/{first['id']}/resume", steps=100)
        assert [pool.wait_until_ended(first["id"])[key] for key in ("steps", "eval_mean")] == [100, 3]
        assert "No worker has Mine-v0" in pool.command("submit", tmp_path / "spec.yaml").stderr

        assert pool.api.get(f"experiments/{first['experiment']}/code").content.startswith(b"PK")
        before = len(list(pool.data_dir.glob("artifacts/*.zip")))
        pool.api.delete(f"runs/{first['id']}").raise_for_status()
        assert len(list(pool.data_dir.glob("artifacts/*.zip"))) == before - 1

        pool.post(f"hosts/{pool.hosts()[worker.host]['id']}/revoke")
        assert worker.process.wait(60) == 2
        assert "revoked or removed this host" in worker.output()
    pool.api.delete(f"hosts/{pool.hosts()[worker.host]['id']}").raise_for_status()


def test_a_worker_in_a_batch_job_saves_its_run_in_time_and_leaves_no_dead_host(pool, tmp_path):
    pool.api.patch("devices/1", json={"enabled": False})
    run = pool.launch(**SLOW)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(int(time.time()) + 45)}
    with pool.join(tmp_path, "--env-module", MODULE, **slurm) as worker:
        assert worker.process.wait(120) == 0
        assert "Its time is nearly up" in worker.output()
    harness.wait_for(lambda: list(pool.hosts()) == [pool.host])
    requeued = pool.get(f"runs/{run}")
    assert (requeued["status"], requeued["restarts"]) == ("queued", 0)
    assert pool.get(f"runs/{run}/artifacts")[0]["step"] == requeued["steps"] > 0

    pool.api.patch("devices/1", json={"enabled": True})
    assert pool.wait_until(run, lambda record: record["steps"] > requeued["steps"])["device"] == f"{pool.host}/cpu"
    pool.post(f"runs/{run}/stop")
    pool.wait_until_ended(run)


def test_an_idle_worker_leaves(pool):
    token = pool.post("invitations").json()["token"]
    result = harness.triga("worker", "--join", pool.url, "--token", token, "--idle", "1s")
    assert result.returncode == 0
    assert "no run for 1 s" in result.stderr
    harness.wait_for(lambda: list(pool.hosts()) == [pool.host])


def test_a_run_made_offline_is_uploaded_once_and_can_be_resumed_in_the_pool(pool, tmp_path):
    def train(steps, *flags):
        arguments = ["train", ROOT / "examples/cartpole.yaml", "--jobs", 1, "--out", tmp_path, "--json", *flags]
        for setting in (f"steps={steps}", "seeds=[1, 2]", "log_every=100", "backend=torch"):
            arguments += ["--set", setting]
        return last_json(harness.triga(*arguments))

    train(200)
    first = last_json(pool.command("sync", tmp_path, "--json"))
    trained = train(400, "--resume")["runs"]
    with (tmp_path / "seed-1/metrics.jsonl").open("a") as file:
        file.write('{"format": 1, "st')  # A crash leaves a partial line like this.
    resynced = last_json(pool.command("sync", tmp_path, "--json"))["runs"]
    assert [run["id"] for run in resynced] == [run["id"] for run in first["runs"]]
    for key in ("seed", "status", "steps", "eval_mean", "backend"):
        assert [run[key] for run in resynced] == [run[key] for run in trained]
    run = resynced[0]["id"]
    assert pool.get(f"runs/{run}/metrics")["time/fps"]["steps"] == [100, 200, 300, 400]

    pool.post(f"runs/{run}/resume", steps=500)
    assert pool.wait_until_ended(run)["status"] == "finished"
    assert pool.get(f"runs/{run}/metrics")["time/fps"]["steps"] == [100, 200, 300, 400, 500]
    assert "has been resumed in the pool" in pool.command("sync", tmp_path).stderr
    assert "holds no run" in pool.command("sync", ROOT / "docs").stderr
    (tmp_path / "seed-2/metrics.jsonl").write_text("[]\n")
    assert "Line 1 of" in pool.command("sync", tmp_path / "seed-2").stderr
