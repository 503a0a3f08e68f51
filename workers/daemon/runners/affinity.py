"""Holding a runner to what its run reserved: its cores, its accelerator and its memory."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator

import psutil

from triga.core.protocol import DeviceInfo
from triga.workers.daemon.devices import nvidia

CAN_PIN = hasattr(os, "sched_setaffinity")
_LONGEST_WAIT_SECONDS = 15.0
_NO_GPUS = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "")


class CoreAllocator:
    """The lent cores, which are the host's last ones, and how much of each is taken."""

    def __init__(self, count: int) -> None:
        usable = sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(count))
        self._lock = threading.Condition()
        self._taken = dict.fromkeys(usable[-count:], 0)  # thousandths
        self._runs: dict[object, tuple[list[int], int]] = {}  # their cores, and how many roles are on them
        self._amounts: dict[object, int] = {}
        self._brief = 0  # runs that will soon give their cores back
        self._waiting = 0  # and those that are next

    @property
    def lent(self) -> list[int]:
        return list(self._taken)

    @property
    def has_work_in_hand(self) -> bool:
        """A brief run for every core, after those that are on them or about to be."""
        return self._waiting + self._brief > 2 * len(self._taken)

    @contextlib.contextmanager
    def take(self, cores: float, run: object = None, is_brief: bool = False) -> Iterator[list[int]]:
        """A part of a core joins the fullest that has room, so that whole cores stay whole.

        The roles of one `run` all get the same cores, which are taken once. A brief run waits for the one before it.
        """
        count, run = max(1, min(math.ceil(cores), len(self._taken))), run or object()
        with self._lock:
            self._waiting += is_brief
            self._lock.wait_for(
                lambda: not (is_brief and self._brief and all(self._taken.values())), _LONGEST_WAIT_SECONDS
            )
            self._waiting -= is_brief
            self._brief += is_brief
            taken, each = self._taken, int(1000 * cores / count)
            roomy = sorted(taken, key=lambda core: -taken[core] if taken[core] + each <= 1000 else taken[core])
            chosen, roles = self._runs.get(run, (roomy[:count], 0))
            self._runs[run] = chosen, roles + 1
            if not roles:
                self._amounts[run] = each
                for core in chosen:
                    taken[core] += each
        try:
            yield chosen
        finally:
            with self._lock:
                if (roles := self._runs.pop(run)[1]) > 1:
                    self._runs[run] = chosen, roles - 1
                else:
                    each = self._amounts.pop(run)
                    for core in chosen:
                        taken[core] -= each
                self._brief -= is_brief
                self._lock.notify_all()


def family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def pin(pid: int, cores: list[int]) -> None:
    """Every thread of it. What they start later inherits that."""
    for process in family(pid) if CAN_PIN else ():
        with contextlib.suppress(psutil.Error):
            for thread in process.threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)


def isolate_device(device: DeviceInfo | None = None) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that hide every other accelerator, and the device's addresses under them.

    Only NVIDIA's cards can be picked out. A run on another accelerator sees that maker's others too.
    """
    if device is None or device.kind == "cpu":
        return _NO_GPUS, {}
    card = next((card for card in nvidia.cards() if card.uuid == device.uuid), None)
    if card is None:
        return {"CUDA_VISIBLE_DEVICES": ""}, {}
    firsts = {"torch": "cuda:0", "opencl": device.addresses.get("opencl", "").rpartition("#")[0] + "#0"}
    variables = {**_NO_GPUS, "CUDA_VISIBLE_DEVICES": card.cuda_name}
    return variables, {backend: firsts[backend] for backend in device.addresses}
