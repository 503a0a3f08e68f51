"""Steps a second beside Stable-Baselines3 and SBX: the same work on the same core, each side in turn."""

import math
import statistics
import sys
import time
from typing import Any

from benchmarks import common
from tests.harness import ROOT
from triga.workers.envs import check
from triga.workers.spec import parse_spec

ROUNDS = 3
TARGETS = {"dqn-small": 20, "dqn-zoo": None}
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}


def run() -> bool:
    core = common.cores()[-1]
    peak = common.last_line_of([sys.executable, "-m", "benchmarks.peak"], None, core)
    print(f"\nSpeed on Gymnasium's CartPole, on one core whose multiply-add peak is {peak:.0f} GFLOP/s")
    results = [_compare(name, target, core, peak) for name, target in TARGETS.items()]
    return all(results)


def _compare(name: str, target: int | None, core: int, peak: float) -> bool:
    spec = parse_spec({**common.workload(name), "evaluation": {"every": 0}})
    # The peers always finish a round of train_freq steps, so both sides get whole rounds.
    steps = math.ceil(spec.steps / spec.settings.train_freq) * spec.settings.train_freq
    sides: dict[str, list[dict[str, Any]]] = {side: [] for side in ("Triga", *PEERS)}
    for seed in range(1, ROUNDS + 1):
        for side, runs in sides.items():
            runs.append(_timed(side, {**spec.model_dump(), "steps": steps, "seeds": [seed]}, core))
    work = {(run["steps"], run["updates"]) for runs in sides.values() for run in runs}
    assert len(work) == 1, f"the sides did different work: {work}"
    assert {run["backend"] for run in sides["Triga"]} == {"opencl"}

    ((_, updates),) = work
    flops = updates * spec.settings.config(check.probe(spec.env, {}), steps, 0).update_flops
    print(f"\n{name}: {steps:,} steps and {updates:,} updates; median (range) of {ROUNDS}")
    for side, runs in sides.items():
        seconds = [run["train_seconds"] for run in runs]
        print(
            f"  {side:<18} {common.spread([steps / each for each in seconds], ',.0f'):>26} steps/s"
            f"  {flops / statistics.median(seconds) / 1e9 / peak:6.1%} of peak"
            f"  final return {common.spread([run['eval_mean'] for run in runs], '.0f'):<17}"
            f"  start-up, compiling and evaluation {statistics.median(run['other_seconds'] for run in runs):.1f} s"
        )
    rounds = zip(*([run["train_seconds"] for run in runs] for runs in sides.values()), strict=True)
    ratios = [min(peers) / ours for ours, *peers in rounds]
    print(f"  Triga is {common.spread(ratios, '.1f')} times the faster peer")
    return target is None or common.verdict(statistics.median(ratios) >= target, f"at least {target} times")


def _timed(side: str, spec: dict[str, Any], core: int) -> dict[str, Any]:
    began = time.perf_counter()
    if side in PEERS:
        command = [str(ROOT / ".venv-peers/bin/python"), "-P", str(ROOT / "benchmarks/peer.py"), PEERS[side]]
        run = common.last_line_of(command, spec, core)
    else:
        run = common.train(spec, core)
    return {**run, "other_seconds": time.perf_counter() - began - run["train_seconds"]}
