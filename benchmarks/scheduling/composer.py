"""Measures how good the composer's choices and predictions are, and how long it takes on a large pool."""

import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import common, two_workers
from tests import harness
from tests.drills.drill_pool import DrillPool
from tests.webapp.scheduling.factories import profiled_device, workload
from triga.core.documents import read_yaml
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.types import ProfiledPool

_RUN_SECONDS = 3.0  # Each measured run is predicted to train for this long.
_ROUNDS = 3
_RERUN_SHARE = 0.85  # Placements that reach this share of the best speed are run again, in turn.
_LONG_RUN_SECONDS = 600  # The composer is asked to choose for a run of this length.


class Speed(NamedTuple):
    """A placement's steps per second."""

    measured: float
    predicted: float


class WorkloadResult(NamedTuple):
    choice: str
    speeds: dict[str, Speed]  # The keys are the titles of placements, among them the choice.


def run_large_pool() -> bool:
    print("\nComposing for 1,000 simulated devices that all differ, on 500 hosts; median (range) of 7")
    random = np.random.default_rng(0)
    devices = []
    for number in range(500):
        host = {
            "cores": int(random.integers(1, 65)),
            "memory": random.integers(8, 512),
            "watts": random.uniform(5, 300),
            "env": 1e-3 * random.uniform(1, 2),
        }
        speedups = {2: 1.7, 4: 3, 8: 5}
        devices.append(profiled_device(f"h{number}/cpu", learn=2e-3 * random.uniform(1, 2), speedups=speedups, **host))
        devices.append(profiled_device(f"h{number}/gpu0", learn=2e-4 * random.uniform(1, 3), **host))
    specs = {
        "DQN": {},
        "prioritized DQN, for energy": {"objective": "energy", "hyperparameters": {"prioritized_replay": True}},
        "PPO": {"algorithm": "ppo"},
    }
    verdicts = []
    for title, spec in specs.items():
        spec_workload = workload(**spec)
        milliseconds = []
        for _ in range(7):
            began = time.perf_counter()
            compose(spec_workload, ProfiledPool(devices))
            milliseconds.append(1000 * (time.perf_counter() - began))
        claim = f"{title}: {common.spread(milliseconds, '.0f')} ms; the target is 100"
        verdicts.append(common.verdict(statistics.median(milliseconds) < 100, claim))
    return all(verdicts)


def run_placements() -> bool:
    print("\nEach workload on every placement, in steps/s as measured (and predicted)")
    results = {}
    with two_workers.start() as workers:
        for spec in reversed(read_yaml(Path(__file__).with_name("placements.yaml").read_bytes())):
            result = _compare_placements(workers, spec | {"evaluation": {"every": 0, "episodes": 1}})
            results[spec["name"]] = result
            figures = "; ".join(
                f"{title} {speed.measured:,.0f} ({speed.predicted:,.0f})" for title, speed in result.speeds.items()
            )
            print(f"  {spec['name']}, which chose {result.choice}: {figures}")
    _print_table(results)
    lowest_share = min(_share_of_best(result) for result in results.values())
    speeds = [speed for result in results.values() for speed in result.speeds.values()]
    errors = [abs(speed.predicted / speed.measured - 1) for speed in speeds]
    error = f"the median error of {len(errors)} predictions is {statistics.median(errors):.1%}"
    verdicts = [
        common.verdict(
            lowest_share >= 0.9, f"the choice is at least {lowest_share:.0%} of the best; the target is 90%"
        ),
        common.verdict(statistics.median(errors) < 0.2, f"{error} (worst {max(errors):.0%}); the target is 20%"),
    ]
    return all(verdicts)


def _share_of_best(result: WorkloadResult) -> float:
    return result.speeds[result.choice].measured / max(speed.measured for speed in result.speeds.values())


def _print_table(results: dict[str, WorkloadResult]) -> None:
    """Prints the choice's speed over that of each placement that several workloads have."""
    counts = Counter(title for result in results.values() for title in result.speeds)
    columns = [title for title, count in counts.items() if count > 1]
    print(f"\n| Workload | Chosen | Steps/s | Predicted | Of the best | {' | '.join(columns)} |")
    print("|---|---|" + "--:|" * (3 + len(columns)))
    gains: dict[str, list[float]] = {title: [] for title in columns}
    for name, result in reversed(results.items()):
        chosen = result.speeds[result.choice]
        cells = [name, result.choice, f"{chosen.measured:,.0f}", f"{chosen.predicted:,.0f}"]
        cells.append(f"{_share_of_best(result):.0%}")
        for title in columns:
            if title in result.speeds:
                gain = chosen.measured / result.speeds[title].measured
                gains[title].append(gain)
                cells.append(f"{gain:.2f}")
            else:
                cells.append("")
        print(f"| {' | '.join(cells)} |")
    means = " | ".join(f"{statistics.geometric_mean(gains[title]):.2f}" for title in columns)
    print(f"| Geometric mean | | | | | {means} |")


