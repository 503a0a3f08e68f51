"""An OpenCL device: how kernels are tiled for it, built on it, and given memory."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.opencl.precompile import POCL, precompile

# PoCL reads these when it builds. By default it adds barriers to inner loops, and then copies all the code
# that follows each conditional barrier: a build of seconds takes minutes.
os.environ.setdefault("POCL_FORCE_PARALLEL_OUTER_LOOP", "0")
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")

BASICS = ("lanes.cl", "maths.cl", "draws.cl")
_CONTEXTS: dict[cl.Device, cl.Context] = {}
_CONTEXTS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Tiling:
    vector: int  # floats in a vector: 4, 8 or 16
    tile_vectors: int  # a register tile's width
    tile_sums: int  # vectors of sums that it may hold
    lanes: int = 1
    max_columns: int = 8  # vectors of samples that go through a network at once; up to twice as many to save padding

    @classmethod
    def for_device(cls, device: cl.Device) -> "Tiling":
        if not device.type & cl.device_type.CPU:
            return cls(4, 1, 4, lanes=min(128, device.max_work_group_size), max_columns=256)
        target = _program(_context(device), _text(["target.cl"]), ("-w",)).kernel_names
        return {"avx512": AVX512, "avx": AVX2}.get(target, cls(4, 2, 12))

    def pad(self, floats: int) -> int:
        return -(-floats // self.vector) * self.vector

    def defines(self) -> dict[str, object]:
        return {"VEC": self.vector, "TILE_VECTORS": self.tile_vectors, "TILE_SUMS": self.tile_sums, "LANES": self.lanes}


AVX512 = Tiling(16, 4, 24)  # 6 x 4 sums, in 32 registers
AVX2 = Tiling(8, 2, 12)  # 6 x 2, in 16


class BufferSlice(NamedTuple):
    """Part of a buffer, for the host to read and write. A driver would track a sub-buffer at every launch."""

    buffer: cl.Buffer
    start: int


Region = cl.Buffer | BufferSlice


class Runtime:
    def __init__(
        self, device: cl.Device, tiling: Tiling | None = None, share_memory: bool = True, compile_apart: bool = False
    ) -> None:
        self._compiles_apart = compile_apart
        self.device = device
        self.tiling = tiling or Tiling.for_device(device)
        self.shares_memory = share_memory and _has_fine_grained_memory(device)
        self.context = _context(device)
        self.queue = cl.CommandQueue(self.context)
        self.lock = threading.RLock()  # a fleet's threads share the queue, which PoCL's serial driver does not survive

    def build(
        self, sources: Sequence[str], defines: Mapping[str, object], kernel: str, takes_scalars: bool = False
    ) -> cl.Kernel:
        """Compile the basics and then `sources`. Drivers and PyOpenCL cache the binaries."""
        options = ("-w", *(f"-D{name}={value}" for name, value in {**self.tiling.defines(), **defines}.items()))
        text = _text((*BASICS, *sources))
        if self._compiles_apart and not takes_scalars:  # that would launch it with buffers alone
            precompile(self.device, text, options, kernel, self.tiling.lanes)
        return cl.Kernel(_program(self.context, text, options), kernel)

    def buffer(self, size: int) -> cl.Buffer:
        """Sizes and offsets are in bytes."""
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def holding(self, values: NDArray[Any]) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)

    def zeros(self, size: int) -> cl.Buffer:
        buffer = self.buffer(size)
        with self.lock:
            cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(1, np.uint32), 0, size).wait()
        return buffer

    def write(self, region: Region, values: NDArray[Any], offset: int = 0) -> None:
        buffer, start = _as_slice(region)
        if values.size:
            with self.lock:
                cl.enqueue_copy(self.queue, buffer, np.ascontiguousarray(values), dst_offset=start + offset)

    def read(self, region: Region, shape: tuple[int, ...], offset: int = 0, dtype: Any = np.float32) -> NDArray[Any]:
        (buffer, start), values = _as_slice(region), np.empty(shape, dtype)
        if values.size:
            with self.lock:
                cl.enqueue_copy(self.queue, values, buffer, src_offset=start + offset)
        return values

    @contextmanager
    def view(self, region: Region, shape: tuple[int, ...]) -> Iterator[NDArray[np.float32]]:
        """For reading, with no copy where the device shares the host's memory."""
        buffer, start = _as_slice(region)
        with self.lock:
            values: Any = cl.enqueue_map_buffer(self.queue, buffer, cl.map_flags.READ, start, shape, np.dtype("f4"))[0]
            with values.base:
                yield values


