"""Times real studies: a pipeline on workers of different speeds, and a sweep of short trials."""

import contextlib
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import common
from tests import harness
from triga.client import Client

FAST_STEP_SECONDS, SLOW_STEP_SECONDS = 0.001, 0.003
_WORKER_FLAGS = ("--cores", 1, "--env-module", harness.ROOT / "benchmarks/envs/host_speed.py")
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
TRIALS, MIN_BUSY_SHARE = 200, 0.85
_TRIAL = {"env": "CartPole-v1", "algorithm": "dqn", "hyperparameters": {"train_freq": 1}, "evaluation": {"every": 0}}

# A process belongs to a service if its command line has one of these words. Any other is Redis.
_SERVICES = {
    "triga.workers.daemon.runners.main": "runners",
    "web": "web",
    "controller": "controller",
    "worker": "worker",
}


class SweepTimes(NamedTuple):
    wall_seconds: float
    train_seconds: float  # This and the next are sums over the runs.
    core_seconds: float
    processor_seconds: Counter[str]  # The keys are services.

    @property
    def training_processor_seconds(self) -> float:
        """Estimates the processor time of training. `train_seconds` includes what the server took from the core."""
        return self.processor_seconds["runners"] * self.train_seconds / self.core_seconds


def run_pipeline() -> bool:
    """Each worker takes a turn as the slow one, since first come, first served knows them only by their order."""
    fast, slow = FAST_STEP_SECONDS, SLOW_STEP_SECONDS
    print(f"\nA pipeline on two workers of one core, whose steps take {1000 * fast:g} and {1000 * slow:g} ms")
    worl_seconds, fcfs_seconds, plan_errors = [], [], []
    for near, far in ((fast, slow), (slow, fast)):
        with (
            tempfile.TemporaryDirectory() as folder,
            harness.Pool(Path(folder), *_WORKER_FLAGS, STEP_SECONDS=str(near)) as pool,
            pool.join(Path(folder, "far"), *_WORKER_FLAGS, STEP_SECONDS=str(far)),
        ):
            client = Client(pool.url, pool.token)
            document = {"spec": _SPEC | {"steps": 200}, "steps": {"a": {"do": "train", "seeds": 2}}, "measure": True}
            warm_up = _run_study(client, "pipeline", document)
            print(f"  Measuring both and compiling, once: {_seconds_until(warm_up, 'ended'):.0f} s")

            worl = _run_study(client, "pipeline", {"spec": _SPEC, "steps": _STEPS, "scheduler": "worl"})
            worl_seconds.append(_seconds_until(worl, "ended"))
            plan_errors.append(worl_seconds[-1] / _seconds_until(worl, "first_planned_end") - 1)
            print(f"  worl: {worl_seconds[-1]:.1f} s, {plan_errors[-1]:+.0%} on its first plan of {worl['plans']}")

            fcfs = _run_study(client, "pipeline", {"spec": _SPEC, "steps": _STEPS, "scheduler": "fcfs"})
            fcfs_seconds.append(_seconds_until(fcfs, "ended"))
            print(f"  fcfs: {fcfs_seconds[-1]:.1f} s")
    is_sooner = max(common.ratios(worl_seconds, fcfs_seconds)) < 1
    times = f"WORL-RTGS {common.spread(worl_seconds, '.1f')} s, first come {common.spread(fcfs_seconds, '.1f')} s"
    worst_error = max(plan_errors, key=abs)
    verdicts = [
        common.verdict(is_sooner, times),
        common.verdict(abs(worst_error) <= 0.2, f"{worst_error:+.0%} from its first plan at worst; the bound is 20%"),
    ]
    return all(verdicts)


def run_short_trials() -> bool:
    cores = len(common.cores())
    with tempfile.TemporaryDirectory() as folder, harness.Pool(Path(folder)) as pool:
        client = Client(pool.url, pool.token)
        _time_sweep(pool, client, 30_000, 2 * cores)  # This compiles the kernel and the planner.
        calibration = _time_sweep(pool, client, 50_000, 10 * cores)
        steps_in_a_second = round(50_000 * 10 * cores / calibration.training_processor_seconds)
        sweep = _time_sweep(pool, client, steps_in_a_second, TRIALS)
    training = sweep.training_processor_seconds
    available = cores * sweep.wall_seconds
    print(
        f"\n{TRIALS} trials, which train for {training / TRIALS:.2f} s each, "
        f"took {sweep.wall_seconds:.1f} s on {cores} cores"
    )
    services = dict(sweep.processor_seconds)
    overheads = {"evaluating and saving": services.pop("runners") - training, **services}
    overheads["idle"] = available - training - sum(overheads.values())
    shares = ", ".join(f"{name} {seconds / available:.1%}" for name, seconds in overheads.items())
    print(f"  Of the cores' time: {shares}")
    busy_shares = {"by train_seconds": sweep.train_seconds / available, "by processor time": training / available}
    verdicts = [
        common.verdict(share >= MIN_BUSY_SHARE, f"{share:.1%} busy training {basis}; the bound is {MIN_BUSY_SHARE:.0%}")
        for basis, share in busy_shares.items()
    ]
    return all(verdicts)


def _time_sweep(pool: harness.Pool, client: Client, steps: int, trials: int) -> SweepTimes:
    search = {"learning_rate": {"low": 1e-4, "high": 3e-3, "log": True}}
    document = {"spec": _TRIAL | {"steps": steps}, "search": search, "method": "random", "confirm": 0, "trials": trials}
    before = _processor_seconds(pool)
    sweep = _run_study(client, "sweep", document)
    processor_seconds = _processor_seconds(pool) - before
    runs = [client.experiment(trial["experiment"])["runs"][0] for trial in sweep["trials"]]
    attempts = [client.call("GET", f"runs/{run['id']}/attempts")[-1] for run in runs]
    return SweepTimes(
        wall_seconds=_seconds_until(sweep, "ended"),
        train_seconds=sum(run["train_seconds"] for run in runs),
        core_seconds=sum(attempt["core_seconds"] or _seconds_until(attempt, "ended") for attempt in attempts),
        processor_seconds=processor_seconds,
    )


def _processor_seconds(pool: harness.Pool) -> Counter[str]:
    seconds = Counter[str]()
    for process in pool.descendants():
        with contextlib.suppress(psutil.Error):
            service = next((_SERVICES[word] for word in process.cmdline() if word in _SERVICES), "Redis")
            times = process.cpu_times()
            seconds[service] += times.user + times.system
    return seconds


def _run_study(client: Client, kind: Any, document: dict[str, Any]) -> dict[str, Any]:
    study_id = client.launch_study(kind, document)["id"]
    while client.call("GET", f"{kind}s")["items"][0]["status"] in ("waiting", "running"):
        time.sleep(5)
    study = client.wait_for_study(kind, study_id)
    if study["status"] != "finished":
        raise SystemExit(f"The {kind} did not finish: {study}")
    return study


def _seconds_until(record: dict[str, Any], field: str) -> float:
    """Returns the seconds from the creation of a study or an attempt to the time in one of its fields."""
    return (datetime.fromisoformat(record[field]) - datetime.fromisoformat(record["created"])).total_seconds()
