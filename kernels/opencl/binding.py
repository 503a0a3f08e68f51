"""Gives an agent's fused loop its buffers, and a function that launches it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.opencl.runtime import Launcher, Region, Runtime
from triga.kernels.sources import Source

# The stages of staged_loop.cl.
_RUN_ENV_STAGES, _SAMPLE_BATCH, _LOSS_STAGE, _SUM_GRADIENTS, _OPTIMISER_STEP, _UPDATE_COUNTERS = range(6)
_PARALLEL_STAGES = (_LOSS_STAGE, _SUM_GRADIENTS, _OPTIMISER_STEP)


class BufferSizes(NamedTuple):
    """The sizes of the fused loop's buffers, in bytes."""

    memory: int
    transitions: int
    replay_index: int


class KernelSignature(NamedTuple):
    """Everything that fixes a kernel's code and buffers. Agents with equal signatures can share a launch."""

    sources: tuple[Source, ...]
    defines: tuple[tuple[str, object], ...]
    mailbox: np.dtype[Any]
    sizes: BufferSizes


class KernelBinding(NamedTuple):
    mailbox: NDArray[np.uint8]
    buffers: Sequence[Region]  # in the order of BufferSizes; all but the transitions are zeroed
    launch: Callable[[], None]


class KernelSlot(Protocol):
    """Where an agent's fused loop runs: in launches of its own (SoloSlot), or in shared ones (BatchSlot)."""

    max_commands: int  # in one launch

    def bind(self, runtime: Runtime, signature: KernelSignature) -> KernelBinding: ...


class SoloSlot:
    max_commands = 4096

    def bind(self, runtime: Runtime, signature: KernelSignature) -> KernelBinding:
        sizes = signature.sizes
        buffers = [runtime.zeros(sizes.memory), runtime.buffer(sizes.transitions), runtime.zeros(sizes.replay_index)]
        defines: dict[str, Any] = dict(signature.defines)
        if defines["THREADS"] > 1 and runtime.tiling.lanes > 1:
            launcher: Launcher = _StagedLauncher(runtime, signature, buffers)
        else:
            kernel = runtime.build(signature.sources, defines, "fused_loop")
            launcher = Launcher(runtime, kernel, signature.mailbox, *buffers, groups=defines["THREADS"])
        return KernelBinding(launcher.bytes, buffers, launcher.launch)


class _StagedLauncher(Launcher):
    """Launches each stage of an update separately, because a GPU's work-groups cannot wait for each other."""

    def __init__(self, runtime: Runtime, signature: KernelSignature, buffers: list[cl.Buffer]) -> None:
        defines: dict[str, Any] = dict(signature.defines)
        sources = (*signature.sources, "opencl/entry_points/staged_loop.cl")
        kernel = runtime.build(sources, defines, "run_stage", takes_scalars=True)
        super().__init__(runtime, kernel, signature.mailbox, *buffers, groups=defines["THREADS"])
        self._enqueue = self._enqueue_stages
        self._update_stages = [(_SAMPLE_BATCH, 0, 0)]
        for phase, loss_stages in enumerate(defines["STAGE_COUNTS"].split(",")):
            self._update_stages += [(_LOSS_STAGE, phase, number) for number in range(int(loss_stages))]
            self._update_stages += [(stage, phase, 0) for stage in (_SUM_GRADIENTS, _OPTIMISER_STEP, _UPDATE_COUNTERS)]

    def _enqueue_stages(self) -> cl.Event:
        commands = self.mailbox["commands"][: self.mailbox["command_count"]]
        for command_index, updates in enumerate(commands["updates"].tolist()):
            for stage, phase, number in [(_RUN_ENV_STAGES, 0, 0), *self._update_stages * updates]:
                self._kernel.set_arg(4, np.array([stage, command_index, phase, number], np.uint32).tobytes())
                size = self._global_size if stage in _PARALLEL_STAGES else self._group_size
                event = cl.enqueue_nd_range_kernel(self._queue, self._kernel, size, self._group_size)
        return event
