"""Where an agent's loop runs: in launches of its own, or spread over a GPU's work-groups."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.opencl.runtime import Launcher, Region, Runtime

_FOLLOW, _DRAW, _FIND, _SUM, _TAKE_STEP, _COUNT = range(6)  # wide.cl's stages


class KernelSignature(NamedTuple):
    """Agents with the same one can share a launch."""

    sources: tuple[str, ...]
    defines: tuple[tuple[str, object], ...]
    order: np.dtype[Any]
    sizes: tuple[int, int, int]  # in bytes: its memory, its rows and their index


class KernelBinding(NamedTuple):
    order: NDArray[np.uint8]  # which host and kernel both use
    buffers: Sequence[Region]  # as the blueprint's sizes. The rows may hold anything, and the others are zeroed
    launch: Callable[[], None]


class KernelSlot(Protocol):
    max_commands: int

    def bind(self, runtime: Runtime, blueprint: KernelSignature) -> KernelBinding: ...


class SoloSlot:
    max_commands = 4096

    def bind(self, runtime: Runtime, blueprint: KernelSignature) -> KernelBinding:
        sources, defines, order, (memory, rows, index) = blueprint
        buffers, named = [runtime.zeros(memory), runtime.buffer(rows), runtime.zeros(index)], dict(defines)
        if named["THREADS"] != 1 and runtime.tiling.lanes > 1:
            kernel = runtime.build((*sources, "wide.cl"), named, "advance_a_stage", takes_scalars=True)
            launcher: Launcher = _Staged(runtime, kernel, order, buffers, named)
        else:
            teams: Any = named["THREADS"]
            launcher = Launcher(runtime, runtime.build(sources, named, "advance"), order, *buffers, teams=teams)
        return KernelBinding(launcher.bytes, buffers, launcher.launch)


class _Staged(Launcher):
    """Work-groups cannot wait for each other, so each of the loop's waits is the end of a launch."""

    def __init__(
        self,
        runtime: Runtime,
        kernel: cl.Kernel,
        order: np.dtype[Any],
        buffers: list[cl.Buffer],
        defines: Mapping[str, Any],
    ) -> None:
        super().__init__(runtime, kernel, order, *buffers, teams=defines["THREADS"])
        stages = [(stage, phase) for phase in range(defines["PHASES"]) for stage in (_FIND, _SUM, _TAKE_STEP, _COUNT)]
        self._update = [(_DRAW, 0), *stages]

    def _enqueue(self) -> cl.Event:
        everyone, one = self._sizes
        for entry, updates in enumerate(self.mailbox["tape"]["updates"][: self.mailbox["commands"]].tolist()):
            for stage, phase in [(_FOLLOW, 0), *self._update * updates]:
                self._kernel.set_arg(4, np.array([stage, entry, phase, 0], np.uint32).tobytes())
                size = everyone if stage in (_FIND, _SUM, _TAKE_STEP) else one
                last = cl.enqueue_nd_range_kernel(self._queue, self._kernel, size, one)
        return last
