"""Compares the speed of recurrent PPO, TQC, CrossQ and HER with their peers', in turn and on the same core."""

import statistics
from typing import Any, NamedTuple

from benchmarks import common
from benchmarks.compiler.options import Options
from benchmarks.training.speed import USES_NATIVE_ENV, train_timed


class Case(NamedTuple):
    targets: dict[str, float]  # Triga must be this many times as fast as each peer.
    has_compiled_env: bool


CASES = {
    "cartpole-no-velocity": Case({"sb3-contrib": 10}, has_compiled_env=False),
    "tqc-small": Case({"sb3-contrib": 20, "SBX": 4}, has_compiled_env=True),
    "crossq-small": Case({"sb3-contrib": 1.5, "SBX": 1.5}, has_compiled_env=True),
    "crossq-zoo": Case({"sb3-contrib": 1.5, "SBX": 1.5}, has_compiled_env=False),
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
    for seed in range(1, options.repeats + 1):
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
        for peer, target in case.targets.items():
            ratios = common.ratios(seconds[peer], seconds[side])
            claim = f"{side} is {common.spread(ratios, '.1f')} times {peer}; the target is {target}"
            verdicts.append(common.verdict(statistics.median(ratios) >= target, claim))
    return all(verdicts)