def _is_off_policy(spec: dict[str, Any]) -> bool:
    return spec["algorithm"] not in ("ppo", "a2c")


def _fixed_placements(workers: DrillPool, spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns spec fields for each kind of placement that these cores hold. Others only add processes that wait."""
    near, far = f"{workers.near_host}/cpu", f"{workers.far.host}/cpu"

    def fused(backend: str, cores: int) -> dict[str, Any]:
        return {"placement": {"fused": {"device": near, "backend": backend}}, "resources": {"cores": cores}}

    def split(actors: int = 1, **roles: Any) -> dict[str, Any]:
        actor = {"device": near, "count": actors, "backend": "opencl"}
        return {"placement": {"actor": actor, "learner": {"device": near, "backend": "opencl"}, **roles}}

    placements = {
        "Fused": fused("opencl", 1),
        "Fused, threads": fused("opencl", len(common.cores())),
        "Fused, torch": fused("torch", 1),
        "1 actor": split(),
        "2 actors": split(2),
        "Torch learner": split(learner={"device": near, "backend": "torch"}),
    }
    if "waits" in spec.get("env_kwargs", {}):
        for actors in (8, 16):
            if _is_off_policy(spec) or actors <= spec["hyperparameters"]["n_envs"]:
                placements[f"{actors} actors"] = split(actors)
    placements["Two learners"] = split(learner={"device": near, "count": 2})
    if _is_off_policy(spec):
        placements["Replay apart"] = split(replay={"device": near, "count": 1})
    placements["Over TCP"] = split(actor={"device": far, "count": 1}) | {"resources": {"cores": 2}}
    return placements


def _count_actors(placement: dict[str, Any]) -> int:
    return len([role for role in placement["roles"] if role["role"] == "actor" and not role["is_spare"]])


def _run_seconds(spec: dict[str, Any], placement: dict[str, Any]) -> float:
    """Off-policy actors may together be 1% of the run ahead, so many need a longer run to reach a steady speed."""
    if _is_off_policy(spec):
        return _RUN_SECONDS + max(0, _count_actors(placement) - 2)
    return _RUN_SECONDS


def _title_of(placement: dict[str, Any]) -> str:
    actors = _count_actors(placement)
    if actors == 0:
        title = "Fused"
    else:
        title = "1 actor" if actors == 1 else f"{actors} actors"
        if "replay" in placement["pins"]:
            title += ", replay apart"
    coordinator = placement["roles"][0]
    if coordinator["threads"] > 1:
        title += ", threads"
    if coordinator["backend"] == "torch":
        title += ", torch"
    return title


def _plan(workers: DrillPool, document: dict[str, Any], measure: bool = False) -> dict[str, Any]:
    return workers.pool.api.post("plans", json=document, params={"measure": measure}).raise_for_status().json()


def _choose_for_long_run(workers: DrillPool, spec: dict[str, Any]) -> dict[str, Any]:
    """Has the workers profile the spec, and returns the placement that the composer then chooses."""
    profiled_spec = spec | {"steps": 10**6}

    def is_profiled() -> bool:
        time.sleep(2)
        return not _plan(workers, profiled_spec)["is_measuring"]

    _plan(workers, profiled_spec, measure=True)
    harness.wait_for(is_profiled, 300)
    # Both workers have this machine's cores, so the composer chooses within one of them.
    spec = spec | {"placement": f"{workers.near_host}/cpu", "evaluation": {"episodes": 1}}
    speed = _plan(workers, spec | {"steps": 10**9})["placements"][0]["steps_per_second"]
    choice = _plan(workers, spec | {"steps": round(_LONG_RUN_SECONDS * speed)})["placements"][0]
    assert choice["is_measured"], _plan(workers, profiled_spec)["notes"]
    return choice


def _compare_placements(workers: DrillPool, spec: dict[str, Any]) -> WorkloadResult:
    choice = _choose_for_long_run(workers, spec)
    choice_title = _title_of(choice)
    placements = _fixed_placements(workers, spec)
    placements[choice_title] = {"placement": choice["pins"], "resources": {"cores": choice["cores"]}}

    documents, predicted = {}, {}
    for title, fields in placements.items():
        document = spec | fields | {"steps": 10**6}
        for _ in range(2):  # A shorter run has smaller blocks, which changes the prediction.
            placement = _plan(workers, document)["placements"][0]
            predicted[title] = placement["steps_per_second"]
            document["steps"] = max(200, round(_run_seconds(spec, placement) * predicted[title]))
        documents[title] = document

    def measure(title: str) -> float:
        return common.steps_per_second(two_workers.train(workers, documents[title]))

    rates = {title: [measure(title)] for title in documents}
    best = max(rates[title][0] for title in rates)
    to_rerun = [title for title in rates if rates[title][0] > _RERUN_SHARE * best or title == choice_title]
    for _ in range(_ROUNDS - 1):
        for title in to_rerun:
            rates[title].append(measure(title))
    speeds = {title: Speed(statistics.median(rates[title]), predicted[title]) for title in rates}
    return WorkloadResult(choice_title, speeds)
