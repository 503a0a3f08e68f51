"""`make learning`: does each algorithm learn as well as Stable-Baselines3's, with the same settings?

The peer's curves are cached, a file for each run, so that it resumes where it was stopped.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks import common, roles
from tests.harness import ROOT
from triga.core import files
from triga.core.documents import read_yaml
from triga.core.spec import parse_spec

SEEDS = {"Triga": range(1, 11), "Stable-Baselines3": range(1, 6)}
SDE_SEEDS = {"Triga": range(1, 41), "Stable-Baselines3": range(1, 11)}  # fewer pairs are pooled, so each needs more
SPLIT_SEEDS = range(1, 6)
EVALUATIONS, EPISODES, RESAMPLES = 10, 5, 10_000
POOLED_BOUND, PAIR_BOUND = -0.1, -0.25
CACHE = ROOT / ".learning"
_HERE = Path(__file__).parent


def main() -> bool:
    parser = argparse.ArgumentParser(prog="make learning ARGS=")
    parser.add_argument("--jobs", type=int, default=len(common.cores()), help="runs at once")
    parser.add_argument("--split", action="store_true", help="compare split runs with fused ones instead")
    parser.add_argument("--sde", action="store_true", help="take the pairs with state-dependent exploration")
    arguments = parser.parse_args()
    pairs = _HERE / ("sde_pairs.yaml" if arguments.sde else "pairs.yaml")
    specs = [_resolved(document) for document in read_yaml(pairs.read_bytes())]
    if arguments.split:
        return _split_beside_fused(specs)
    return _beside_the_peer(specs, SDE_SEEDS if arguments.sde else SEEDS, arguments.jobs)


def _split_beside_fused(specs: list[dict[str, Any]]) -> bool:
    """The learner is on one worker, and its actors and replay on another, behind a proxy that adds delay."""
    curves, strays = [], []
    with roles.two_workers() as lab:
        near, far = f"{lab.near_host}/cpu", f"{lab.far.host}/cpu"
        for spec in specs:
            split = {"learner": near, "actor": {"device": far, "count": 2}}
            split |= {} if spec["algorithm"] in ("ppo", "a2c") else {"replay": far}
            sides, updates = {}, {}
            for side, placement in (("split", split), ("fused", "fused")):
                document = {**spec, "seeds": list(SPLIT_SEEDS), "placement": placement}
                document["resources"] = {"cores": 2 if side == "split" else 1}
                listed = lab.pool.api.post("experiments", json=document).raise_for_status().json()["runs"]
                runs = [roles.finished(lab, run["id"]) for run in listed]
                sides[side] = [lab.pool.get(f"runs/{it['id']}/metrics")["eval/mean_reward"]["values"] for it in runs]
                updates[side] = np.array([run["updates"] / run["steps"] for run in runs])
            curves.append(sides)
            strays.append(np.abs(updates["split"] / updates["fused"] - 1).max())
            print(f"{spec['name']} is done", file=sys.stderr)
    claim = f"updates per step differ from the fused loop's by at most {max(strays):.1%}; the bound is 2%"
    return _judge(specs, curves) & common.verdict(max(strays) <= 0.02, claim)


def _beside_the_peer(specs: list[dict[str, Any]], sides: dict[str, range], jobs: int) -> bool:
    CACHE.mkdir(exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        pending = {
            side: [[pool.submit(_curve, side, {**spec, "seeds": [seed]}) for seed in seeds] for spec in specs]
            for side, seeds in reversed(sides.items())
        }
        try:
            curves = [{side: [run.result() for run in pending[side][i]] for side in sides} for i in range(len(specs))]
        finally:
            pool.shutdown(cancel_futures=True)
    plot = [common.PEERS_PYTHON, "-P", str(_HERE / "plot.py"), str(CACHE / "learning.svg")]
    subprocess.run(plot, input=json.dumps(list(zip(specs, curves, strict=True))), text=True, check=True)
    print(f"The curves are in {CACHE / 'learning.svg'}\n")
    return _judge(specs, curves)


def _resolved(document: dict[str, Any]) -> dict[str, Any]:
    spec = parse_spec({**document, "evaluation": {"every": document["steps"] // EVALUATIONS, "episodes": EPISODES}})
    assert spec.evaluation_interval % spec.settings.steps_per_round == 0, "the two sides would evaluate at other times"
    return spec.model_dump()


def _curve(side: str, spec: dict[str, Any]) -> list[float]:
    if side == "Triga":
        return common.train(spec)["evaluations"]
    meaning = {key: spec[key] for key in ("env", "algorithm", "steps", "seeds", "hyperparameters", "evaluation")}
    key = json.dumps(meaning, sort_keys=True) + (_HERE / "peers.txt").read_text()
    path = CACHE / f"{spec['name']}-{spec['seeds'][0]}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
    if not path.exists():
        files.write_text(path, json.dumps(common.train_peer("stable_baselines3", spec)["evaluations"]))
        print(f"{side}: {spec['name']}, seed {spec['seeds'][0]}", file=sys.stderr)
    return json.loads(path.read_text())


def _random_play(env_id: str, episodes: int = 50) -> float:
    env, total = gymnasium.make(env_id), 0.0
    env.action_space.seed(0)
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, ended = total + float(reward), terminated or truncated
    return total / episodes


def _judge(specs: list[dict[str, Any]], curves: list[dict[str, list[list[float]]]]) -> bool:
    """An area is a run's mean evaluation, from random play (0) to the pair's best evaluation (1)."""
    random = np.random.default_rng(0)
    first, second = curves[0]
    print(f"| Algorithm | Environment | Steps | Area: {first} | {second} | Difference | Final: {first} | {second} |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    differences, resampled = [], []
    for spec, sides in zip(specs, curves, strict=True):
        ours, theirs = (np.array(sides[side]) for side in (first, second))
        assert ours.shape[1] == theirs.shape[1] == EVALUATIONS
        floor, best = _random_play(spec["env"]), max(ours.max(), theirs.max())
        areas = [(side.mean(1) - floor) / (best - floor) for side in (ours, theirs)]
        differences.append(areas[0].mean() - areas[1].mean())
        again = [random.choice(side, (RESAMPLES, len(side))).mean(1) for side in areas]
        resampled.append(again[0] - again[1])
        print(
            f"| {spec['algorithm'].upper()} | {spec['env']} | {spec['steps']:,} | {areas[0].mean():.2f} "
            f"| {areas[1].mean():.2f} | {differences[-1]:+.2f} "
            f"| {np.median(ours[:, -1]):.0f} | {np.median(theirs[:, -1]):.0f} |"
        )
    low, high = np.percentile(np.mean(resampled, 0), [2.5, 97.5])
    pooled = f"pooled, {first} minus {second} is {np.mean(differences):+.3f} (95%: {low:+.3f} to {high:+.3f})"
    verdicts = [
        common.verdict(low > POOLED_BOUND, f"{pooled}; the bound is {POOLED_BOUND}"),
        common.verdict(
            min(differences) >= PAIR_BOUND, f"the lowest pair is {min(differences):+.2f}; the bound is {PAIR_BOUND}"
        ),
    ]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
