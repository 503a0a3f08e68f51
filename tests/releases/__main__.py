"""Fills a real pool, and archives its data folder, a backup and its API's answers as this release's test data."""

import hashlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests import harness
from triga import __version__

SMALL = {"hyperparameters": {"net_arch": [8], "buffer_size": 200}, "placement": "fused", "log_every": 250}
PIPELINE = {
    "name": "étude",
    "spec": {"env": "CartPole-v1", "algorithm": "dqn", "steps": 500, **SMALL},
    "scheduler": "fcfs",
    "steps": {
        "tune": {"do": "sweep", "search": {"gamma": [0.9, 0.99]}, "method": "grid", "confirm": 0},
        "rerun": {"do": "train", "from": "tune", "seeds": 1},
        "judge": {"do": "evaluate", "from": "rerun", "episodes": 2},
    },
}


class Contents(NamedTuple):
    routes: list[str]  # Later releases must give the same answers to these.
    paused_run: int  # They must be able to resume these two.
    running_run: int


def fill(pool):
    pool.post("people", username="guest")
    pool.post("projects", name="vision")
    pool.api.put("projects/vision/members/guest", json={"role": "viewer"}).raise_for_status()
    first = pool.launch(name='名前, "quoted"', seeds=[1, 2], evaluation={"every": 1000, "episodes": 1}, **SMALL)
    pool.api.patch("experiments/1", json={"tags": ["paper"], "notes": "Two lines,\nof notes."}).raise_for_status()
    for run in (first, first + 1):
        pool.wait_until_ended(run)
    pool.get(f"runs/{first}/videos", record=True)
    pool.wait_for_videos(first)
    progress = {"files": ("progress.csv", "time/total_timesteps,rollout/ep_rew_mean\n100,1.5\n200,-2e-7\n")}
    pool.api.post("imports", params={"name": "baseline"}, files=progress).raise_for_status()
    pipeline = pool.post("pipelines", **PIPELINE).json()["id"]
    harness.wait_for(lambda: pool.get(f"pipelines/{pipeline}")["status"] == "finished", 300)
    deleted = pool.wait_until_ended(pool.launch(**SMALL))
    pool.api.delete(f"runs/{deleted['id']}").raise_for_status()

    slow = {"env": "CartPole-v1", "steps": 10**9, **SMALL, "log_every": 10**6, "evaluation": {"every": 10**9}}
    paused, under_way = pool.launch(**slow), pool.launch(**slow)
    for run in (paused, under_way):
        pool.wait_until(run, lambda record: record["steps"] > 0)
    pool.post(f"runs/{paused}/pause")
    pool.wait_until(paused, lambda record: record["status"] == "paused")

    routes = ["projects/vision/members", "experiments/1", f"pipelines/{pipeline}", f"runs/{first}/videos"]
    routes += [video["url"].removeprefix("/api/v1/") for video in pool.get(routes[-1])]
    for run in {item["id"] for item in pool.get("runs", limit=100)["items"]} - {under_way}:
        routes += [f"runs/{run}{part}" for part in ("", "/metrics", "/log", "/transitions", "/attempts", "/artifacts")]
        routes += [f"runs/{run}/artifacts/{artifact['name']}" for artifact in pool.get(routes[-1])]
    return Contents(routes, paused, under_way)


def fetch_answer(pool, route):
    """Returns a route's JSON, or the hash of its file."""
    response = pool.api.get(route).raise_for_status()
    is_json = response.headers["content-type"].startswith("application/json")
    return response.json() if is_json else hashlib.sha256(response.content).hexdigest()


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with harness.Pool(folder) as pool:
            contents = fill(pool)
            answers = {route: fetch_answer(pool, route) for route in contents.routes}
        known = {
            "token": pool.token,
            "paused": contents.paused_run,
            "under_way": contents.running_run,
            "answers": answers,
        }
        (folder / "known.json").write_text(json.dumps(known))
        assert pool.run("backup", folder / "backup.tar").returncode == 0
        for scratch in ("redis", "secrets", "worker/attempts"):
            shutil.rmtree(folder / "data" / scratch, ignore_errors=True)
        with tarfile.open(Path(__file__).with_name(f"{__version__}.tar.xz"), "x:xz") as archive:
            for part in ("data", "backup.tar", "known.json"):
                archive.add(folder / part, part, filter=without_owner)


if __name__ == "__main__":
    main()
