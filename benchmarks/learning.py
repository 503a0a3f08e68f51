"""`make learning` checks that each algorithm learns as well as its peer, with the same settings.

The peer is Stable-Baselines3, or sb3-contrib for the algorithms that only it has. Its curves are cached in a file for
each run, so that an interrupted comparison resumes.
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

from benchmarks import common, recurrent_learning, two_workers
from tests.harness import ROOT
from triga.core import files
from triga.core.documents import read_yaml
from triga.core.spec import parse_spec
from triga.kernels.algorithms.registry import algorithm_title

PEER = "Peer"
SEEDS = {"Triga": range(1, 11), PEER: range(1, 6)}
# Fewer pairs are pooled with state-dependent exploration, so each needs more seeds.
SDE_SEEDS = {"Triga": range(1, 41), PEER: range(1, 11)}
SPLIT_SEEDS = range(1, 6)
EVALUATIONS, EPISODES, RESAMPLES = 10, 5, 10_000
POOLED_BOUND, PAIR_BOUND = -0.1, -0.25
CACHE = ROOT / ".learning"
_HERE = Path(__file__).parent

CurvesBySide = dict[str, list[list[float]]]  # Each side has a curve of evaluations for each of its seeds.


def main() -> bool:
    parser = argparse.ArgumentParser(prog="make learning ARGS=")
    parser.add_argument("--jobs", type=int, default=len(common.cores()), help="runs at once")
    parser.add_argument("--split", action="store_true", help="compare split runs with fused ones instead")
    parser.add_argument("--sde", action="store_true", help="take the pairs with state-dependent exploration")
    parser.add_argument("--features", action="store_true", help="take only the pairs of feature_pairs.yaml")
    parser.add_argument("--peer-only", action="store_true", help="only fill the cache of the peer's runs")
    arguments = parser.parse_args()
    if arguments.split and arguments.features:
        parser.error("--split cannot be combined with --features")
    if arguments.sde and arguments.features:
        parser.error("--sde cannot be combined with --features")
    if arguments.split:
        return _compare_split_with_fused(_read_pairs("sde_pairs" if arguments.sde else "pairs"))
    if arguments.sde:
        names, seeds_by_side = ["sde_pairs"], SDE_SEEDS
    else:
        names, seeds_by_side = ["feature_pairs"] if arguments.features else ["pairs", "feature_pairs"], SEEDS
    CACHE.mkdir(exist_ok=True)
    verdicts = []
    for name in names:
        specs = _read_pairs(name)
        if arguments.peer_only:
            _run_curves(specs, {PEER: seeds_by_side[PEER]}, arguments.jobs)
            continue
        curves = _run_curves(specs, seeds_by_side, arguments.jobs)
        _plot(specs, curves, CACHE / f"{name}.svg")
        verdicts.append(_report_areas(specs, curves))
        if name == "feature_pairs":
            verdicts.append(recurrent_learning.run(arguments.jobs))
    return all(verdicts)


def _read_pairs(name: str) -> list[dict[str, Any]]:
    """Each side takes its own defaults for the settings that a pair leaves out."""
    return [
        {**document, "evaluation": {"every": document["steps"] // EVALUATIONS, "episodes": EPISODES}}
        for document in read_yaml((_HERE / f"{name}.yaml").read_bytes())
    ]


def _title(spec: dict[str, Any]) -> tuple[str, str]:
    """Returns the names of a pair's algorithm and task, as the table and the plot show them."""
    settings = spec["hyperparameters"]
    algorithm = algorithm_title(spec["algorithm"])
    if "replay_buffer_class" in settings:
        algorithm += " with HER"
    task = spec["env"].rpartition(":")[2]
    return algorithm, task.replace("-v", "NoVel-v") if "MaskVelocityWrapper" in spec.get("wrappers", []) else task


def _compare_split_with_fused(specs: list[dict[str, Any]]) -> bool:
    """The learner is on one worker, and its actors and replay on another, behind a proxy that adds delay."""
    curves, deviations = [], []
    with two_workers.start() as workers:
        near, far = f"{workers.near_host}/cpu", f"{workers.far.host}/cpu"
        for spec in specs:
            split = {"learner": near, "actor": {"device": far, "count": 2}}
            if spec["algorithm"] not in ("ppo", "a2c"):
                split["replay"] = far
            sides, updates_per_step = {}, {}
            for side, placement, cores in (("split", split, 2), ("fused", "fused", 1)):
                document = {**spec, "seeds": list(SPLIT_SEEDS), "placement": placement, "resources": {"cores": cores}}
                experiment = workers.pool.api.post("experiments", json=document).raise_for_status().json()
                runs = [two_workers.wait_until_finished(workers, run["id"]) for run in experiment["runs"]]
                metrics = [workers.pool.get(f"runs/{run['id']}/metrics") for run in runs]
                sides[side] = [series["eval/mean_reward"]["values"] for series in metrics]
                updates_per_step[side] = np.array([run["updates"] / run["steps"] for run in runs])
            curves.append(sides)
            deviations.append(np.abs(updates_per_step["split"] / updates_per_step["fused"] - 1).max())
            print(f"{' on '.join(_title(spec))} is done", file=sys.stderr)
    claim = f"updates per step differ from the fused loop's by at most {max(deviations):.1%}; the bound is 2%"
    verdicts = [_report_areas(specs, curves), common.verdict(max(deviations) <= 0.02, claim)]
    return all(verdicts)


