"""A programmed board. All launches and transfers come through here, so the emulator is held to a board's rules too."""

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.fpga.design import Design
from triga.kernels.fpga.errors import BadBitstream, BoardBusy, BoardHung

ALIGNMENT = 4096  # bytes. A driver copies any other host buffer before it can send it
_MOST_IN_FLIGHT = 16  # commands on one unit's queue
_SCALARS = {"i": np.int32, "u": np.uint32, "q": np.uint64, "f": np.float32, "*": None}
_ARGUMENTS = {
    "identify": "*",
    "infer": "***iii",
    "train": "****iiqqii",
    "optimise": "**iiiiiffffif",
    "manage_replay": "***iuiqqff",
}
_HELD_ELSEWHERE = (cl.status_code.DEVICE_NOT_AVAILABLE, cl.status_code.OUT_OF_RESOURCES)


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + ALIGNMENT, np.uint8)
    first = -room.ctypes.data % ALIGNMENT
    return np.ndarray(shape, dtype, room.data, first)


class FpgaBoard:
    def __init__(
        self, device: cl.Device, binary: bytes, design: Design, patience: float, on_hang: Callable[[], None]
    ) -> None:
        """`patience` is the seconds that one command may take. Raises BoardFault."""
        self.device, self.design = device, design
        self._patience, self._on_hang = patience, on_hang
        self._hang: BoardHung | None = None
        try:
            self.context = cl.Context([device])
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self.context, [device], [binary]).build()
            self.units = {name: ComputeUnit(self, cl.Kernel(program, name), name) for name in design.kernels}
        except cl.Error as error:
            if error.code in _HELD_ELSEWHERE:
                raise BoardBusy(f"Its driver says that another program holds it ({error.routine}).") from error
            raise BadBitstream(f"The driver refused it: {str(error).splitlines()[0]}.") from error
        unit, answer = self.units["identify"], self.buffer(64)
        unit.launch(answer)
        if int(unit.read(answer, (), dtype=np.uint64)) != design.identity:
            raise BadBitstream("It was compiled with other kernels, maxima or source than its manifest says.")

    def buffer(self, size: int) -> cl.Buffer:
        """Sizes and offsets are in bytes."""
        if size > self.device.max_mem_alloc_size:
            raise MemoryError(f"{size:,} bytes are more than one buffer of the board holds.")
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(64, size))

    def wait(self, event: cl.Event) -> None:
        """OpenCL's own waiting has no limit."""
        began = time.perf_counter()
        while not self._hang and (status := event.command_execution_status) != cl.command_execution_status.COMPLETE:
            waited = time.perf_counter() - began
            if status < 0 or waited > self._patience:
                what = f"failed a command with status {status}" if status < 0 else f"gave no answer in {waited:.0f} s"
                self._hang = BoardHung(f"The board {what}.")
                self._on_hang()
            time.sleep(min(0.01, waited / 8))
        if self._hang:
            raise self._hang


class ComputeUnit:
    """One kernel, with a queue of its own. Only `read` and `finish` wait for it."""

    def __init__(self, board: FpgaBoard, kernel: cl.Kernel, name: str) -> None:
        self._board, self._kernel = board, kernel
        self.queue = cl.CommandQueue(board.context)
        self._in_flight: deque[tuple[cl.Event, object]] = deque()  # to drop a transfer's event is to wait for it
        kernel.set_scalar_arg_dtypes([_SCALARS[letter] for letter in _ARGUMENTS[name]])

    def launch(self, *arguments: Any, after: Sequence[cl.Event] = ()) -> cl.Event:
        """As a single work-item."""
        return self._sent(self._kernel(self.queue, (1,), (1,), *arguments, wait_for=list(after)), arguments)

    def zeros(self, size: int) -> cl.Buffer:
        self.write(buffer := self._board.buffer(size), np.zeros(size, np.uint8))
        self.finish()
        return buffer

    def holding(self, values: NDArray[Any]) -> cl.Buffer:
        self.write(buffer := self._board.buffer(values.nbytes), values)
        self.finish()
        return buffer

    def write(self, buffer: cl.Buffer, values: NDArray[Any], offset: int = 0) -> None:
        """Of a copy, so the caller may change its array at once."""
        if values.size:
            (staged := aligned(values.shape, values.dtype))[...] = values
            self._sent(cl.enqueue_copy(self.queue, buffer, staged, dst_offset=offset, is_blocking=False), buffer)

    def copy(self, source: cl.Buffer, target: cl.Buffer) -> cl.Event:
        return self._sent(cl.enqueue_copy(self.queue, target, source, byte_count=target.size), (source, target))

    def read(self, buffer: cl.Buffer, shape: tuple[int, ...], offset: int = 0, dtype: Any = np.float32) -> NDArray[Any]:
        if (values := aligned(shape, dtype)).size:
            self._sent(cl.enqueue_copy(self.queue, values, buffer, src_offset=offset, is_blocking=False), buffer)
            self.finish()
        return values

    def finish(self, leaving: int = 0) -> None:
        while len(self._in_flight) > leaving:
            self._board.wait(self._in_flight[0][0])
            self._in_flight.popleft()

    def _sent(self, event: cl.Event, needed: object) -> cl.Event:
        self._in_flight.append((event, needed))
        self.queue.flush()
        self.finish(_MOST_IN_FLIGHT)
        return event
