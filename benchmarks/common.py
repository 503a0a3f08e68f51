"""Runs Triga and its peers in subprocesses, and prints figures and verdicts."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests import harness
from triga.core.documents import read_yaml

PEERS_PYTHON = str(harness.ROOT / ".venv-peers/bin/python")

_IN_SB3_CONTRIB = ("ppo_lstm", "tqc", "crossq")


def workload(name: str) -> dict[str, Any]:
    return read_yaml((Path(__file__).parent / "workloads" / f"{name}.yaml").read_bytes())


def run_for_json(command: Sequence[str], stdin: Any, core: int | None, **variables: str) -> Any:
    """Gives a command JSON as its input, and parses its last line of output. It is pinned if a core is given."""
    pinned = [] if core is None else ["taskset", "-c", str(core)]
    result = subprocess.run(
        [*pinned, *command],
        input=json.dumps(stdin),
        capture_output=True,
        text=True,
        env=harness.clean_environment(**variables),
    )
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def train(
    spec: dict[str, Any], core: int | None = None, threads: int = 1, modules: Sequence[str] = ()
) -> dict[str, Any]:
    """Runs `triga train`, and returns the run's JSON with the mean return of each evaluation added."""
    with tempfile.TemporaryDirectory() as out:
        command = [*harness.TRIGA, "train", "-", "--json", "--out", out, "--threads", str(threads)]
        command += [f"--env-module={module}" for module in modules]
        (run,) = run_for_json(command, spec, core, **checkout_variables())["runs"]
        lines = Path(out, f"seed-{run['seed']}", "metrics.jsonl").read_text().splitlines()
    logged = [json.loads(line)["values"] for line in lines]
    return {**run, "evaluations": [values["eval/mean_reward"] for values in logged if "eval/mean_reward" in values]}


def cache_variables(folder: str) -> dict[str, str]:
    """Returns the environment variables that put the caches of Triga, PoCL and PyOpenCL in this folder."""
    return {"XDG_CACHE_HOME": folder, "TRIGA_CACHE_DIR": f"{folder}/triga", "POCL_CACHE_DIR": f"{folder}/pocl"}


def checkout_variables() -> dict[str, str]:
    """Returns the environment variables with which either side imports this checkout's tasks and wrappers."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(harness.ROOT), os.environ.get("PYTHONPATH")]))}


def peer_library(algorithm: str) -> str:
    return "sb3_contrib" if algorithm in _IN_SB3_CONTRIB else "stable_baselines3"


def peer_command(script: str) -> list[str]:
    return [PEERS_PYTHON, "-P", str(Path(__file__).parent / "peers" / script)]


def train_peer(
    library: str, spec: dict[str, Any], core: int | None = None, threads: int = 1, device: str = "cpu"
) -> dict[str, Any]:
    command = [*peer_command("train.py"), library, str(threads), device]
    return run_for_json(command, spec, core, **checkout_variables())


def steps_per_second(run: dict[str, Any]) -> float:
    return run["steps"] / run["train_seconds"]


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    return [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def spread(values: Sequence[float], form: str) -> str:
    """Formats the median, with the range in brackets."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def verdict(holds: bool, claim: str) -> bool:
    """Prints whether a target holds, and returns that."""
    print(f"  {'HOLDS' if holds else 'MISSED'}: {claim}")
    return holds
