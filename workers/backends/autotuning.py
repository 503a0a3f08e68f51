"""Times the back ends for `backend: auto`. On images, the faster one depends on the processor and its libraries."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from triga.core.protocol.hosts import DeviceInfo
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import Batch, Minibatch, SequenceMinibatch
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import BACKENDS, BackendChoice, choose_backend

_REPEATS = 3
_GPU_REPEATS = 8  # On a GPU, the first calls only warm up a graph.
_MAX_BATCH_SIZE = 256


def choose_fastest_backend(
    config: AgentConfig, device: DeviceInfo, threads: int, updates_per_step: float
) -> BackendChoice | None:
    """Returns None unless at least two back ends can run the config on the device."""
    present = [backend for backend in BACKENDS.values() if backend.name in device.addresses]
    usable = [backend for backend in present if not backend.refusal_reason(config, device.addresses[backend.name])]
    if len(usable) < 2:
        return None
    try:
        times = {backend.name: _time_step(backend, config, device, threads, updates_per_step) for backend in usable}
    except CompileError as error:
        return choose_backend("auto", config, device, compile_error=error)
    fastest = min(usable, key=lambda backend: times[backend.name])
    listed = " and ".join(f"{1000 * seconds:.2f} ms on {name}" for name, seconds in times.items())
    return BackendChoice(fastest, f"It was timed as the faster here: a step's acting and learning took {listed}.")


def _time_step(backend: Backend, config: AgentConfig, device: DeviceInfo, cores: int, updates_per_step: float) -> float:
    """Returns the seconds of acting and learning for one environment step, scaled up from a small batch."""
    assert config.cnn
    address = device.addresses[backend.name]
    size = min(config.batch_size, _MAX_BATCH_SIZE)
    small_config = replace(config, capacity=config.envs, batch_size=size, cnn=replace(config.cnn, orthogonal=False))
    agent: Any = backend.create_agent(small_config, address, backend.thread_count(config, address, cores, 1))

    observations = np.ones((max(size, config.envs), config.observation_size), np.float32)
    actions = np.zeros((size, config.action_size), np.float32)
    ones = np.ones(size, np.float32)
    if isinstance(config, OffPolicyConfig):
        batch: Any = Batch(observations[:size], actions, observations[:size], ones, ones, ones)
    else:
        batch = Minibatch(observations[:size], actions, ones, ones, ones, -ones)
    if config.state_size:  # It is one sequence.
        states, starts = np.zeros((size, config.state_size), np.float32), np.float32(np.arange(size) == 0)
        batch = SequenceMinibatch._make([*batch, states, starts])

    def best_time(work: Callable[[], object]) -> float:
        times = []
        for _ in range(_GPU_REPEATS if device.kind == "gpu" else _REPEATS):
            start = time.perf_counter()
            work()
            agent.finish()
            times.append(time.perf_counter() - start)
        return min(times)

    acting_seconds = best_time(lambda: agent.act(observations[: config.envs], 0, 0)) / config.envs
    update_seconds = best_time(lambda: agent.update(batch, 0)) * config.batch_size / size
    return acting_seconds + updates_per_step * update_seconds
