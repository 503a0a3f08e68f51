"""Costs from arithmetic alone, for a device that has not been measured. They are of the right order, and no more."""

from typing import NamedTuple

from triga.core.protocol import BackendCosts, BackendName, PrimitiveTimes
from triga.core.work_sizes import useful_threads
from triga.kernels.algorithms.shapes import AlgorithmShapes


class _Pace(NamedTuple):
    call: float  # seconds for a forward pass, however small
    phase: float  # and for one phase of an update
    flops: float


_PACES = {
    ("cpu", "opencl"): _Pace(1e-5, 2e-6, 4e10),
    ("cpu", "torch"): _Pace(1.5e-4, 1e-3, 4e10),
    ("gpu", "opencl"): _Pace(6e-5, 1e-4, 4e10),
    ("gpu", "torch"): _Pace(2e-4, 1.5e-3, 5e12),
    ("fpga", "fpga"): _Pace(2e-4, 3e-4, 2e10),  # docs/fpga.md has the cycles
}
_COPYING = 2e9  # bytes a second
_EACH_THREAD = 0.65


def estimate(
    shapes: AlgorithmShapes, kind: str, backend: BackendName, env_step: float, env_busy: float, is_native: bool
) -> BackendCosts:
    pace = _PACES[kind, backend]
    forward = shapes.policy_bytes / 2 / (pace.flops / 4) + shapes.cnn_flops / pace.flops
    learn = shapes.phases * pace.phase + shapes.update_flops / pace.flops
    sample = shapes.batch * (2e-8 + shapes.transition_bytes / _COPYING + 1e-7 * shapes.is_prioritized)
    sample += pace.call * (kind == "fpga")
    update = 1e-7 * shapes.batch * shapes.is_prioritized
    handover = 1e-4 + shapes.policy_bytes / _COPYING
    alone = PrimitiveTimes(
        env_step=env_step,
        env_busy=env_busy,
        inference=pace.call / shapes.envs + forward,
        native_step=forward + 3e-7 if is_native and backend == "opencl" else None,
        insert=shapes.transition_bytes / _COPYING + 1e-7,
        sample=sample,
        priority_update=update,
        learn=learn,
        learn_with_replay=learn + update,
        handover=handover,
        takeover=handover,
    )
    most = useful_threads(shapes.update_flops, shapes.batch, 16) if kind == "cpu" else 1
    speedups = {
        threads: (1 + _EACH_THREAD) ** (threads.bit_length() - 1) for threads in (2, 4, 8, 16) if threads <= most
    }
    return BackendCosts(alone=alone, shared=alone, speedups=speedups)
