"""An OpenCL device: its tiling, and building kernels, allocating memory and launching on it."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.opencl.precompile import POCL, precompile
from triga.kernels.sources import BASE_SOURCES, Source, read_sources

# PoCL reads these when it builds. By default it adds barriers to inner loops, and then copies all the code
# that follows each conditional barrier: a build of seconds takes minutes.
os.environ.setdefault("POCL_FORCE_PARALLEL_OUTER_LOOP", "0")
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")

_CONTEXTS: dict[cl.Device, cl.Context] = {}
_CONTEXTS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Tiling:
    """The vector width, register tile and work-group size that the kernels are compiled for."""

    vector: int  # floats in a vector: 4, 8 or 16
    tile_vectors: int  # a register tile's width, in vectors
    tile_sums: int  # the most vectors of sums in a register tile
    lanes: int = 1  # work-items in a work-group
    max_columns: int = 8  # vectors of samples in a chunk; up to twice as many where that saves padding

    @classmethod
    def for_device(cls, device: cl.Device) -> "Tiling":
        if not device.type & cl.device_type.CPU:
            return cls(4, 1, 4, lanes=min(128, device.max_work_group_size), max_columns=256)
        source = read_sources(["opencl/entry_points/instruction_set.cl"])
        instruction_set = _build_program(_context(device), source, ("-w",)).kernel_names
        return {"avx512": AVX512, "avx": AVX2}.get(instruction_set, cls(4, 2, 12))

    def pad(self, floats: int) -> int:
        return -(-floats // self.vector) * self.vector

    def defines(self) -> dict[str, object]:
        return {"VEC": self.vector, "TILE_VECTORS": self.tile_vectors, "TILE_SUMS": self.tile_sums, "LANES": self.lanes}


AVX512 = Tiling(16, 4, 24)  # 6 x 4 sums, in 32 registers
AVX2 = Tiling(8, 2, 12)  # 6 x 2 sums, in 16 registers


class BufferSlice(NamedTuple):
    """A part of a buffer, for the host to read and write. A driver would track a real sub-buffer at every launch."""

    buffer: cl.Buffer
    start: int


Region = cl.Buffer | BufferSlice
KernelArgument: TypeAlias = "cl.Buffer | cl.SVM[Any]"


class Runtime:
    """A command queue on a device. Sizes and offsets are in bytes."""

    def __init__(
        self, device: cl.Device, tiling: Tiling | None = None, share_memory: bool = True, precompiles: bool = False
    ) -> None:
        self._precompiles = precompiles
        self.device = device
        self.tiling = tiling or Tiling.for_device(device)
        self.shares_memory = share_memory and _has_fine_grained_memory(device)
        self.context = _context(device)
        self.queue = cl.CommandQueue(self.context)
        # The threads of batched runs share the queue, and PoCL's serial driver is not thread-safe.
        self.lock = threading.RLock()

    def build(
        self, sources: Sequence[Source], defines: Mapping[str, object], kernel: str, takes_scalars: bool = False
    ) -> cl.Kernel:
        """Compiles the base sources and then `sources`. Drivers cache the binary."""
        options = ("-w", *(f"-D{name}={value}" for name, value in {**self.tiling.defines(), **defines}.items()))
        text = read_sources((*BASE_SOURCES, *sources))
        if self._precompiles and not takes_scalars:  # precompile passes only buffers
            precompile(self.device, text, options, kernel, self.tiling.lanes)
        return cl.Kernel(_build_program(self.context, text, options), kernel)

    def buffer(self, size: int) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def upload(self, values: NDArray[Any]) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)

    def zeros(self, size: int) -> cl.Buffer:
        buffer = self.buffer(size)
        with self.lock:
            cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(1, np.uint32), 0, size).wait()
        return buffer

    def shared_zeros(self, size: int) -> NDArray[np.uint8]:
        """Returns memory that both the host and a kernel use in place. It needs `shares_memory`."""
        memory: NDArray[np.uint8] = cl.fsvm_empty(self.context, size, np.dtype(np.uint8), alignment=64)
        memory[:] = 0
        return memory

    def write(self, region: Region, values: NDArray[Any], offset: int = 0) -> None:
        buffer, start = _as_slice(region)
        if values.size:
            with self.lock:
                cl.enqueue_copy(self.queue, buffer, np.ascontiguousarray(values), dst_offset=start + offset)

    def read(self, region: Region, shape: tuple[int, ...], offset: int = 0, dtype: Any = np.float32) -> NDArray[Any]:
        buffer, start = _as_slice(region)
        values = np.empty(shape, dtype)
        if values.size:
            with self.lock:
                cl.enqueue_copy(self.queue, values, buffer, src_offset=start + offset)
        return values

    @contextmanager
    def view(self, region: Region, shape: tuple[int, ...]) -> Iterator[NDArray[np.float32]]:
        """Maps the region for reading, which copies nothing where the device shares the host's memory."""
        buffer, start = _as_slice(region)
        with self.lock:
            values: Any = cl.enqueue_map_buffer(self.queue, buffer, cl.map_flags.READ, start, shape, np.dtype("f4"))[0]
            with values.base:
                yield values


