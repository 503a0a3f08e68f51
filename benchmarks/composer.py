"""The composer: how good its choices and predictions are, and how long it takes on a large pool."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common, roles
from tests import harness
from tests.drills.drill_pool import DrillPool
from tests.webapp.scheduling.factories import profiled_device, workload
from triga.core.documents import read_yaml
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.types import ProfiledPool

_SECONDS = 3.0  # of training in each run, by its prediction
_ROUNDS = 3
_CONTENDER = 0.85  # of the best: those that reach it are run again, in turn
_LONG_RUN = 600  # seconds, for which the composer is asked to choose


def large_pool() -> bool:
    print("\nComposing for 1,000 simulated devices that all differ, on 500 hosts; median (range) of 7")
    random, sites = np.random.default_rng(0), []
    for number in range(500):
        own = {"cores": int(random.integers(1, 65)), "memory": random.integers(8, 512), "watts": random.uniform(5, 300)}
        own["env"] = 1e-3 * random.uniform(1, 2)
        sites.append(
            profiled_device(f"h{number}/cpu", learn=2e-3 * random.uniform(1, 2), speedups={2: 1.7, 4: 3, 8: 5}, **own)
        )
        sites.append(profiled_device(f"h{number}/gpu0", learn=2e-4 * random.uniform(1, 3), **own))
    specs = {
        "DQN": {},
        "prioritized DQN, for energy": {"objective": "energy", "hyperparameters": {"prioritized_replay": True}},
        "PPO": {"algorithm": "ppo"},
    }
    verdicts = []
    for title, spec in specs.items():
        load, times = workload(**spec), []
        for _ in range(7):
            began = time.perf_counter()
            compose(load, ProfiledPool(sites))
            times.append(1000 * (time.perf_counter() - began))
        claim = f"{title}: {common.spread(times, '.0f')} ms; the target is 100"
        verdicts.append(common.verdict(statistics.median(times) < 100, claim))
    return all(verdicts)


def placements() -> bool:
    print("\nEach workload on every placement, in steps/s as measured (and predicted)")
    results = {}
    with roles.two_workers() as lab:
        for spec in reversed(read_yaml(Path(__file__).with_name("placements.yaml").read_bytes())):
            chosen, row = results[spec["name"]] = _compare(lab, spec | {"evaluation": {"every": 0, "episodes": 1}})
            figures = "; ".join(f"{key} {it:,.0f} ({guess:,.0f})" for key, (it, guess) in row.items())
            print(f"  {spec['name']}, which chose {chosen}: {figures}")
    rows = [row for _, row in results.values()]
    fixed = list(dict.fromkeys(key for row in rows for key in row if sum(key in each for each in rows) > 1))
    print(f"\n| Workload | Chosen | Steps/s | Predicted | Of the best | {' | '.join(fixed)} |")
    print("|---|---|" + "--:|" * (3 + len(fixed)))
    shares, gains = [], {key: [] for key in fixed}
    for name, (chosen, row) in reversed(results.items()):
        measured, predicted = row[chosen]
        shares.append(measured / max(it for it, _ in row.values()))
        for key in row.keys() & gains.keys():
            gains[key].append(measured / row[key][0])
        cells = " | ".join(f"{measured / row[key][0]:.2f}" if key in row else "" for key in fixed)
        print(f"| {name} | {chosen} | {measured:,.0f} | {predicted:,.0f} | {shares[-1]:.0%} | {cells} |")
    print(
        "| Geometric mean | | | | | "
        + " | ".join(f"{statistics.geometric_mean(it):.2f}" for it in gains.values())
        + " |"
    )
    errors = [abs(predicted / measured - 1) for row in rows for measured, predicted in row.values()]
    error = f"the median error of {len(errors)} predictions is {statistics.median(errors):.1%}"
    verdicts = [
        common.verdict(min(shares) >= 0.9, f"the choice is at least {min(shares):.0%} of the best; the target is 90%"),
        common.verdict(statistics.median(errors) < 0.2, f"{error} (worst {max(errors):.0%}); the target is 20%"),
    ]
    return all(verdicts)


def _fixed(lab: DrillPool, spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Every kind of placement that these cores can hold. The others only add processes that take turns."""
    near, far, cores = f"{lab.near_host}/cpu", f"{lab.far.host}/cpu", len(common.cores())
    settings, is_off_policy = spec["hyperparameters"], spec["algorithm"] not in ("ppo", "a2c")

    def fused(backend: str, count: int) -> dict[str, Any]:
        return {"placement": {"fused": {"device": near, "backend": backend}}, "resources": {"cores": count}}

    def split(count: int = 1, learner: str = "opencl", **others: Any) -> dict[str, Any]:
        actors = {"device": near, "count": count, "backend": "opencl"}
        return {"placement": {"actor": actors, "learner": {"device": near, "backend": learner}, **others}}

    found = {"Fused": fused("opencl", 1), "Fused, threads": fused("opencl", cores), "Fused, torch": fused("torch", 1)}
    found |= {"1 actor": split(), "2 actors": split(2), "Torch learner": split(learner="torch")}
    if "waits" in spec.get("env_kwargs", {}):
        found |= {f"{count} actors": split(count) for count in (8, 16) if is_off_policy or count <= settings["n_envs"]}
    found["Two learners"] = {"placement": split()["placement"] | {"learner": {"device": near, "count": 2}}}
    if is_off_policy:
        found["Replay apart"] = split(replay={"device": near, "count": 1})
    found["Over TCP"] = {"placement": split()["placement"] | {"actor": {"device": far, "count": 1}}}
    found["Over TCP"]["resources"] = {"cores": 2}
    return found


