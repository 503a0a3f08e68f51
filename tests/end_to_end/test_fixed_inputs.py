"""On a real pool, every seed, resume and repeat of an experiment has the inputs of its launch."""

import io
import zipfile

import pytest

from tests import harness
from tests.editable_module import REWARD_MODULE

SPEC = {"env": "Reward-v0", "steps": 300, "placement": "fused"}


@pytest.fixture(scope="module")
def pool(tmp_path_factory, cpu):
    folder = tmp_path_factory.mktemp("fixed-inputs")
    module = folder / "mine.py"
    module.write_text(REWARD_MODULE.format(reward=1))
    with harness.Pool(folder, "--env-module", module, "--cores", 1) as pool:
        pool.module = module
        yield pool


def score_of(pool, run):
    ended = pool.wait_until_ended(run)
    assert ended["status"] == "finished", ended["reason"]
    return ended["eval_mean"]


def repeat(pool, run):
    return pool.post(f"runs/{run}/again").json()["runs"][0]["id"]


@pytest.mark.long
def test_an_edit_to_an_env_module_reaches_only_later_launches(pool, tmp_path):
    original = REWARD_MODULE.format(reward=1)
    pool.module.write_text(original)
    first = pool.launch(**SPEC, seeds=[1, 2])
    pool.post(f"runs/{first + 1}/pause")
    pool.module.write_text(REWARD_MODULE.format(reward=100))
    experiment = pool.wait_until(first + 1, lambda record: record["status"] == "paused")["experiment"]
    pool.post(f"runs/{first + 1}/resume")
    added = pool.post(f"experiments/{experiment}/seeds").json()["runs"][-1]["id"]
    assert [score_of(pool, run) for run in (first, first + 1, added)] == [10] * 3
    repeated, later = repeat(pool, first), pool.launch(**SPEC)
    assert (score_of(pool, repeated), score_of(pool, later)) == (10, 1000)
    snapshot = zipfile.ZipFile(io.BytesIO(pool.api.get(f"experiments/{experiment}/code").content))
    assert snapshot.read("mine.py").decode() == original

    # A host that joins now has only the edited code, so it can take the later launch and not the first.
    with pool.join(tmp_path / "second", "--env-module", pool.module, "--cores", 1) as worker:
        local = next(
            device for device in pool.get("devices")["items"] if not device["name"].startswith(f"{worker.host}/")
        )
        pool.api.patch(f"devices/{local['id']}", json={"enabled": False}).raise_for_status()
        for run in (first, later):
            pool.post(f"runs/{run}/resume", steps=400)
        assert score_of(pool, later) == 1000
        assert pool.get(f"runs/{first}")["status"] == "queued"
        pool.api.patch(f"devices/{local['id']}", json={"enabled": True}).raise_for_status()
        assert score_of(pool, first) == 10


@pytest.mark.long
def test_a_run_that_was_trained_further_repeats_point_for_point(pool):
    def curves(run):
        return {name: (series["steps"], series["values"]) for name, series in pool.get(f"runs/{run}/metrics").items()}

    source = pool.launch(steps=600, native_env=False, placement="fused")
    score_of(pool, source)
    run = pool.launch(steps=1000, native_env=False, placement="fused", init_from=source)
    score_of(pool, run)
    pool.api.delete(f"runs/{source}").raise_for_status()
    pool.post(f"runs/{run}/resume", steps=2000)
    score_of(pool, run)
    assert pool.get(f"runs/{run}")["cannot_repeat"] == []
    repeated = repeat(pool, run)
    score_of(pool, repeated)
    assert curves(repeated) | {"time/fps": None} == curves(run) | {"time/fps": None}


@pytest.mark.long
def test_a_restored_server_still_has_the_code_of_its_launches(pool, tmp_path):
    pool.module.write_text(REWARD_MODULE.format(reward=2))
    run = pool.launch(**SPEC)
    assert score_of(pool, run) == 20
    pool.module.write_text(REWARD_MODULE.format(reward=3))
    assert pool.run("backup", tmp_path / "backup.tar").returncode == 0
    assert harness.triga("restore", tmp_path / "backup.tar", "--data-dir", tmp_path / "data").returncode == 0
    with harness.Pool(tmp_path, "--env-module", pool.module) as restored:
        restored.post(f"runs/{run}/resume", steps=400)
        assert score_of(restored, run) == 20
