"""Measures how long a new algorithm takes to compile, and what a built-in one needs once it has been compiled."""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.compiler import plugin, versions
from benchmarks.compiler.options import Options
from benchmarks.compiler.versions import CHECKOUT, RELEASE
from benchmarks.training import memory
from tests import harness

CASES = ("qrdqn", "dqn-small", "sac-small")
STEPS = 2000
STARTS_PER_REPEAT = 3
LIMIT_SECONDS = 15


def run(options: Options) -> bool:
    verdicts = [
        _compile_new_algorithm(options.repeats) if name == "qrdqn" else _start_built_in(name, options.repeats)
        for name in options.select(CASES)
    ]
    return all(verdicts)


def _compile_new_algorithm(repeats: int) -> bool:
    """All that the run takes to start beyond a compiled built-in's counts as compiling, so importing torch does.

    A built-in runs first in the empty caches. That compiles the host's self-test, which is no part of an algorithm.
    """
    print(f"\nThe example QR-DQN's first run, on one core; median (range) of {repeats}")
    built_in = _short_spec("dqn-small")
    first_starts, starts, compilations = [], [], []
    with plugin.installed_example() as plugins:
        for _ in range(repeats):
            with tempfile.TemporaryDirectory() as cache:
                variables = versions.variables(CHECKOUT, plugins) | common.cache_variables(cache)
                first_starts.append(_seconds_to_start(built_in, variables))
                starts.append(_seconds_to_start(built_in | {"algorithm": "qrdqn"}, variables))
                compilations.append(starts[-1] - _seconds_to_start(built_in, variables))
    print(f"  The host's first run, with its self-test, starts after {common.spread(first_starts, '.1f')} s")
    claim = (
        f"it starts to train after {common.spread(starts, '.1f')} s, of which compiling takes "
        f"{common.spread(compilations, '.1f')} s; the limit is {LIMIT_SECONDS}"
    )
    return common.verdict(statistics.median(compilations) < LIMIT_SECONDS, claim)


def _start_built_in(name: str, repeats: int) -> bool:
    spec, count = _short_spec(name), STARTS_PER_REPEAT * repeats
    print(f"\n{name}: the seconds until it trains, on one core; median (range) of {count}")
    with tempfile.TemporaryDirectory() as cache:
        sides = {
            version: versions.variables(version) | common.cache_variables(f"{cache}/{version}")
            for version in (CHECKOUT, RELEASE)
        }
        first = {version: _seconds_to_start(spec, variables) for version, variables in sides.items()}
        second_run = memory.measure(spec, f"{cache}/{CHECKOUT}")
        later: dict[str, list[float]] = {version: [] for version in sides}
        for _ in range(count):
            for version, variables in sides.items():
                later[version].append(_seconds_to_start(spec, variables))
    for version in sides:
        print(f"  {version:<14} {first[version]:.1f} with empty caches, then {common.spread(later[version], '.2f')}")
    ratios = common.ratios(later[CHECKOUT], later[RELEASE])
    start_claim = f"it takes {common.spread(ratios, '.2f')} times as long to start as in {RELEASE}; the limit is 1"
    peak = second_run.peak_megabytes
    memory_claim = f"the second run peaks at {peak:.0f} MB beyond its replay; the limit is {memory.LIMIT_MB}"
    verdicts = [
        common.verdict(statistics.median(ratios) <= 1, start_claim),
        common.verdict(not second_run.loads_torch, "no process of the second run loads torch"),
        common.verdict(peak < memory.LIMIT_MB, memory_claim),
    ]
    return all(verdicts)


def _short_spec(name: str) -> dict[str, Any]:
    return common.workload(name) | {"steps": STEPS, "backend": "opencl", "evaluation": {"every": 0, "episodes": 1}}


def _seconds_to_start(spec: dict[str, Any], variables: dict[str, str]) -> float:
    """Returns the seconds from the launch of `triga train` to its first logged point."""
    with tempfile.TemporaryDirectory() as out:
        command = [*harness.TRIGA, "train", "-", "--json", "--out", out, "--threads", "1"]
        launched = time.time()
        (run,) = common.run_for_json(command, spec, common.cores()[-1], **variables)["runs"]
        first_line = Path(out, f"seed-{run['seed']}", "metrics.jsonl").read_text().splitlines()[0]
    return json.loads(first_line)["time"] - launched
