"""Compares each built-in algorithm's generated update with release 0.1.0's hand-written one."""

import json
import statistics
import subprocess
import sys
from contextlib import ExitStack

from benchmarks import common
from benchmarks.compiler import update_timer, versions
from benchmarks.compiler.options import Options
from benchmarks.compiler.versions import CHECKOUT, RELEASE
from tests import harness
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.workers.daemon.profiling.update_benchmark import SHAPES

TURNS_PER_REPEAT = 5
TARGET = 0.9


def run(options: Options) -> bool:
    turns = TURNS_PER_REPEAT * options.repeats
    print(f"\nOne update, generated and in {RELEASE}, in turn on one core; median (range) of {turns} turns")
    with ExitStack() as stack:
        timers = {version: stack.enter_context(_start_timer(version)) for version in (CHECKOUT, RELEASE)}
        verdicts = [
            _compare(timers, algorithm, width, batch, turns)
            for algorithm in options.select(BUILT_IN_ALGORITHMS)
            for width, batch in SHAPES
        ]
    return all(verdicts)


def _start_timer(version: str) -> subprocess.Popen[str]:
    command = ["taskset", "-c", str(common.cores()[-1]), sys.executable, "-P", update_timer.__file__, version]
    variables = harness.clean_environment(**versions.variables(version))
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables)


def _compare(timers: dict[str, subprocess.Popen[str]], algorithm: str, width: int, batch: int, turns: int) -> bool:
    if algorithm == "a3c":
        batch = update_timer.A3C_BATCH
    microseconds: dict[str, list[float]] = {version: [] for version in timers}
    for _ in range(1 + turns):
        for version, timer in timers.items():
            print(json.dumps([algorithm, width, batch]), file=timer.stdin, flush=True)
            answer = timer.stdout.readline()
            if not answer:
                raise SystemExit(f"The timer of {version} failed on {algorithm} at width {width}.")
            microseconds[version].append(1e6 * float(answer))
    # The first turn follows the compilation, and is left out.
    generated, hand_written = microseconds[CHECKOUT][1:], microseconds[RELEASE][1:]
    ratios = common.ratios(hand_written, generated)
    claim = (
        f"{algorithm:<5} width {width:<4} batch {batch:<4} {statistics.median(generated):7.1f} µs, and "
        f"{statistics.median(hand_written):7.1f} in {RELEASE}: {common.spread(ratios, '.0%')} of its speed; "
        f"the target is {TARGET:.0%}"
    )
    return common.verdict(statistics.median(ratios) >= TARGET, claim)
