"""Restricts a runner to the cores and the accelerator that its run has reserved."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from triga.core.protocol import DeviceInfo
from triga.workers.daemon.devices import nvidia
from triga.workers.daemon.runners.process_tree import process_and_children

NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "GPU_DEVICE_ORDINAL": ""}
_CAN_PIN = hasattr(os, "sched_setaffinity")
_WHOLE_CORE = 1000  # Parts of a core are counted in thousandths.
_MAX_WAIT_SECONDS = 15.0


@dataclass
class _CoreAllocation:
    cores: list[int]
    amount: int  # taken from each of the cores
    roles: int = 0  # how many of the run's roles are using them


class CoreAllocator:
    """Shares out the cores that the host offers, which are its last `count`."""

    def __init__(self, count: int) -> None:
        usable = sorted(os.sched_getaffinity(0)) if _CAN_PIN else list(range(count))
        self._changed = threading.Condition()
        self._taken = dict.fromkeys(usable[-count:], 0)
        self._allocations: dict[object, _CoreAllocation] = {}
        # These count the runs with `waits_for_core`, which take turns on the cores.
        self._turns_running = 0
        self._turns_waiting = 0

    @property
    def offered(self) -> list[int]:
        return list(self._taken)

    @property
    def has_backlog(self) -> bool:
        """Whether more runs are taking turns than two for each core: one that is running, and one to follow it."""
        return self._turns_waiting + self._turns_running > 2 * len(self._taken)

    @contextlib.contextmanager
    def take(self, cores: float, owner: object = None, waits_for_core: bool = False) -> Iterator[list[int]]:
        """Yields the ids of the chosen cores. Callers with the same `owner`, such as a run's roles, share them."""
        owner = owner or object()
        with self._changed:
            if waits_for_core:
                self._wait_for_turn()
            if owner not in self._allocations:
                self._allocations[owner] = self._allocate(cores)
            allocation = self._allocations[owner]
            allocation.roles += 1
        try:
            yield allocation.cores
        finally:
            with self._changed:
                allocation.roles -= 1
                if not allocation.roles:
                    del self._allocations[owner]
                    for core in allocation.cores:
                        self._taken[core] -= allocation.amount
                if waits_for_core:
                    self._turns_running -= 1
                self._changed.notify_all()

    def _wait_for_turn(self) -> None:
        """Waits for a free core, but only while another run's turn is about to free one."""
        self._turns_waiting += 1
        self._changed.wait_for(lambda: not self._turns_running or 0 in self._taken.values(), _MAX_WAIT_SECONDS)
        self._turns_waiting -= 1
        self._turns_running += 1

    def _allocate(self, cores: float) -> _CoreAllocation:
        count = max(1, min(math.ceil(cores), len(self._taken)))
        amount = int(_WHOLE_CORE * cores / count)

        def rank(core: int) -> int:
            """The fullest core that fits comes first, to keep others whole. Then the emptiest of those that do not."""
            taken = self._taken[core]
            return -taken if taken + amount <= _WHOLE_CORE else taken

        chosen = sorted(self._taken, key=rank)[:count]
        for core in chosen:
            self._taken[core] += amount
        return _CoreAllocation(chosen, amount)


def pin(pid: int, cores: list[int]) -> None:
    """Pins every thread of a process and of its children. Threads that start later inherit the affinity."""
    if not _CAN_PIN:
        return
    for process in process_and_children(pid):
        with contextlib.suppress(psutil.Error):
            for thread in process.threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)


class DeviceIsolation(NamedTuple):
    variables: dict[str, str]  # the environment variables that hide every other accelerator
    addresses: dict[str, str]  # the device's addresses in a process with those variables


def isolate_device(device: DeviceInfo) -> DeviceIsolation:
    """Only NVIDIA's cards can be singled out. A run on another accelerator sees all those of the same vendor."""
    if device.kind == "cpu":
        return DeviceIsolation(NO_GPUS, {})
    card = next((card for card in nvidia.cards() if card.uuid == device.uuid), None)
    if card is None:
        return DeviceIsolation({"CUDA_VISIBLE_DEVICES": ""}, {})
    opencl_platform = device.addresses.get("opencl", "").rpartition("#")[0]
    first_addresses = {"torch": "cuda:0", "opencl": f"{opencl_platform}#0"}
    variables = NO_GPUS | {"CUDA_VISIBLE_DEVICES": card.cuda_name}
    return DeviceIsolation(variables, {backend: first_addresses[backend] for backend in device.addresses})
