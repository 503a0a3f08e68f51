"""In a real pool, a replay of over 16 MB survives a killed runner, training further, a pipeline, sync and a backup."""

import contextlib
import json
import tarfile

import numpy as np
import psutil
import pytest

from tests import harness
from triga.core import checkpoints

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

FILLED = 500_000  # Each transition has 40 bytes.
SPEC = {
    "env": "Pendulum-v1",
    "algorithm": "sac",
    "steps": FILLED + 1000,
    "backend": "opencl",
    "placement": "fused",
    "native_env": True,
    "checkpoint_seconds": 1,
    "evaluation": {"every": 0, "episodes": 1},
    "hyperparameters": {"net_arch": [16], "batch_size": 16, "learning_starts": FILLED},
}


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory):
    with harness.Pool(tmp_path_factory.mktemp("pool"), "--cores", 1) as pool:
        yield pool
    assert "Traceback" not in pool.output()


def download_checkpoint(pool, run, name, folder):
    (folder / name).write_bytes(pool.api.get(f"runs/{run}/artifacts/{name}").raise_for_status().content)
    return checkpoints.load(folder / name)


def checkpoints_of(pool, run):
    return [artifact for artifact in pool.get(f"runs/{run}/artifacts") if artifact["name"].startswith("checkpoint-")]


def assert_finishes_with_every_transition(pool, run, steps, folder):
    ended = pool.wait_until_ended(run, 600)
    assert (ended["status"], ended["steps"]) == ("finished", steps), ended["reason"]
    assert [line["text"] for line in pool.get(f"runs/{run}/log", limit=1000)["items"] if line["warning"]] == []
    last = download_checkpoint(pool, run, checkpoints.checkpoint_name(steps), folder)
    assert (last.arrays["replay.filled"], last.metadata["progress"]["replay_lost_at"]) == (steps, None)
    return last


def train_locally(spec, folder):
    (folder / "spec.json").write_text(json.dumps(spec))
    result = harness.triga("train", "spec.json", "--out", "out", cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / "out"


def test_a_run_whose_runner_is_killed_ends_bit_for_bit_the_same_and_trains_further(pool, tmp_path):
    spec = SPEC | {"steps": 900_000}
    run = pool.launch(**spec)
    harness.wait_for(lambda: any(checkpoint["segments"] for checkpoint in checkpoints_of(pool, run)), 600, pool.output)
    for process in pool.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "triga.workers.daemon.runners.main" in process.cmdline():
                process.kill()
    first = assert_finishes_with_every_transition(pool, run, 900_000, tmp_path)
    assert any("Resuming from step" in line["text"] for line in pool.get(f"runs/{run}/log", limit=1000)["items"])
    uninterrupted = checkpoints.load(train_locally(spec, tmp_path) / "seed-1" / checkpoints.POLICY)
    np.testing.assert_equal(download_checkpoint(pool, run, checkpoints.POLICY, tmp_path).arrays, uninterrupted.arrays)

    pool.post(f"runs/{run}/resume", steps=901_000)
    further = assert_finishes_with_every_transition(pool, run, 901_000, tmp_path)
    assert further.metadata["segments"][: len(first.metadata["segments"])] == first.metadata["segments"]

    assert pool.run("backup", tmp_path / "backup.tar").returncode == 0
    with tarfile.open(tmp_path / "backup.tar") as backup:
        backed_up_names = " ".join(backup.getnames())
    assert all(segment.name in backed_up_names for segment in checkpoints.segments_of(further.metadata))


def test_a_pipeline_continues_with_the_replay_also_after_an_evaluation(pool, tmp_path):
    steps = {
        "first": {"do": "train"},
        "judge": {"do": "evaluate", "from": "first", "episodes": 1},
        "more": {"do": "continue", "from": "judge", "steps": 1000},
    }
    pipeline = pool.post("pipelines", name="large", spec=SPEC, steps=steps).json()["id"]
    harness.wait_for(lambda: pool.get(f"pipelines/{pipeline}")["status"] != "running", 600)
    last = max(run["id"] for run in pool.get("runs", limit=100)["items"])
    assert_finishes_with_every_transition(pool, last, FILLED + 2000, tmp_path)


def test_a_synced_run_trains_further_with_its_replay(pool, tmp_path):
    synced = harness.triga("sync", train_locally(SPEC, tmp_path), "--json", TRIGA_URL=pool.url, TRIGA_TOKEN=pool.token)
    (run,) = harness.last_json(synced)["runs"]
    pool.post(f"runs/{run['id']}/resume", steps=FILLED + 2000)
    assert_finishes_with_every_transition(pool, run["id"], FILLED + 2000, tmp_path)
