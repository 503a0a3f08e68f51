"""Measures the peak memory of an OpenCL run's process beyond its replay, and whether more steps add to it."""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import common
from tests import harness
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

LIMIT_MB, MAX_RISE_MB = 250, 5
STEPS = {"dqn-small": 50_000, "ppo-zoo": 100_000, "sac-small": 10_000, "sac-zoo": 500}


class MemoryUse(NamedTuple):
    peak_megabytes: float  # of the run's own process, beyond its replay
    loads_torch: bool  # in that process or in any that it starts


def run() -> bool:
    print("\nPeak resident memory of `triga train` beyond its replay, in MB")
    verdicts = []
    for name, steps in STEPS.items():
        spec = {**common.workload(name), "native_env": False, "backend": "opencl"}
        with tempfile.TemporaryDirectory() as cache:
            cold = measure({**spec, "steps": steps}, cache).peak_megabytes
            warm = measure({**spec, "steps": steps}, cache).peak_megabytes
            longer = measure({**spec, "steps": 10 * steps}, cache).peak_megabytes
        claim = (
            f"{name}: {cold:.0f} with nothing compiled yet, then {warm:.0f} for {steps:,} steps "
            f"and {longer:.0f} for ten times that; the limit is {LIMIT_MB}, and a rise of {MAX_RISE_MB}"
        )
        verdicts.append(common.verdict(max(cold, warm, longer) < LIMIT_MB and longer - warm < MAX_RISE_MB, claim))
    return all(verdicts)


def measure(document: dict[str, Any], cache: str) -> MemoryUse:
    """Reads Linux's high-water mark for the process, which leaves out its children, and subtracts the replay."""
    spec = parse_spec(document)
    replay_bytes = spec.settings.config(check.probe_env(EnvConfig(spec.env)).spaces, spec.steps, 0).replay_bytes
    with tempfile.TemporaryDirectory() as out:
        Path(out, "spec.json").write_text(json.dumps(document))
        command = [*harness.TRIGA, "train", "spec.json"]
        variables = harness.clean_environment(**common.cache_variables(cache))
        process = subprocess.Popen(
            command, cwd=out, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        peak_bytes, loads_torch = 0, False
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM"):
                    peak_bytes = max(peak_bytes, 1024 * int(line.split()[1]))
            loads_torch = loads_torch or _has_loaded_torch(psutil.Process(process.pid))
            time.sleep(0.01)
    assert process.returncode == 0
    return MemoryUse((peak_bytes - replay_bytes) / 1e6, loads_torch)


def _has_loaded_torch(parent: psutil.Process) -> bool:
    for process in (parent, *parent.children(recursive=True)):
        with suppress(FileNotFoundError, ProcessLookupError):  # It may just have exited.
            if "libtorch" in Path(f"/proc/{process.pid}/maps").read_text():
                return True
    return False
