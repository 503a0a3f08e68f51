"""Compares the speed of whole runs of the five workloads with release 0.1.0's."""

import statistics

from benchmarks import common
from benchmarks.compiler import turns
from benchmarks.compiler.options import Options
from benchmarks.compiler.versions import CHECKOUT, RELEASE
from benchmarks.training import speed

TARGET = 0.95


def run(options: Options) -> bool:
    verdicts = [_compare(name, options) for name in options.select(speed.TARGETS)]
    return all(verdicts)


def _compare(name: str, options: Options) -> bool:
    verdicts = []
    for env, native_env in turns.USES_NATIVE_ENV.items():
        spec = options.workload(name) | {"native_env": native_env}
        sides = {version: turns.triga_side(spec, version) for version in (CHECKOUT, RELEASE)}
        runs = turns.train(sides, options.repeats)
        turns.report(f"{name}, {env}", runs)
        ratios = turns.speed_ratios(runs[CHECKOUT], runs[RELEASE])
        claim = f"{common.spread(ratios, '.1%')} of the speed of {RELEASE}; the target is {TARGET:.0%}"
        verdicts.append(common.verdict(statistics.median(ratios) >= TARGET, claim))
    return all(verdicts)
