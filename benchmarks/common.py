"""What the benchmarks share."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests import harness
from triga.core.documents import read_yaml

PEERS_PYTHON = str(harness.ROOT / ".venv-peers/bin/python")


def workload(name: str) -> dict[str, Any]:
    return read_yaml((Path(__file__).parent / "workloads" / f"{name}.yaml").read_bytes())


def last_line_of(command: Sequence[str], stdin: Any, core: int | None, **variables: str) -> Any:
    """Run a command on JSON, pinned if a core is given, and read the JSON that it ends with."""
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
    """One run of `triga train`, with its evaluations."""
    with tempfile.TemporaryDirectory() as out:
        command = [*harness.TRIGA, "train", "-", "--json", "--out", out, "--threads", str(threads)]
        command += [f"--env-module={module}" for module in modules]
        (run,) = last_line_of(command, spec, core)["runs"]
        lines = Path(out, f"seed-{run['seed']}", "metrics.jsonl").read_text().splitlines()
    values = [json.loads(line)["values"] for line in lines]
    return {**run, "evaluations": [each["eval/mean_reward"] for each in values if "eval/mean_reward" in each]}


def train_peer(
    library: str, spec: dict[str, Any], core: int | None = None, threads: int = 1, device: str = "cpu"
) -> dict[str, Any]:
    command = [PEERS_PYTHON, "-P", str(harness.ROOT / "benchmarks/peer.py"), library, str(threads), device]
    return last_line_of(command, spec, core)


def peak(core: int) -> float:
    """Its multiply-add peak, in GFLOP/s."""
    return last_line_of([sys.executable, "-m", "benchmarks.peak"], None, core)


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def spread(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def verdict(holds: bool, target: str) -> bool:
    print(f"  {'HOLDS' if holds else 'MISSED'}: {target}")
    return holds
