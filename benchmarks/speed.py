"""Steps a second beside Stable-Baselines3 and SBX: the same work on the same core, each side in turn."""

import math
import statistics
import time
from typing import Any

from benchmarks import common
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

ROUNDS = 3
OURS = {"Triga, Gymnasium": False, "Triga, in the kernel": True}
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
# Times the faster peer, for each of OURS.
TARGETS = {"dqn-small": (30, 75), "sac-small": (6, 8), "ppo-zoo": (4, 7), "dqn-zoo": (1.5, 1.5), "sac-zoo": (1.5, 1.5)}
ENOUGH_OF_PEAK = 0.6


def run(name: str) -> bool:
    core = common.cores()[-1]
    spec = parse_spec({**common.workload(name), "evaluation": {"every": 0}})
    # The peers always finish a round, so both sides get whole rounds.
    steps = math.ceil(spec.steps / spec.settings.steps_per_round) * spec.settings.steps_per_round
    sides: dict[str, list[dict[str, Any]]] = {side: [] for side in (*OURS, *PEERS)}
    peak = 0.0
    for seed in range(1, ROUNDS + 1):
        peak = max(peak, common.peak(core))
        for side, runs in sides.items():
            runs.append(_timed(side, {**spec.model_dump(), "steps": steps, "seeds": [seed]}, core))
    work = {(run["steps"], run["updates"]) for runs in sides.values() for run in runs}
    assert len(work) == 1, f"the sides did different work: {work}"

    ((_, updates),) = work
    flops = updates * spec.settings.config(check.probe_env(EnvConfig(spec.env)).spaces, steps, 0).update_flops
    seconds = {side: [run["train_seconds"] for run in runs] for side, runs in sides.items()}
    shares = {side: flops / statistics.median(each) / 1e9 / peak for side, each in seconds.items()}
    print(f"\n{name}: {steps:,} steps and {updates:,} updates; median (range) of {ROUNDS}; peak {peak:.0f} GFLOP/s")
    for side, runs in sides.items():
        print(
            f"  {side:<21} {common.spread([steps / each for each in seconds[side]], ',.0f'):>26} steps/s"
            f"  {shares[side]:6.1%} of peak"
            f"  final return {common.spread([run['eval_mean'] for run in runs], '.0f'):<21}"
            f"  start-up, compiling and evaluation {statistics.median(run['other_seconds'] for run in runs):.1f} s"
        )
    fastest = [min(each) for each in zip(*(seconds[peer] for peer in PEERS), strict=True)]
    verdicts = []
    for side, target in zip(OURS, TARGETS[name], strict=True):
        ratios = [peer / ours for peer, ours in zip(fastest, seconds[side], strict=True)]
        holds = statistics.median(ratios) >= target or shares[side] >= ENOUGH_OF_PEAK
        claim = f"{side} is {common.spread(ratios, '.1f')} times the faster peer"
        verdicts.append(common.verdict(holds, f"{claim}; the target is {target}, or {ENOUGH_OF_PEAK:.0%} of peak"))
    return all(verdicts)


def _timed(side: str, spec: dict[str, Any], core: int) -> dict[str, Any]:
    began = time.perf_counter()
    if side in PEERS:
        run = common.train_peer(PEERS[side], spec, core)
    else:
        run = common.train({**spec, "native_env": OURS[side]}, core)
        assert (run["backend"], run["native_env"]) == ("opencl", OURS[side])
    return {**run, "other_seconds": time.perf_counter() - began - run["train_seconds"]}
