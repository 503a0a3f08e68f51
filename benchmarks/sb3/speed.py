"""Compares a Stable-Baselines3 script on `triga.sb3` with `triga train` on Gymnasium."""

import statistics
import sys

from benchmarks import common
from benchmarks.compiler import turns, versions
from benchmarks.compiler.options import Options
from triga.core.spec import parse_spec

TARGETS = {"dqn-small": 0.5, "ppo-zoo": 0.5, "sac-small": 0.8, "cartpole-no-velocity": 0.5}
SCRIPT, OWN_CALLBACK, COMMAND = "triga.sb3", "with a callback of its own too", "triga train"


def run(options: Options) -> bool:
    verdicts = [_compare(name, options) for name in options.select(TARGETS)]
    return all(verdicts)


def _compare(name: str, options: Options) -> bool:
    spec = options.workload(name) | {"native_env": False}
    resolved = parse_spec(spec).model_dump()
    method = "triga.sb3.base:KernelAlgorithm.learn"
    script = turns.Side(
        resolved, sys.executable, ["-m", "benchmarks.sb3.train"], method, versions.variables(versions.CHECKOUT)
    )
    with_callback = script._replace(program=[*script.program, "--own-callback"])
    runs = turns.train({SCRIPT: script, OWN_CALLBACK: with_callback, COMMAND: turns.triga_side(spec)}, options.repeats)
    turns.report(name, runs)
    for part in ("compile", "evaluation"):
        print(f"  left out: {common.spread([run[f'{part}_seconds'] for run in runs[SCRIPT]], '.1f')} s of {part} time")
    print(f"  {OWN_CALLBACK}: {common.spread(turns.speed_ratios(runs[OWN_CALLBACK], runs[COMMAND]), '.0%')}")
    ratios = turns.speed_ratios(runs[SCRIPT], runs[COMMAND])
    claim = f"{common.spread(ratios, '.0%')} of the speed of {COMMAND}; the target is {TARGETS[name]:.0%}"
    return common.verdict(statistics.median(ratios) >= TARGETS[name], claim)
