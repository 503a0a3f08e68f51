"""`make bench-gpu` compares Triga with Stable-Baselines3, in turn on the same GPU."""

import statistics
import sys
import tempfile
import time
from functools import partial
from typing import Any

from benchmarks import common
from benchmarks.training import pixels
from tests import harness
from triga.core.protocol import DeviceInfo
from triga.core.spec import parse_spec
from triga.workers.daemon.devices import discovery

SEEDS = 2048
WIDE_STEPS = 5000


def run_single_runs(gpu: DeviceInfo) -> bool:
    wide = {**common.workload("sac-zoo"), "steps": WIDE_STEPS, "evaluation": {"every": 0}, "native_env": False}
    wide["hyperparameters"] |= {"net_arch": [256, 256]}
    cases = [
        ("SAC at width 256", wide | {"algorithm": "sac"}, 8),
        ("TD3 at width 256", wide | {"algorithm": "td3"}, 8),
        ("PPO on Pong", pixels.pong_spec("ppo", length_factor=10), 3),
    ]
    train_peer = partial(common.train_peer, "stable_baselines3", device=gpu.addresses["torch"])
    verdicts = []
    for title, document, target in cases:
        spec = parse_spec(document | {"placement": gpu.key}).model_dump()
        spec["env_processes"] = 0
        if spec["env"] == pixels.PONG:
            spec["env_processes"] = min(spec["hyperparameters"]["n_envs"], len(common.cores()))
        ratios_by_backend = [
            pixels.compare_speeds(f"{title} on {gpu.name}", spec | {"backend": backend}, common.train, train_peer)
            for backend in gpu.addresses
        ]
        verdicts.append(pixels.speed_verdict(max(ratios_by_backend, key=statistics.median_high), target))
    return all(verdicts)


def run_batched_seeds(gpu: DeviceInfo) -> bool:
    """Times whole commands, with their start-up, evaluations and files. The peer gets its faster device."""
    document = {**common.workload("ppo-zoo"), "evaluation": {"every": 0, "episodes": 1}}
    print(f"\n{SEEDS:,} batched seeds of ppo-zoo on {gpu.name}, beside one of Stable-Baselines3")
    if "opencl" not in gpu.addresses:
        return common.verdict(False, f"not measured. {gpu.problems.get('opencl', 'OpenCL does not see the card.')}")
    spec = parse_spec(document).model_dump()
    peer_seconds = []
    for device in {"cpu", gpu.addresses["torch"]}:
        began = time.perf_counter()
        common.train_peer("stable_baselines3", spec, device=device)
        peer_seconds.append(time.perf_counter() - began)
    batched: dict[str, Any] = document | {"together": True, "seeds": list(range(SEEDS)), "placement": gpu.key}
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        runs = common.run_for_json([*harness.TRIGA, "train", "-", "--json", "--out", out], batched, None)["runs"]
        seconds = time.perf_counter() - began
    solved = sum(run["eval_mean"] >= 475 for run in runs)
    claim = f"{seconds:.1f} s, and {solved:,} of them solve it; the peer's one takes {min(peer_seconds):.1f} s"
    return common.verdict(seconds < min(peer_seconds), claim)


def first_gpu() -> DeviceInfo | None:
    return next(
        (device for device in discovery.find_devices() if device.kind == "gpu" and "torch" in device.addresses), None
    )


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    gpu = first_gpu()
    if gpu is None:
        print("Skipped: this host has no GPU that torch can use. `triga doctor` says what it has.")
    elif not all([run_single_runs(gpu), run_batched_seeds(gpu)]):
        sys.exit(1)
