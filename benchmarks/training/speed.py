"""Compares Triga's speed with Stable-Baselines3's and SBX's. They take turns at the same work on the same core."""

import math
import statistics
import time
from typing import Any

from benchmarks import common
from benchmarks.training import peak
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

ROUNDS = 3
USES_NATIVE_ENV = {"Triga, Gymnasium": False, "Triga, in the kernel": True}
LIBRARIES = {"Stable-Baselines3": "stable_baselines3", "sb3-contrib": "sb3_contrib", "SBX": "sbx"}
PEERS = ("Stable-Baselines3", "SBX")
# Triga must be this many times as fast as the faster peer, on Gymnasium and in the kernel.
TARGETS = {"dqn-small": (30, 75), "sac-small": (6, 8), "ppo-zoo": (4, 7), "dqn-zoo": (1.5, 1.5), "sac-zoo": (1.5, 1.5)}
SUFFICIENT_SHARE_OF_PEAK = 0.6


def run(name: str) -> bool:
    core = common.cores()[-1]
    spec = parse_spec({**common.workload(name), "evaluation": {"every": 0}})
    # The peers always finish a round, so both sides get whole rounds.
    steps = math.ceil(spec.steps / spec.settings.steps_per_round) * spec.settings.steps_per_round
    sides: dict[str, list[dict[str, Any]]] = {side: [] for side in (*USES_NATIVE_ENV, *PEERS)}
    peak_gflops = 0.0
    for seed in range(1, ROUNDS + 1):
        peak_gflops = max(peak_gflops, peak.measure_core(core))
        for side, runs in sides.items():
            runs.append(train_timed(side, {**spec.model_dump(), "steps": steps, "seeds": [seed]}, core))
    work = {(run["steps"], run["updates"]) for runs in sides.values() for run in runs}
    assert len(work) == 1, f"the sides did different work: {work}"

    ((_, updates),) = work
    flops = updates * spec.settings.config(check.probe_env(EnvConfig(spec.env)).spaces, steps, 0).update_flops
    seconds = {side: [run["train_seconds"] for run in runs] for side, runs in sides.items()}
    shares = {side: flops / statistics.median(seconds[side]) / 1e9 / peak_gflops for side in sides}
    print(
        f"\n{name}: {steps:,} steps and {updates:,} updates; median (range) of {ROUNDS}; peak {peak_gflops:.0f} GFLOP/s"
    )
    for side, runs in sides.items():
        print(
            f"  {side:<21} {common.spread([common.steps_per_second(run) for run in runs], ',.0f'):>26} steps/s"
            f"  {shares[side]:6.1%} of peak"
            f"  final return {common.spread([run['eval_mean'] for run in runs], '.0f'):<21}"
            f"  start-up, compiling and evaluation {statistics.median(run['other_seconds'] for run in runs):.1f} s"
        )
    faster_peer_seconds = [min(seconds[peer][index] for peer in PEERS) for index in range(ROUNDS)]
    verdicts = []
    for side, target in zip(USES_NATIVE_ENV, TARGETS[name], strict=True):
        ratios = common.ratios(faster_peer_seconds, seconds[side])
        holds = statistics.median(ratios) >= target or shares[side] >= SUFFICIENT_SHARE_OF_PEAK
        claim = (
            f"{side} is {common.spread(ratios, '.1f')} times the faster peer; "
            f"the target is {target}, or {SUFFICIENT_SHARE_OF_PEAK:.0%} of peak"
        )
        verdicts.append(common.verdict(holds, claim))
    return all(verdicts)


def train_timed(side: str, spec: dict[str, Any], core: int) -> dict[str, Any]:
    began = time.perf_counter()
    if side in LIBRARIES:
        run = common.train_peer(LIBRARIES[side], spec, core)
    else:
        run = common.train({**spec, "native_env": USES_NATIVE_ENV[side]}, core)
        assert (run["backend"], run["native_env"]) == ("opencl", USES_NATIVE_ENV[side])
    return {**run, "other_seconds": time.perf_counter() - began - run["train_seconds"]}
