"""`make bench-gpu`: Triga beside Stable-Baselines3 on the same card, each in turn."""

import sys
import tempfile
import time
from typing import Any

from benchmarks import common, pixels
from tests import harness
from triga.core.protocol import DeviceInfo
from triga.core.spec import parse_spec
from triga.workers.daemon.devices import discovery

SEEDS = 2048
WIDE_STEPS = 5000


def beside_the_peer(gpu: DeviceInfo) -> bool:
    wide = {**common.workload("sac-zoo"), "steps": WIDE_STEPS, "evaluation": {"every": 0}, "native_env": False}
    settings = {"hyperparameters": {**wide["hyperparameters"], "net_arch": [256, 256]}}
    specs = {f"{it.upper()} at width 256": (wide | settings | {"algorithm": it}, 8) for it in ("sac", "td3")}
    specs["PPO on Pong"] = pixels.pong_spec("ppo", times=10), 3
    verdicts = []
    for title, (document, target) in specs.items():
        spec = parse_spec(document | {"placement": gpu.key}).model_dump()
        processes = min(spec["hyperparameters"]["n_envs"], len(common.cores())) if "Pong" in title else 0
        ratios = [
            pixels.in_turn(
                f"{title} on {gpu.name}",
                spec | {"backend": backend, "env_processes": processes},
                common.train,
                lambda spec: common.train_peer("stable_baselines3", spec, device=gpu.addresses["torch"]),
            )
            for backend in gpu.addresses
        ]
        verdicts.append(pixels.holds(max(ratios, key=lambda each: sorted(each)[len(each) // 2]), target))
    return all(verdicts)


def many_seeds(gpu: DeviceInfo) -> bool:
    """Whole commands, with their start-up, evaluations and files. The peer has whichever device is faster for it."""
    document = {**common.workload("ppo-zoo"), "evaluation": {"every": 0, "episodes": 1}}
    print(f"\n{SEEDS:,} seeds of ppo-zoo together on {gpu.name}, beside one of Stable-Baselines3")
    if "opencl" not in gpu.addresses:
        return common.verdict(False, f"not measured. {gpu.problems.get('opencl', 'OpenCL does not see the card.')}")
    peer_seconds, spec = [], parse_spec(document).model_dump()
    for device in {"cpu", gpu.addresses["torch"]}:
        began = time.perf_counter()
        common.train_peer("stable_baselines3", spec, device=device)
        peer_seconds.append(time.perf_counter() - began)
    many: dict[str, Any] = document | {"together": True, "seeds": list(range(SEEDS)), "placement": gpu.key}
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        runs = common.last_line_of([*harness.TRIGA, "train", "-", "--json", "--out", out], many, None)["runs"]
        seconds = time.perf_counter() - began
    solved = sum(run["eval_mean"] >= 475 for run in runs)
    claim = f"{seconds:.1f} s, and {solved:,} of them solve it; the peer's one takes {min(peer_seconds):.1f} s"
    return common.verdict(seconds < min(peer_seconds), claim)


def first_gpu() -> DeviceInfo | None:
    return next((it for it in discovery.find_devices() if it.kind == "gpu" and "torch" in it.addresses), None)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    if not (card := first_gpu()):
        print("Skipped: this host has no GPU that torch can use. `triga doctor` says what it has.")
    elif not all([beside_the_peer(card), many_seeds(card)]):
        sys.exit(1)