def _run_curves(specs: list[dict[str, Any]], seeds_by_side: dict[str, range], jobs: int) -> list[CurvesBySide]:
    with ThreadPoolExecutor(jobs) as executor:
        futures = {}
        for side, seeds in reversed(seeds_by_side.items()):
            for index, spec in enumerate(specs):
                futures[side, index] = [
                    executor.submit(_learning_curve, side, {**spec, "seeds": [seed]}) for seed in seeds
                ]
        try:
            return [
                {side: [future.result() for future in futures[side, index]] for side in seeds_by_side}
                for index in range(len(specs))
            ]
        finally:
            executor.shutdown(cancel_futures=True)


def _plot(specs: list[dict[str, Any]], curves: list[CurvesBySide], path: Path) -> None:
    panels = [
        {"title": " on\n".join(_title(spec)), "every": spec["evaluation"]["every"], "sides": sides}
        for spec, sides in zip(specs, curves, strict=True)
    ]
    subprocess.run([*common.peer_command("plot.py"), str(path)], input=json.dumps(panels), text=True, check=True)
    print(f"\nThe curves are in {path}\n")


def _learning_curve(side: str, spec: dict[str, Any]) -> list[float]:
    if side == "Triga":
        steps_per_round = parse_spec(spec).settings.steps_per_round
        assert spec["evaluation"]["every"] % steps_per_round == 0, "the two sides would evaluate at other times"
        return common.train(spec)["evaluations"]
    path = _cache_path(spec)
    if not path.exists():
        run = common.train_peer(common.peer_library(spec["algorithm"]), spec)
        files.write_text(path, json.dumps(run["evaluations"]))
        print(f"{side}: {' on '.join(_title(spec))}, seed {spec['seeds'][0]}", file=sys.stderr)
    return json.loads(path.read_text())


def _cache_path(spec: dict[str, Any]) -> Path:
    """The key is the pair as it is written and the pinned versions, so a setting that Triga gains leaves it valid."""
    key = json.dumps(spec, sort_keys=True) + "".join((_HERE / name).read_text() for name in ("peers.txt", "tasks.txt"))
    name = f"{spec['algorithm']}-{_title(spec)[1]}-{spec['seeds'][0]}"
    return CACHE / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"


def _random_return(spec: dict[str, Any], episodes: int = 50) -> float:
    env = gymnasium.make(spec["env"], **spec.get("env_kwargs", {}))
    total = 0.0
    env.action_space.seed(0)
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            ended = terminated or truncated
    return total / episodes


def _bootstrap_means(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.choice(values, (RESAMPLES, len(values))).mean(1)


def _final_return(returns: np.ndarray) -> str:
    median = np.median(returns[:, -1])
    return f"{median:.0f}" if abs(median) >= 10 else f"{median:.2f}"


def _report_areas(specs: list[dict[str, Any]], curves: list[CurvesBySide]) -> bool:
    """An area is a run's mean evaluation, scaled from random play (0) to the pair's best evaluation (1)."""
    random = np.random.default_rng(0)
    first, second = curves[0]
    print(f"| Algorithm | Environment | Steps | Area: {first} | {second} | Difference | Final: {first} | {second} |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    differences, resampled = [], []
    for spec, sides in zip(specs, curves, strict=True):
        returns, reference_returns = np.array(sides[first]), np.array(sides[second])
        assert returns.shape[1] == reference_returns.shape[1] == EVALUATIONS
        floor = _random_return(spec)
        best = max(returns.max(), reference_returns.max())
        areas = (returns.mean(1) - floor) / (best - floor)
        reference_areas = (reference_returns.mean(1) - floor) / (best - floor)
        differences.append(areas.mean() - reference_areas.mean())
        resampled.append(_bootstrap_means(areas, random) - _bootstrap_means(reference_areas, random))
        print(
            f"| {' | '.join(_title(spec))} | {spec['steps']:,} | {areas.mean():.2f} "
            f"| {reference_areas.mean():.2f} | {differences[-1]:+.2f} "
            f"| {_final_return(returns)} | {_final_return(reference_returns)} |"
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