def _actors_of(placement: dict[str, Any]) -> int:
    return sum(it["role"] == "actor" and not it["is_spare"] for it in placement["roles"])


def _seconds(spec: dict[str, Any], placement: dict[str, Any]) -> float:
    """Off-policy actors together may lead by 1% of the run, so many need a longer one to reach a long run's pace."""
    return _SECONDS + max(0, _actors_of(placement) - 2) * (spec["algorithm"] not in ("ppo", "a2c"))


def _compare(lab: DrillPool, spec: dict[str, Any]) -> tuple[str, dict[str, tuple[float, float]]]:
    """The name of the composer's choice, and each placement's measured and predicted rate."""

    def plan(document: dict[str, Any], measure: bool = False) -> dict[str, Any]:
        return lab.pool.api.post("plans", json=document, params={"measure": measure}).raise_for_status().json()

    def measured(document: dict[str, Any]) -> float:
        return roles.rate(roles.in_pool(lab, document))

    # Both workers have this machine's cores, so the composer chooses within one of them.
    open_choice = {"placement": f"{lab.near_host}/cpu", "evaluation": {"episodes": 1}}
    plan(spec | {"steps": 10**6}, measure=True)
    harness.wait_for(lambda: time.sleep(2) or not plan(spec | {"steps": 10**6})["is_measuring"], 300)
    pace = plan(spec | open_choice | {"steps": 10**9})["placements"][0]["steps_per_second"]
    choice = plan(spec | open_choice | {"steps": round(_LONG_RUN * pace)})["placements"][0]
    assert choice["is_measured"], plan(spec | {"steps": 10**6})["notes"]
    lead, actors = choice["roles"][0], _actors_of(choice)
    if actors:
        title = f"{actors} actor{'s' * (actors > 1)}" + ", replay apart" * ("replay" in choice["pins"])
    else:
        title = "Fused"
    title += ", threads" * (lead["threads"] > 1) + ", torch" * (lead["backend"] == "torch")
    documents, predicted = {}, {}
    chosen = {"placement": choice["pins"], "resources": {"cores": choice["cores"]}}
    for key, fields in (_fixed(lab, spec) | {title: chosen}).items():
        document = spec | fields | {"steps": 10**6}
        for _ in range(2):  # a shorter run has smaller blocks, which changes the prediction
            placed = plan(document)["placements"][0]
            predicted[key] = placed["steps_per_second"]
            document["steps"] = max(200, round(_seconds(spec, placed) * predicted[key]))
        documents[key] = document
    rates = {key: [measured(document)] for key, document in documents.items()}
    best = max(each[0] for each in rates.values())
    for key in [key for key in rates if rates[key][0] > _CONTENDER * best or key == title] * (_ROUNDS - 1):
        rates[key].append(measured(documents[key]))
    return title, {key: (statistics.median(each), predicted[key]) for key, each in rates.items()}
