"""Which back end is faster on pictures depends on the processor and its libraries, so `auto` times both."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from triga.core.protocol import DeviceInfo
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import Batch, Minibatch
from triga.workers.backends.selection import BACKENDS, Backend, BackendChoice

_TRIES, _TRIES_ON_A_GPU = 3, 8  # there the first are a graph's rehearsals
_MOST_SAMPLES = 256


def choose_fastest_backend(
    config: AgentConfig, device: DeviceInfo, threads: int, updates_per_step: float
) -> BackendChoice | None:
    """None unless both can run it there."""
    runnable = [it for it in BACKENDS.values() if it.name in device.addresses]
    if len(runnable := [it for it in runnable if not it.refusal_reason(config, device.addresses[it.name])]) < 2:
        return None
    times = {it.name: _step_seconds(it, config, device, threads, updates_per_step) for it in runnable}
    winner = min(runnable, key=lambda it: times[it.name])
    listed = " and ".join(f"{1000 * seconds:.2f} ms on {name}" for name, seconds in times.items())
    return BackendChoice(winner, f"It was timed as the faster here: a step's acting and learning took {listed}.")


def _step_seconds(
    backend: Backend, config: AgentConfig, device: DeviceInfo, offered: int, updates_per_step: float
) -> float:
    assert config.cnn
    address, size = device.addresses[backend.name], min(config.batch_size, _MOST_SAMPLES)
    small = replace(config, capacity=config.envs, batch_size=size, cnn=replace(config.cnn, orthogonal=False))
    agent: Any = backend.create_agent(small, address, backend.thread_count(config, address, offered, 1))
    seen = np.ones((max(size, config.envs), config.observation_size), np.float32)
    ones, actions = np.ones(size, np.float32), np.zeros((size, config.action_size), np.float32)
    batch: Any = Minibatch(seen[:size], actions, ones, ones, ones, -ones)
    if isinstance(config, OffPolicyConfig):
        batch = Batch(seen[:size], actions, seen[:size], ones, ones, ones)

    def least(work: Callable[[], object]) -> float:
        spent = []
        for _ in range(_TRIES_ON_A_GPU if device.kind == "gpu" else _TRIES):
            began = time.perf_counter()
            work()
            agent.finish()
            spent.append(time.perf_counter() - began)
        return min(spent)

    acting = least(lambda: agent.act(seen[: config.envs], 0, 0)) / config.envs
    return acting + least(lambda: agent.update(batch, 0)) * updates_per_step * config.batch_size / size
