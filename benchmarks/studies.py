"""Real studies: a pipeline on workers of unlike speed, and a sweep of short trials."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common
from tests import harness
from triga.client import Client

FAST, SLOW, ROUNDS = 0.001, 0.003, 2  # seconds in a step
_SPEC = {"env": "Slowed-v0", "algorithm": "dqn", "steps": 2000, "evaluation": {"every": 0}}
_STEPS = {
    "tune": {"do": "sweep", "search": {"learning_rate": [1e-4, 1e-3, 1e-2]}, "method": "grid", "confirm": 0},
    "baseline": {"do": "train", "seeds": 4},
    "long": {"do": "train", "set": {"steps": 12_000}},
    "longer": {"do": "continue", "from": "long", "steps": 12_000},
    "rerun": {"do": "train", "from": "tune", "seeds": 2},
    "best": {"do": "pick", "from": ["rerun", "baseline"]},
    "evaluate": {"do": "evaluate", "from": "longer", "episodes": 10},
}
TRIALS, BUSY = 200, 0.85
_TRIAL = {"env": "CartPole-v1", "algorithm": "dqn", "hyperparameters": {"train_freq": 1}, "evaluation": {"every": 0}}


def pipeline() -> bool:
    """Each worker takes a turn as the slow one, since first come, first served knows them only by their order."""
    print(f"\nA pipeline on two workers of one core, whose steps take {1000 * FAST:g} and {1000 * SLOW:g} ms")
    times: dict[str, list[float]] = {"worl": [], "fcfs": []}
    misses, flags = [], ("--cores", 1, "--env-module", Path(__file__).parent / "slowed.py")
    for near, far in ((FAST, SLOW), (SLOW, FAST)):
        with (
            tempfile.TemporaryDirectory() as folder,
            harness.Pool(Path(folder), *flags, STEP_SECONDS=str(near)) as pool,
            pool.join(Path(folder, "far"), *flags, STEP_SECONDS=str(far)),
        ):
            client = Client(pool.url, pool.token)
            warm_up = {"spec": _SPEC | {"steps": 200}, "steps": {"a": {"do": "train", "seeds": 2}}, "measure": True}
            print(
                f"  Measuring both and compiling, once: {_seconds(_ended(client, 'pipeline', warm_up), 'ended'):.0f} s"
            )
            for scheduler in ROUNDS * list(times):
                found = _ended(client, "pipeline", {"spec": _SPEC, "steps": _STEPS, "scheduler": scheduler})
                times[scheduler].append(took := _seconds(found, "ended"))
                if scheduler == "worl":
                    misses.append(took / _seconds(found, "first_planned_end") - 1)
                print(
                    f"  {scheduler}: {took:.1f} s"
                    + (f", {misses[-1]:+.0%} on its first plan of {found['plans']}" if scheduler == "worl" else "")
                )
    ours, theirs = (common.spread(each, ".1f") for each in times.values())
    is_sooner = all(one < other for one, other in zip(*times.values(), strict=True))
    worst = max(misses, key=abs)
    return common.verdict(is_sooner, f"WORL-RTGS {ours} s, first come {theirs} s") & common.verdict(
        abs(worst) <= 0.2, f"{worst:+.0%} from its first plan at worst; the bound is 20%"
    )


def short_trials() -> bool:
    """What counts as training is the same trials' with no server, on all cores at once, before the sweep and after.

    So time that a trial loses to the server counts as idle, and so do its evaluation, its files and its start.
    """
    cores, rates = common.cores(), np.geomspace(1e-4, 3e-3, 12).tolist()

    def bare(steps: int) -> float:
        def on(core: int) -> list[float]:
            specs = (
                _TRIAL | {"steps": steps, "hyperparameters": {"train_freq": 1, "learning_rate": it}} for it in rates
            )
            return [common.train(spec, core)["train_seconds"] for spec in specs]

        with ThreadPoolExecutor(len(cores)) as threads:
            return float(np.mean(list(threads.map(on, cores))))

    steps, search = int(30_000 / bare(30_000)), {"learning_rate": {"low": rates[0], "high": rates[-1], "log": True}}
    document, before = (
        {"spec": _TRIAL | {"steps": steps}, "search": search, "method": "random", "confirm": 0},
        bare(steps),
    )
    with tempfile.TemporaryDirectory() as folder, harness.Pool(Path(folder)) as pool:
        client = Client(pool.url, pool.token)
        _ended(client, "sweep", document | {"trials": 2 * len(cores)})  # the kernel and the planner are compiled
        took = _seconds(found := _ended(client, "sweep", document | {"trials": TRIALS}), "ended")
        own = sum(client.experiment(it["experiment"])["runs"][0]["train_seconds"] for it in found["trials"])
    after = bare(steps)
    print(f"\n{TRIALS} trials of {steps:,} steps took {took:.1f} s on {len(cores)} cores")
    print(f"  With no server one trains for {before:.2f} s before, and {after:.2f} s after")
    print(f"  By the trials' own train_seconds, the cores were {own / len(cores) / took:.1%} busy training")
    busy = TRIALS * (before + after) / 2 / len(cores) / took
    return common.verdict(busy >= BUSY, f"without what they lost to the server, {busy:.1%}; the bound is {BUSY:.0%}")


def _ended(client: Client, kind: Any, document: dict[str, Any]) -> dict[str, Any]:
    number = client.launch_study(kind, document)["id"]
    while client.call("GET", f"{kind}s")["items"][0]["status"] in ("waiting", "running"):
        time.sleep(5)
    if (found := client.wait_for_study(kind, number))["status"] != "finished":
        raise SystemExit(f"The {kind} did not finish: {found}")
    return found


def _seconds(study: dict[str, Any], until: str) -> float:
    return (datetime.fromisoformat(study[until]) - datetime.fromisoformat(study["created"])).total_seconds()
