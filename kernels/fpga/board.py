"""A programmed board. Every launch and transfer goes through here, so the emulator is held to a board's rules too."""

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.fpga.design import BitstreamRequirement, Design
from triga.kernels.fpga.errors import BadBitstream, BoardBusy, BoardHung

ALIGNMENT = 4096  # bytes. A driver must copy a host buffer with less alignment before it can send it
_MAX_IN_FLIGHT = 16  # commands on one unit's queue
# Each kernel's arguments, a letter each: a buffer, an int, a uint, a ulong or a float.
_KERNEL_ARGUMENTS = {
    "identify": "*",
    "infer": "***iii",
    "train": "****iiqqii",
    "optimise": "**iiiiiffffif",
    "manage_replay": "***iuiqqff",
}
_ARGUMENT_TYPES = {"*": None, "i": np.int32, "u": np.uint32, "q": np.uint64, "f": np.float32}
_BUSY_CODES = (cl.status_code.DEVICE_NOT_AVAILABLE, cl.status_code.OUT_OF_RESOURCES)


class FpgaBoard:
    def __init__(
        self, device: cl.Device, binary: bytes, design: Design, timeout: float, on_hang: Callable[[], None]
    ) -> None:
        """Programs the board, or raises BoardError. `timeout` is the seconds that one command may take."""
        self.device, self.design = device, design
        self._timeout, self._on_hang = timeout, on_hang
        self._hang: BoardHung | None = None
        try:
            self.context = cl.Context([device])
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self.context, [device], [binary]).build()
            self.units = {name: ComputeUnit(self, cl.Kernel(program, name), name) for name in design.kernels}
        except cl.Error as error:
            if error.code in _BUSY_CODES:
                raise BoardBusy(f"The board's driver says that another program holds it ({error.routine}).") from error
            raise BadBitstream(f"The driver refused it: {str(error).splitlines()[0]}.") from error
        unit, answer = self.units["identify"], self.buffer(64)
        unit.launch(answer)
        if int(unit.read(answer, (), dtype=np.uint64)) != design.identity:
            raise BadBitstream("It was compiled with other kernels, maxima or source than its manifest says.")

    def require(self, requirement: BitstreamRequirement) -> None:
        """Raises BadBitstream unless the loaded bitstream meets the requirement."""
        if mismatch := self.design.describe_mismatch(requirement):
            raise BadBitstream(f"The bitstream on the board {mismatch}.")

    def buffer(self, size: int) -> cl.Buffer:
        """Allocates `size` bytes."""
        if size > self.device.max_mem_alloc_size:
            raise MemoryError(f"{size:,} bytes are more than one buffer of the board holds.")
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(64, size))

    def wait(self, event: cl.Event) -> None:
        """Polls the event, because OpenCL's own waiting has no timeout. Raises BoardHung."""
        began = time.perf_counter()
        while not self._hang:
            status = event.command_execution_status
            if status == cl.command_execution_status.COMPLETE:
                return
            waited = time.perf_counter() - began
            if status < 0 or waited > self._timeout:
                what = f"failed a command with status {status}" if status < 0 else f"gave no answer in {waited:.0f} s"
                self._hang = BoardHung(f"The board {what}.")
                self._on_hang()
            time.sleep(min(0.01, waited / 8))
        raise self._hang


class ComputeUnit:
    """One kernel, with a queue of its own. `launch`, `write` and `copy` only enqueue. Sizes and offsets are bytes."""

    def __init__(self, board: FpgaBoard, kernel: cl.Kernel, name: str) -> None:
        self._board, self._kernel = board, kernel
        self.queue = cl.CommandQueue(board.context)
        # Each command's event and what it uses are kept, because PyOpenCL waits for a copy when its event is dropped.
        self._in_flight: deque[tuple[cl.Event, object]] = deque()
        kernel.set_scalar_arg_dtypes([_ARGUMENT_TYPES[letter] for letter in _KERNEL_ARGUMENTS[name]])

    def launch(self, *arguments: Any, wait_for: Sequence[cl.Event] = ()) -> cl.Event:
        """Launches the kernel as a single work-item."""
        return self._track(self._kernel(self.queue, (1,), (1,), *arguments, wait_for=list(wait_for)), arguments)

    def zeros(self, size: int) -> cl.Buffer:
        return self.upload(np.zeros(size, np.uint8))

    def upload(self, values: NDArray[Any]) -> cl.Buffer:
        buffer = self._board.buffer(values.nbytes)
        self.write(buffer, values)
        self.finish()
        return buffer

    def write(self, buffer: cl.Buffer, values: NDArray[Any], offset: int = 0) -> None:
        """Sends a copy of `values`, so the caller may change them at once."""
        if values.size:
            staged = _aligned_array(values.shape, values.dtype)
            staged[...] = values
            self._track(cl.enqueue_copy(self.queue, buffer, staged, dst_offset=offset, is_blocking=False), buffer)

    def copy(self, source: cl.Buffer, target: cl.Buffer) -> cl.Event:
        return self._track(cl.enqueue_copy(self.queue, target, source, byte_count=target.size), (source, target))

    def read(self, buffer: cl.Buffer, shape: tuple[int, ...], offset: int = 0, dtype: Any = np.float32) -> NDArray[Any]:
        values = _aligned_array(shape, dtype)
        if values.size:
            self._track(cl.enqueue_copy(self.queue, values, buffer, src_offset=offset, is_blocking=False), buffer)
            self.finish()
        return values

    def finish(self, max_pending: int = 0) -> None:
        while len(self._in_flight) > max_pending:
            self._board.wait(self._in_flight[0][0])
            self._in_flight.popleft()

    def _track(self, event: cl.Event, in_use: object) -> cl.Event:
        self._in_flight.append((event, in_use))
        self.queue.flush()
        self.finish(_MAX_IN_FLIGHT)
        return event


def _aligned_array(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % ALIGNMENT)
