"""Finds the GPUs that torch can use. Each is tested in a process of its own, as a runner would find it."""

import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from triga.core.error_text import describe_exit
from triga.workers.daemon.devices import nvidia, torch_self_test
from triga.workers.daemon.devices.merging import NO_TORCH, Detection
from triga.workers.daemon.devices.nvidia import NvidiaCard
from triga.workers.daemon.devices.torch_self_test import TorchGpu, TorchReport

ROCM_DRIVER = Path("/dev/kfd")
_TEST_SECONDS = 180
_MAX_CONCURRENT_TESTS = 4
_NO_CUDA = "This build of torch has no CUDA. Install one that has, from pytorch.org."
log = logging.getLogger(__name__)


def detect_gpus() -> list[Detection]:
    """Importing torch takes seconds, so this does it only on a host that may have a GPU."""
    if nvidia.cards():
        return _detect_nvidia_gpus()
    if find_spec("torch") and (sys.platform == "darwin" or ROCM_DRIVER.exists()):
        return _detect_other_gpus()
    return []


def _detect_nvidia_gpus() -> list[Detection]:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    listing = _run_subprocess() if find_spec("torch") else TorchReport(problem=NO_TORCH)
    listed = {nvidia.plain_uuid(gpu.uuid): gpu for gpu in listing.gpus}

    def detect(card: NvidiaCard) -> Detection:
        gpu = _find_listed(card, listed)
        detection = Detection("torch", "gpu", card.name, card.memory or (gpu.memory if gpu else 0), card.uuid)
        if card.problem:
            return detection._replace(problem=card.problem)
        if not listing.driver.startswith("CUDA"):
            return detection._replace(problem=listing.problem or _NO_CUDA)
        if problem := _test_gpu(card.name, "cuda:0", {"CUDA_VISIBLE_DEVICES": card.cuda_name}):
            advice = (
                f"This torch is built for {listing.driver}, and NVIDIA's driver is {nvidia.driver_version()}. "
                "Install a build that supports this card and driver, from pytorch.org, or update the driver."
            )
            return detection._replace(problem=f"{problem} {advice}")
        # One process may be shown only one MIG instance. The others are addressed by name, until a runner selects one.
        return detection._replace(address=gpu.address if gpu else card.cuda_name, driver=listing.driver)

    with ThreadPoolExecutor(_MAX_CONCURRENT_TESTS) as pool:
        return list(pool.map(detect, [card for card in nvidia.cards() if _is_visible(card, listed)]))


def _find_listed(card: NvidiaCard, listed: Mapping[str, TorchGpu]) -> TorchGpu | None:
    """CUDA may report a MIG instance under its card's UUID, which identifies it only if it has no sibling."""
    siblings = [other for other in nvidia.cards() if other.mig_parent == card.mig_parent]
    if card.mig_parent in listed and len(siblings) == 1:
        return listed[card.mig_parent]
    return listed.get(card.uuid)


def _is_visible(card: NvidiaCard, listed: Mapping[str, TorchGpu]) -> bool:
    """Whether CUDA_VISIBLE_DEVICES, as a user or a batch system set it, allows this card."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ or _find_listed(card, listed):
        return True
    entries = [entry.strip().lower() for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if entry.strip()]
    if any(card.cuda_name.lower().startswith(entry) for entry in entries):
        return True
    # CUDA's numbers need not be NVML's, so they are used only to report the cards when CUDA lists none.
    return not listed and str(card.number) in entries


def _detect_other_gpus() -> list[Detection]:
    """Detects Apple's GPU, or AMD's GPUs, which torch's ROCm build shows as CUDA devices."""
    listing = _run_subprocess()
    if listing.problem and not listing.gpus:
        return [Detection("torch", "gpu", "GPU", 0, "unreadable", problem=listing.problem)]
    if listing.problem:
        log.warning("torch counts a GPU that is left out. %s", listing.problem)
    found = []
    for gpu in listing.gpus:
        problem = _test_gpu(gpu.name, gpu.address)
        found.append(Detection("torch", "gpu", gpu.name, gpu.memory, gpu.uuid, gpu.address, listing.driver, problem))
    return found


def _test_gpu(name: str, address: str, variables: Mapping[str, str] = {}) -> str:
    """Returns what is wrong with the GPU, or an empty string. One that is only occupied will work later."""
    report = _run_subprocess(address, variables=variables)
    if report.is_occupied:
        log.warning("%s is offered untested, because another program holds it. %s", name, report.problem)
        return ""
    return report.problem


def _run_subprocess(*arguments: str, variables: Mapping[str, str] = {}) -> TorchReport:
    command = [sys.executable, "-P", "-m", torch_self_test.__name__, *arguments]
    env = {**os.environ, **variables}
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TEST_SECONDS, env=env
        )
    except subprocess.TimeoutExpired:
        return TorchReport(problem=f"The process that starts it in torch gave no answer in {_TEST_SECONDS} s.")
    if result.returncode != 0:
        last_line = result.stderr.strip().rpartition("\n")[2][-300:]
        problem = f"The process that starts it in torch {describe_exit(result.returncode)}. {last_line}"
        return TorchReport(problem=problem.strip())
    return TorchReport.model_validate_json(result.stdout.splitlines()[-1])
