"""Compares the speed of recurrent PPO, TQC, CrossQ and HER with their peers', in turn and on the same core."""

import statistics
from typing import Any, NamedTuple

from benchmarks import common
from benchmarks.compiler.options import Options
from benchmarks.training import peak
from benchmarks.training.speed import SUFFICIENT_SHARE_OF_PEAK, USES_NATIVE_ENV, train_timed
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig


class Case(NamedTuple):
    targets: dict[str, float]  # Triga must be this many times as fast as each peer.
    has_compiled_env: bool
    is_bound_by_arithmetic: bool = False  # A large enough share of the core's peak then also meets the targets.


CASES = {
    "cartpole-no-velocity": Case({"sb3-contrib": 10}, has_compiled_env=False),
    "tqc-small": Case({"sb3-contrib": 20, "SBX": 4}, has_compiled_env=True),
    "crossq-small": Case({"sb3-contrib": 1.5, "SBX": 1.5}, has_compiled_env=True),
    "crossq-zoo": Case({"sb3-contrib": 1.5, "SBX": 1.5}, has_compiled_env=False),
    "crossq-wide": Case({"sb3-contrib": 1.5, "SBX": 1.5}, has_compiled_env=False, is_bound_by_arithmetic=True),
    "her-bit-flipping": Case({"Stable-Baselines3": 10}, has_compiled_env=False),
}


def run(options: Options) -> bool:
    verdicts = [_compare(name, options) for name in options.select(CASES)]
    return all(verdicts)


def _compare(name: str, options: Options) -> bool:
    case, spec = CASES[name], options.workload(name)
    spec["evaluation"]["episodes"] = 10
    own_sides = [side for side, native_env in USES_NATIVE_ENV.items() if case.has_compiled_env or not native_env]
    sides: dict[str, list[dict[str, Any]]] = {side: [] for side in (*own_sides, *case.targets)}
    peak_gflops = 0.0
    for seed in range(1, options.repeats + 1):
        if case.is_bound_by_arithmetic:
            peak_gflops = max(peak_gflops, peak.measure_core(common.cores()[-1]))
        for side, runs in sides.items():
            runs.append(train_timed(side, spec | {"seeds": [seed]}, common.cores()[-1]))
    work = {(run["steps"], run["updates"]) for runs in sides.values() for run in runs}
    assert len(work) == 1, f"the sides did different work: {work}"

    ((steps, updates),) = work
    print(f"\n{name}: {steps:,} steps and {updates:,} updates; median (range) of {options.repeats}")
    for side, runs in sides.items():
        print(
            f"  {side:<21} {common.spread([common.steps_per_second(run) for run in runs], ',.0f'):>26} steps/s"
            f"  final return {common.spread([run['eval_mean'] for run in runs], '.0f'):<21}"
            f"  start-up, compiling and evaluation {statistics.median(run['other_seconds'] for run in runs):.1f} s"
        )
    seconds = {side: [run["train_seconds"] for run in runs] for side, runs in sides.items()}
    verdicts = []
    for side in own_sides:
        share = _gflops(spec, updates, statistics.median(seconds[side])) / peak_gflops if peak_gflops else 0.0
        for peer, target in case.targets.items():
            ratios = common.ratios(seconds[peer], seconds[side])
            claim = f"{side} is {common.spread(ratios, '.1f')} times {peer}; the target is {target}"
            if peak_gflops:
                claim += f", or {SUFFICIENT_SHARE_OF_PEAK:.0%} of peak. It has {share:.0%} of {peak_gflops:.0f} GFLOP/s"
            holds = statistics.median(ratios) >= target or share >= SUFFICIENT_SHARE_OF_PEAK
            verdicts.append(common.verdict(holds, claim))
    return all(verdicts)


def _gflops(document: dict[str, Any], updates: int, seconds: float) -> float:
    spec = parse_spec(document)
    config = spec.settings.config(check.probe_env(EnvConfig(spec.env)).spaces, spec.steps, seed=0)
    return updates * config.update_flops / seconds / 1e9