class Launcher:
    """A kernel with its arguments set once. The first is `mailbox`, which host and kernel both use."""

    def __init__(
        self, runtime: Runtime, kernel: cl.Kernel, mailbox: np.dtype[Any], *buffers: cl.Buffer, teams: int = 1
    ) -> None:
        self._queue = runtime.queue
        self._kernel = kernel
        self._sizes = (teams * runtime.tiling.lanes,), (runtime.tiling.lanes,)
        self._copy: cl.Buffer | None = None
        if runtime.shares_memory:
            self.bytes = cl.fsvm_empty(runtime.context, mailbox.itemsize, np.dtype(np.uint8), alignment=64)
            self.bytes[:] = 0
        else:
            self.bytes = np.zeros(mailbox.itemsize, np.uint8)
            self._copy = runtime.buffer(mailbox.itemsize)
        self._arguments = (self._copy or cl.SVM(self.bytes), *buffers)  # a kernel does not keep them alive
        for place, argument in enumerate(self._arguments):
            kernel.set_arg(place, argument)
        self.mailbox: Any = self.bytes.view(mailbox).reshape(())

    def launch(self) -> None:
        if self._copy is None:
            self._enqueue().wait()
        else:
            cl.enqueue_copy(self._queue, self._copy, self.bytes)
            self._enqueue()
            cl.enqueue_copy(self._queue, self.bytes, self._copy)

    def _enqueue(self) -> cl.Event:
        return cl.enqueue_nd_range_kernel(self._queue, self._kernel, *self._sizes)


def find_threaded_device(device: cl.Device, threads: int) -> cl.Device | None:
    """PoCL's device for the same CPU that runs this many work-groups at once, if it is loaded."""
    if device.platform.name != POCL or not device.type & cl.device_type.CPU:
        return None
    processors = device.platform.get_devices(cl.device_type.CPU)
    return next((twin for twin in processors if twin.max_compute_units >= threads and sys.platform == "linux"), None)


def list_devices() -> dict[str, cl.Device]:
    """Every device, by an address that holds for any process with the same drivers."""
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # the loader's way to say that there are no drivers
        return {}
    return {
        f"{platform.name}#{index}": device
        for platform in platforms
        for index, device in enumerate(platform.get_devices())
    }


def _as_slice(region: Region) -> BufferSlice:
    return region if isinstance(region, BufferSlice) else BufferSlice(region, 0)


def _has_fine_grained_memory(device: cl.Device) -> bool:
    return not device.version.startswith("OpenCL 1.") and bool(
        device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER
    )


def _context(device: cl.Device) -> cl.Context:
    with _CONTEXTS_LOCK:  # a fleet's threads all ask at once, and must get the same
        return _CONTEXTS.get(device) or _CONTEXTS.setdefault(device, cl.Context([device]))


def _text(sources: Sequence[str]) -> str:
    return "".join(f'#line 1 "{name}"\n{(files(__package__) / name).read_text()}' for name in sources)


@lru_cache(maxsize=64)
def _program(context: cl.Context, text: str, options: tuple[str, ...]) -> cl.Program:
    program = cl.Program(context, text)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # NVIDIA's log is never empty
        program.build(list(options))
    return program
