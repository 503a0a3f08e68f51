"""Estimates costs from FLOP counts, for a device that has not been measured. Only their order of magnitude is right."""

from typing import NamedTuple

from triga.core.protocol import BackendCosts, BackendName, PrimitiveTimes
from triga.core.work_sizes import useful_threads
from triga.kernels.algorithms.shapes import AlgorithmShapes


class _TypicalSpeed(NamedTuple):
    call_seconds: float  # the overhead of a forward pass
    phase_seconds: float  # the overhead of one phase of an update
    flops: float


_TYPICAL_SPEEDS = {
    ("cpu", "opencl"): _TypicalSpeed(1e-5, 2e-6, 4e10),
    ("cpu", "torch"): _TypicalSpeed(1.5e-4, 1e-3, 4e10),
    ("gpu", "opencl"): _TypicalSpeed(6e-5, 1e-4, 4e10),
    ("gpu", "torch"): _TypicalSpeed(2e-4, 1.5e-3, 5e12),
    ("fpga", "fpga"): _TypicalSpeed(2e-4, 3e-4, 2e10),  # docs/fpga.md has the cycle counts.
}
_COPY_BYTES_PER_SECOND = 2e9
_SPEEDUP_PER_DOUBLING = 1.65  # of the threads


def estimate_backend_costs(
    shapes: AlgorithmShapes, kind: str, backend: BackendName, env_step: float, env_busy: float, is_compiled: bool
) -> BackendCosts:
    speed = _TYPICAL_SPEEDS[kind, backend]
    forward = shapes.policy_bytes / 2 / (speed.flops / 4) + shapes.cnn_flops / speed.flops
    learn = shapes.phases * speed.phase_seconds + shapes.update_flops / speed.flops
    copy = shapes.transition_bytes / _COPY_BYTES_PER_SECOND
    tree_walk = 1e-7 if shapes.is_prioritized else 0
    sample = shapes.batch * (2e-8 + copy + tree_walk)
    if kind == "fpga":
        sample += speed.call_seconds
    priority_update = tree_walk * shapes.batch
    handover = 1e-4 + shapes.policy_bytes / _COPY_BYTES_PER_SECOND
    times = PrimitiveTimes(
        env_step=env_step,
        env_busy=env_busy,
        inference=speed.call_seconds / shapes.envs + forward,
        native_step=forward + 3e-7 if is_compiled and backend == "opencl" else None,
        insert=copy + 1e-7,
        sample=sample,
        priority_update=priority_update,
        learn=learn,
        learn_with_replay=learn + priority_update,
        handover=handover,
        takeover=handover,
    )
    max_threads = useful_threads(shapes.update_flops, shapes.batch, 16) if kind == "cpu" else 1
    speedups = {2**power: _SPEEDUP_PER_DOUBLING**power for power in range(1, 5) if 2**power <= max_threads}
    return BackendCosts(alone=times, shared=times, speedups=speedups)
