"""Compares the compiled example QR-DQN with torch and sb3-contrib, and the example extractor with a plain layer."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.compiler import turns, versions
from benchmarks.compiler.options import Options
from tests import harness

TORCH, PEER = "on torch", "sb3-contrib"
QRDQN_TARGETS = {TORCH: 15, PEER: 20}
EXTRACTOR_TARGET = 0.8
_RESOLVE_SPEC = """
import json, sys
from triga.workers.plugins.algorithms import parse_local_spec
print(parse_local_spec(json.load(sys.stdin)).model_dump_json())
"""


def run(options: Options) -> bool:
    cases = {"qrdqn": _compare_qrdqn, "extractor": _compare_extractor}
    with installed_example() as plugins:
        verdicts = [cases[name](options, plugins) for name in options.select(cases)]
    return all(verdicts)


@contextmanager
def installed_example() -> Iterator[Path]:
    """Installs the example plug-in in a temporary folder, where only a process with that on its path finds it."""
    with tempfile.TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-build-isolation", "--target", folder]
        subprocess.run([*install, harness.ROOT / "examples/plugin"], check=True)
        yield Path(folder)


def _compare_qrdqn(options: Options, plugins: Path) -> bool:
    spec = options.workload("dqn-small") | {"algorithm": "qrdqn"}
    compiled = {
        f"compiled, {env}": turns.triga_side(spec | {"native_env": native_env}, plugins=plugins)
        for env, native_env in turns.USES_NATIVE_ENV.items()
    }
    references = {
        TORCH: turns.triga_side(spec | {"backend": "torch"}, plugins=plugins),
        PEER: _peer_side(spec, plugins),
    }
    for name, target in QRDQN_TARGETS.items():
        references[name] = references[name]._replace(turn_seconds=target * turns.TURN_SECONDS)
    runs = turns.train(compiled | references, options.repeats)
    turns.report("The example QR-DQN on dqn-small", runs)
    verdicts = []
    for name in compiled:
        for reference, target in QRDQN_TARGETS.items():
            ratios = turns.speed_ratios(runs[name], runs[reference])
            claim = f"{name}: {common.spread(ratios, '.1f')} times as fast as {reference}; the target is {target}"
            verdicts.append(common.verdict(statistics.median(ratios) >= target, claim))
    return all(verdicts)


def _peer_side(spec: dict[str, Any], plugins: Path) -> turns.Side:
    """The peer gets every setting of the plug-in, its defaults too. Only a process that has the plug-in knows those."""
    variables = versions.variables(versions.CHECKOUT, plugins)
    resolved = common.run_for_json([sys.executable, "-P", "-c", _RESOLVE_SPEC], spec, None, **variables)
    python, *_, script = common.peer_command("train.py")
    return turns.Side(
        resolved, python, [script, "sb3_contrib", "1", "cpu"], "sb3_contrib:QRDQN.learn", common.checkout_variables()
    )


def _compare_extractor(options: Options, plugins: Path) -> bool:
    """The extractor is a layer of width 64 with a sine. The plain networks have one with tanh in its place."""
    spec = options.workload("ppo-zoo")
    settings = spec["hyperparameters"]
    networks = {
        "with the extractor": settings | {"features_extractor": "fourier"},
        "plain": settings | {"net_arch": [64, *settings["net_arch"]]},
    }
    verdicts = []
    for env, native_env in turns.USES_NATIVE_ENV.items():
        sides = {
            name: turns.triga_side(spec | {"hyperparameters": network, "native_env": native_env}, plugins=plugins)
            for name, network in networks.items()
        }
        runs = turns.train(sides, options.repeats)
        turns.report(f"The example extractor on ppo-zoo, {env}", runs)
        ratios = turns.speed_ratios(runs["with the extractor"], runs["plain"])
        claim = f"{common.spread(ratios, '.0%')} of the plain network's speed; the target is {EXTRACTOR_TARGET:.0%}"
        verdicts.append(common.verdict(statistics.median(ratios) >= EXTRACTOR_TARGET, claim))
    return all(verdicts)