class Launcher:
    """A kernel with its arguments set once. The first is the mailbox, a struct that host and kernel both write."""

    def __init__(
        self, runtime: Runtime, kernel: cl.Kernel, mailbox: np.dtype[Any], *buffers: KernelArgument, groups: int = 1
    ) -> None:
        self._queue = runtime.queue
        self._kernel = kernel
        self._global_size = (groups * runtime.tiling.lanes,)
        self._group_size = (runtime.tiling.lanes,)
        self._enqueue: Callable[[], cl.Event] = partial(
            cl.enqueue_nd_range_kernel, self._queue, kernel, self._global_size, self._group_size
        )
        self._device_mailbox: cl.Buffer | None = None
        if runtime.shares_memory:
            self.bytes = runtime.shared_zeros(mailbox.itemsize)
        else:
            self.bytes = np.zeros(mailbox.itemsize, np.uint8)
            self._device_mailbox = runtime.buffer(mailbox.itemsize)
        self._arguments = (self._device_mailbox or cl.SVM(self.bytes), *buffers)  # a kernel does not keep them alive
        for position, argument in enumerate(self._arguments):
            kernel.set_arg(position, argument)
        self.mailbox: Any = self.bytes.view(mailbox).reshape(())

    def launch(self) -> None:
        if self._device_mailbox is None:
            self._enqueue().wait()
        else:
            cl.enqueue_copy(self._queue, self._device_mailbox, self.bytes)
            self._enqueue()
            cl.enqueue_copy(self._queue, self.bytes, self._device_mailbox)


def find_threaded_device(device: cl.Device, threads: int) -> cl.Device | None:
    """Returns a PoCL device for the same CPU that runs `threads` work-groups at once, if one is loaded."""
    if sys.platform != "linux" or device.platform.name != POCL or not device.type & cl.device_type.CPU:
        return None
    processors = device.platform.get_devices(cl.device_type.CPU)
    return next((processor for processor in processors if processor.max_compute_units >= threads), None)


def list_devices() -> dict[str, cl.Device]:
    """Returns every device, by an address that is the same in any process with the same drivers."""
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # the loader raises this when there are no drivers
        return {}
    return {f"{platform.name}#{i}": device for platform in platforms for i, device in enumerate(platform.get_devices())}


def _as_slice(region: Region) -> BufferSlice:
    return region if isinstance(region, BufferSlice) else BufferSlice(region, 0)


def _has_fine_grained_memory(device: cl.Device) -> bool:
    has_svm = not device.version.startswith("OpenCL 1.")  # Shared virtual memory came with OpenCL 2.
    return has_svm and bool(device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER)


def _context(device: cl.Device) -> cl.Context:
    with _CONTEXTS_LOCK:  # the threads of batched runs all ask at once, and must share one context
        if device not in _CONTEXTS:
            _CONTEXTS[device] = cl.Context([device])
        return _CONTEXTS[device]


@lru_cache(maxsize=64)
def _build_program(context: cl.Context, text: str, options: tuple[str, ...]) -> cl.Program:
    program = cl.Program(context, text)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # NVIDIA's log is never empty
        program.build(list(options))
    return program
