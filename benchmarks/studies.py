"""Real studies: a pipeline on workers of unlike speed, and a sweep of short trials."""

import contextlib
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from benchmarks import common
from tests import harness
from triga.client import Client

FAST, SLOW = 0.001, 0.003  # seconds in a step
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
            for scheduler in times:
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
    """train_seconds is wall time, so it includes what the server takes from a core. Processor time does not."""
    cores, search = len(common.cores()), {"learning_rate": {"low": 1e-4, "high": 3e-3, "log": True}}
    with tempfile.TemporaryDirectory() as folder, harness.Pool(Path(folder)) as pool:
        client = Client(pool.url, pool.token)

        def sweep(steps: int, trials: int) -> tuple[float, float, float, Counter[str]]:
            """Its seconds, its runs' seconds of training and on a core, and each service's processor time."""
            document = {"spec": _TRIAL | {"steps": steps}, "search": search, "method": "random", "confirm": 0}
            before = _processor_seconds(pool)
            found = _ended(client, "sweep", document | {"trials": trials})
            spent = _processor_seconds(pool) - before
            runs = [client.experiment(it["experiment"])["runs"][0] for it in found["trials"]]
            attempts = [client.call("GET", f"runs/{run['id']}/attempts")[-1] for run in runs]
            on_core = sum(it["core_seconds"] or _seconds(it, "ended") for it in attempts)
            return _seconds(found, "ended"), sum(run["train_seconds"] for run in runs), on_core, spent

        sweep(30_000, 2 * cores)  # the kernel and the planner are compiled
        _, trained, on_core, spent = sweep(50_000, 10 * cores)
        steps = round(50_000 * 10 * cores / (spent["runners"] * trained / on_core))
        took, trained, on_core, spent = sweep(steps, TRIALS)
    proper, whole = spent["runners"] * trained / on_core, cores * took
    print(f"\n{TRIALS} trials, which train for {proper / TRIALS:.2f} s each, took {took:.1f} s on {cores} cores")
    shares = {"evaluating and saving": spent.pop("runners") - proper, **spent, "idle": whole - proper}
    shares["idle"] -= sum(shares.values()) - shares["idle"]
    print("  Of the cores' time: " + ", ".join(f"{name} {seconds / whole:.1%}" for name, seconds in shares.items()))
    figures = {"by train_seconds": trained / whole, "by processor time": proper / whole}
    verdicts = [
        common.verdict(it >= BUSY, f"{it:.1%} busy training {how}; the bound is {BUSY:.0%}")
        for how, it in figures.items()
    ]
    return all(verdicts)


def _processor_seconds(pool: harness.Pool) -> Counter[str]:
    names, spent = (
        {"triga.workers.daemon.runners.main": "runners", "web": "web", "controller": "controller", "worker": "worker"},
        Counter[str](),
    )
    for process in pool.descendants():
        with contextlib.suppress(psutil.Error):
            spent[next((names[it] for it in process.cmdline() if it in names), "Redis")] += sum(process.cpu_times()[:2])
    return spent


def _ended(client: Client, kind: Any, document: dict[str, Any]) -> dict[str, Any]:
    number = client.launch_study(kind, document)["id"]
    while client.call("GET", f"{kind}s")["items"][0]["status"] in ("waiting", "running"):
        time.sleep(5)
    if (found := client.wait_for_study(kind, number))["status"] != "finished":
        raise SystemExit(f"The {kind} did not finish: {found}")
    return found


def _seconds(study: dict[str, Any], until: str) -> float:
    return (datetime.fromisoformat(study[until]) - datetime.fromisoformat(study["created"])).total_seconds()
