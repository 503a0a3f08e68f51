"""Many agents in one launch, each on a work-group of its own.

Each agent keeps its own thread on the host, and its own loop. Its launch waits until every other agent of its shape
has asked for one too, or has left.
"""

import threading
from collections import defaultdict
from functools import partial
from typing import Self

import numpy as np

from triga.kernels.opencl.binding import KernelBinding, KernelSignature
from triga.kernels.opencl.runtime import BufferSlice, Launcher, Runtime


class RunBatchTooLarge(MemoryError):
    pass


class _Squadron:
    """Those of one blueprint. Each has a slice of every buffer."""

    def __init__(self, runtime: Runtime, blueprint: KernelSignature, size: int) -> None:
        device = runtime.device
        step = 128  # bytes, to which each slice is aligned
        strides = [-(-each // step) * step for each in blueprint.sizes]
        if (largest := size * max(strides)) > device.max_mem_alloc_size:
            raise RunBatchTooLarge(
                f"{size:,} runs together need a buffer of {largest / 1e9:.1f} GB, and the driver allows "
                f"{device.max_mem_alloc_size / 1e9:.1f} GB. Train fewer at once, or lower buffer_size."
            )
        names = ("MEMORY_STRIDE", "ROWS_STRIDE", "INDEX_STRIDE")
        defines = {
            **dict(blueprint.defines),
            "FLEET": 1,
            **{it: f"{n}UL" for it, n in zip(names, strides, strict=True)},
        }
        self._buffers = [runtime.zeros(size * stride) for stride in strides]
        kernel = runtime.build(blueprint.sources, defines, "advance")
        orders = np.dtype([("each", blueprint.order, (size,))])
        self._launcher = Launcher(runtime, kernel, orders, *self._buffers, teams=size)
        self._strides = strides
        self._lock = runtime.lock
        self._turns = [threading.Semaphore(0) for _ in range(size)]
        self._waiting: list[int] = []
        self._aboard = size
        self._failure: Exception | None = None

    def mooring(self, number: int) -> KernelBinding:
        slices = [BufferSlice(it, number * stride) for it, stride in zip(self._buffers, self._strides, strict=True)]
        orders = self._launcher.bytes.reshape(len(self._turns), -1)
        return KernelBinding(orders[number], slices, partial(self._launch, number))

    def leave(self, number: int) -> None:
        with self._lock:
            self._launcher.mailbox["each"]["commands"][number] = 0
            self._aboard -= 1
            self._launch_if_all_wait()

    def _launch(self, number: int) -> None:
        with self._lock:
            self._waiting.append(number)
            self._launch_if_all_wait()
        self._turns[number].acquire()
        if self._failure:
            raise self._failure

    def _launch_if_all_wait(self) -> None:
        if self._waiting and len(self._waiting) == self._aboard:
            try:
                self._launcher.launch()
            except Exception as error:
                self._failure = error
            while self._waiting:
                self._turns[self._waiting.pop()].release()


class BatchedKernel:
    """Every one of its `size` berths must be used, and left, by a thread of its own."""

    def __init__(self, size: int) -> None:
        self._expected = size
        self._lock = threading.Lock()
        self._applicants: dict[KernelSignature, list[BatchSlot]] = defaultdict(list)
        self._runtime: Runtime | None = None
        self._formed = threading.Event()

    def new_slot(self) -> "BatchSlot":
        return BatchSlot(self)

    def _answer(self, berth: "BatchSlot", runtime: Runtime | None, blueprint: KernelSignature | None) -> None:
        """Without a blueprint it stays ashore. The last answer forms the squadrons."""
        with self._lock:
            self._runtime = self._runtime or runtime
            if blueprint:
                self._applicants[blueprint].append(berth)
            self._expected -= 1
            if self._expected:
                return
        for shared, berths in self._applicants.items():
            assert self._runtime
            try:
                outcome: _Squadron | Exception = _Squadron(self._runtime, shared, len(berths))
            except Exception as error:
                outcome = error
            for number, each in enumerate(berths):
                each._place, each.runs_in_launch = (outcome, number), len(berths)
        self._formed.set()


class BatchSlot:
    max_commands = 512  # every agent's is copied to the device at each launch

    def __init__(self, fleet: BatchedKernel) -> None:
        self.runs_in_launch = 0  # the agents in its launches, once it is moored
        self._fleet = fleet
        self._place: tuple[_Squadron | Exception, int] | None = None
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.leave()

    def bind(self, runtime: Runtime, blueprint: KernelSignature) -> KernelBinding:
        self._has_answered = True
        self._fleet._answer(self, runtime, blueprint)
        self._fleet._formed.wait()
        assert self._place
        squadron, number = self._place
        if isinstance(squadron, Exception):
            raise squadron
        return squadron.mooring(number)

    def leave(self) -> None:
        if not self._has_answered:
            self._has_answered = True
            self._fleet._answer(self, None, None)
        elif self._place and isinstance(squadron := self._place[0], _Squadron):
            squadron.leave(self._place[1])
        self._place = None
