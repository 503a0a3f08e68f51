"""An OpenCL device: how kernels are tiled for it, built on it, and given memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import pyopencl as cl

from triga.kernels.interfaces import Floats

# PoCL reads these when it builds. By default it adds barriers to inner loops, and then copies all the code
# that follows each conditional barrier: a build of seconds takes minutes.
os.environ.setdefault("POCL_FORCE_PARALLEL_OUTER_LOOP", "0")
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")

BLOCKS = ("lanes.cl", "draws.cl", "activations.cl", "matmul.cl", "mlp.cl", "optimise.cl", "replay.cl")


@dataclass(frozen=True)
class Tiling:
    vector: int  # floats in a vector: 4, 8 or 16
    tile_vectors: int  # a register tile's width
    tile_sums: int  # vectors of sums that it may hold
    lanes: int = 1

    @classmethod
    def for_device(cls, device: cl.Device) -> "Tiling":
        if not device.type & cl.device_type.CPU:
            return cls(4, 1, 4, lanes=min(128, device.max_work_group_size))
        target = _program(_context(device), ("target.cl",), ()).kernel_names
        return {"avx512": AVX512, "avx": AVX2}.get(target, cls(4, 2, 12))

    def pad(self, floats: int) -> int:
        return -(-floats // self.vector) * self.vector

    def defines(self) -> dict[str, object]:
        return {"VEC": self.vector, "TILE_VECTORS": self.tile_vectors, "TILE_SUMS": self.tile_sums, "LANES": self.lanes}


AVX512 = Tiling(16, 4, 24)  # 6 x 4 sums, in 32 registers
AVX2 = Tiling(8, 2, 12)  # 6 x 2, in 16


class Runtime:
    def __init__(self, device: cl.Device, tiling: Tiling | None = None, share_memory: bool = True) -> None:
        self.device = device
        self.tiling = tiling or Tiling.for_device(device)
        self.shares_memory = share_memory and _has_fine_grained_memory(device)
        self.context = _context(device)
        self.queue = cl.CommandQueue(self.context)

    def build(self, sources: Sequence[str], defines: Mapping[str, object], kernel: str) -> cl.Kernel:
        """Compile the building blocks and then `sources`. Drivers and PyOpenCL cache the binaries."""
        options = tuple(f"-D{name}={value}" for name, value in {**self.tiling.defines(), **defines}.items())
        return cl.Kernel(_program(self.context, (*BLOCKS, *sources), options), kernel)

    def buffer(self, floats: int) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 4 * floats)

    def write(self, buffer: cl.Buffer, values: Floats, offset: int = 0) -> None:
        if values.size:
            cl.enqueue_copy(self.queue, buffer, np.ascontiguousarray(values, np.float32), dst_offset=4 * offset)

    def read(self, buffer: cl.Buffer, floats: int, offset: int = 0) -> Floats:
        values = np.empty(floats, np.float32)
        if floats:
            cl.enqueue_copy(self.queue, values, buffer, src_offset=4 * offset)
        return values


class Launcher:
    """A kernel with its arguments set once. The first is `mailbox`, which host and kernel both use."""

    def __init__(self, runtime: Runtime, kernel: cl.Kernel, mailbox_floats: int, *buffers: cl.Buffer) -> None:
        self._queue = runtime.queue
        self._kernel = kernel
        self._size = (runtime.tiling.lanes,)
        self._copy: cl.Buffer | None = None
        self.mailbox: Floats
        if runtime.shares_memory:
            self.mailbox = cl.fsvm_empty(runtime.context, mailbox_floats, np.dtype(np.float32), alignment=64)
            self.mailbox[:] = 0
            kernel.set_args(cl.SVM(self.mailbox), *buffers)
        else:
            self.mailbox = np.zeros(mailbox_floats, np.float32)
            self._copy = runtime.buffer(mailbox_floats)
            kernel.set_args(self._copy, *buffers)

    def launch(self) -> None:
        if self._copy is None:
            cl.enqueue_nd_range_kernel(self._queue, self._kernel, self._size, self._size).wait()
        else:
            cl.enqueue_copy(self._queue, self._copy, self.mailbox)
            cl.enqueue_nd_range_kernel(self._queue, self._kernel, self._size, self._size)
            cl.enqueue_copy(self._queue, self.mailbox, self._copy)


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


def _has_fine_grained_memory(device: cl.Device) -> bool:
    return not device.version.startswith("OpenCL 1.") and bool(
        device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER
    )


@cache
def _context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


@cache
def _program(context: cl.Context, sources: tuple[str, ...], options: tuple[str, ...]) -> cl.Program:
    text = "".join(f'#line 1 "{name}"\n{(files(__package__) / name).read_text()}' for name in sources)
    program = cl.Program(context, text)
    program.build(["-w", *options])
    return program
