"""Batched runs: many agents in one launch, each on a work-group of its own.

Each agent keeps its own thread and training loop on the host. Its launch waits until every other agent with the same
kernel signature has asked for a launch too, or has left.
"""

import math
import threading
from collections import defaultdict
from functools import partial
from typing import Self

import numpy as np

from triga.kernels.opencl.binding import KernelBinding, KernelSignature
from triga.kernels.opencl.runtime import BufferSlice, Launcher, Runtime

_SLICE_ALIGNMENT = 128  # bytes
_STRIDE_DEFINES = ("MEMORY_STRIDE", "TRANSITIONS_STRIDE", "INDEX_STRIDE")


class RunBatchTooLarge(MemoryError):
    """The batched runs together need a larger buffer than the driver allows."""


class _SharedLaunch:
    """The launch of the agents that have one signature. Each agent has a slice of every buffer."""

    def __init__(self, runtime: Runtime, signature: KernelSignature, runs: int) -> None:
        self._strides = [math.ceil(size / _SLICE_ALIGNMENT) * _SLICE_ALIGNMENT for size in signature.sizes]
        largest, limit = runs * max(self._strides), runtime.device.max_mem_alloc_size
        if largest > limit:
            raise RunBatchTooLarge(
                f"{runs:,} runs together need a buffer of {largest / 1e9:.1f} GB, and the driver allows "
                f"{limit / 1e9:.1f} GB. Train fewer at once, or lower buffer_size."
            )
        defines = dict(signature.defines) | {"BATCHED": 1}
        defines |= {name: f"{stride}UL" for name, stride in zip(_STRIDE_DEFINES, self._strides, strict=True)}
        self._buffers = [runtime.zeros(runs * stride) for stride in self._strides]
        kernel = runtime.build(signature.sources, defines, "fused_loop")
        mailboxes = np.dtype([("runs", signature.mailbox, (runs,))])
        self._launcher = Launcher(runtime, kernel, mailboxes, *self._buffers, groups=runs)
        self._lock = runtime.lock
        self._launch_done = [threading.Semaphore(0) for _ in range(runs)]
        self._waiting: list[int] = []
        self._active_runs = runs
        self._failure: Exception | None = None

    def binding(self, run: int) -> KernelBinding:
        slices = [BufferSlice(whole, run * stride) for whole, stride in zip(self._buffers, self._strides, strict=True)]
        mailboxes = self._launcher.bytes.reshape(len(self._launch_done), -1)
        return KernelBinding(mailboxes[run], slices, partial(self._launch, run))

    def leave(self, run: int) -> None:
        with self._lock:
            self._launcher.mailbox["runs"]["command_count"][run] = 0
            self._active_runs -= 1
            self._launch_if_all_wait()

    def _launch(self, run: int) -> None:
        with self._lock:
            self._waiting.append(run)
            self._launch_if_all_wait()
        self._launch_done[run].acquire()
        if self._failure:
            raise self._failure

    def _launch_if_all_wait(self) -> None:
        if self._waiting and len(self._waiting) == self._active_runs:
            try:
                self._launcher.launch()
            except Exception as error:
                self._failure = error
            while self._waiting:
                self._launch_done[self._waiting.pop()].release()


class BatchedKernel:
    """Groups `size` agents into shared launches. Each needs a slot, and a thread of its own that binds or leaves it."""

    def __init__(self, size: int) -> None:
        self._unregistered = size
        self._lock = threading.Lock()
        self._slots: dict[KernelSignature, list[BatchSlot]] = defaultdict(list)
        self._runtime: Runtime | None = None
        self._is_built = threading.Event()

    def new_slot(self) -> "BatchSlot":
        return BatchSlot(self)

    def _register(self, slot: "BatchSlot", runtime: Runtime | None, signature: KernelSignature | None) -> None:
        """A slot without a signature takes no part. The last slot to register builds the launches."""
        with self._lock:
            self._runtime = self._runtime or runtime
            if signature:
                self._slots[signature].append(slot)
            self._unregistered -= 1
            if self._unregistered:
                return
        self._build_launches()

    def _build_launches(self) -> None:
        for signature, slots in self._slots.items():
            assert self._runtime
            try:
                launch: _SharedLaunch | Exception = _SharedLaunch(self._runtime, signature, len(slots))
            except Exception as error:
                launch = error
            for run, slot in enumerate(slots):
                slot._launch, slot._run, slot.runs_in_launch = launch, run, len(slots)
        self._is_built.set()


class BatchSlot:
    """One agent's place in a BatchedKernel. As a context manager, it leaves on exit."""

    max_commands = 512  # every agent's commands are copied to the device at each launch

    def __init__(self, kernel: BatchedKernel) -> None:
        self.runs_in_launch = 0  # known once the slot is bound
        self._kernel = kernel
        self._launch: _SharedLaunch | Exception | None = None
        self._run = 0
        self._is_registered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.leave()

    def bind(self, runtime: Runtime, signature: KernelSignature) -> KernelBinding:
        """Waits until every other slot has been bound or left."""
        self._is_registered = True
        self._kernel._register(self, runtime, signature)
        self._kernel._is_built.wait()
        assert self._launch
        if isinstance(self._launch, Exception):
            raise self._launch
        return self._launch.binding(self._run)

    def leave(self) -> None:
        if not self._is_registered:
            self._is_registered = True
            self._kernel._register(self, None, None)
        elif isinstance(self._launch, _SharedLaunch):
            self._launch.leave(self._run)
        self._launch = None
