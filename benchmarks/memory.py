"""The most memory that an OpenCL run's process holds beyond its replay, and whether more steps add to it."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import common
from tests import harness
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

LIMIT, FLAT = 250, 5  # MB
STEPS = {"dqn-small": 50_000, "ppo-zoo": 100_000, "sac-small": 10_000, "sac-zoo": 500}


def run() -> bool:
    print("\nPeak resident memory of `triga train` beyond its replay, in MB")
    verdicts = []
    for name, steps in STEPS.items():
        spec = {**common.workload(name), "native_env": False, "backend": "opencl"}
        with tempfile.TemporaryDirectory() as cache:
            first, again, longer = (_megabytes({**spec, "steps": each}, cache) for each in (steps, steps, 10 * steps))
        claim = f"{name}: {first:.0f} with nothing compiled yet, then {again:.0f} for {steps:,} steps"
        claim += f" and {longer:.0f} for ten times that; the limit is {LIMIT}, and a rise of {FLAT}"
        verdicts.append(common.verdict(max(first, again, longer) < LIMIT and longer - again < FLAT, claim))
    return all(verdicts)


def _megabytes(document: dict[str, Any], cache: str) -> float:
    """By the kernel's own high-water mark, which leaves out child processes."""
    spec = parse_spec(document)
    replay = spec.settings.config(check.probe_env(EnvConfig(spec.env)).spaces, spec.steps, 0).replay_bytes
    with tempfile.TemporaryDirectory() as out:
        Path(out, "spec.json").write_text(json.dumps(document))
        command = [*harness.TRIGA, "train", "spec.json"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=out, env=harness.clean_environment(POCL_CACHE_DIR=cache), **quiet)
        peak = 0
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
            time.sleep(0.01)
    assert process.returncode == 0
    return (peak - replay) / 1e6
