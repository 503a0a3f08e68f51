"""Times a built-in algorithm's update for each line of standard input, and prints the seconds of one update.

It runs as a script under this checkout and under release 0.1.0, whose modules and methods have other names.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np

from triga.kernels.interfaces import Minibatch

TURN_SECONDS = 0.04
A3C_BATCH = 15  # An A3C server trains on about three waiting rollouts at once, of five steps each.
Timer = Callable[[], float]


def _checkout_timer(algorithm: str, width: int, batch: int) -> Timer:
    from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
    from triga.workers.backends.selection import BACKENDS
    from triga.workers.daemon.devices import discovery
    from triga.workers.daemon.profiling import update_benchmark
    from triga.workers.envs import check
    from triga.workers.envs.adapter import EnvConfig

    backend, address = BACKENDS["opencl"], discovery.find_devices()[0].addresses["opencl"]
    if algorithm == "a3c":
        spaces = check.probe_env(EnvConfig("CartPole-v1")).spaces
        config = BUILT_IN_ALGORITHMS["a3c"].settings(net_arch=[width, width]).config(spaces, 1024, 0)
        server = backend.create_a3c_server(config, address)
        return partial(_time_a3c_update, server.save_snapshot, server.train_with_snapshot, config.features)
    config = update_benchmark.benchmark_config(algorithm, width, batch)
    return partial(update_benchmark.time_update, backend.create_agent(config, address), config, TURN_SECONDS)


def _release_timer(algorithm: str, width: int, batch: int) -> Timer:
    from triga.workers.algorithms import ALGORITHMS
    from triga.workers.backends import BACKENDS
    from triga.workers.host import drivers, timing

    backend, address = BACKENDS["opencl"], drivers.find_devices()[0].addresses["opencl"]
    if algorithm == "a3c":
        config = ALGORITHMS["a3c"](net_arch=[width, width]).config(timing._CARTPOLE, 1024, 0)
        server = backend.server(config, address)
        return partial(_time_a3c_update, server.keep, server.train_with, config.features)
    config = timing.config_of(algorithm, width, batch)
    return partial(timing.update_seconds, backend.agent(config, address), config, TURN_SECONDS)


def _time_a3c_update(save_snapshot: Callable[[int], None], train: Callable[..., Any], features: int) -> float:
    random = np.random.default_rng(0)
    observations = random.random((A3C_BATCH, features), np.float32)
    actions = random.integers(2, size=(A3C_BATCH, 1)).astype(np.float32)
    batch = Minibatch(observations, actions, *random.standard_normal((4, A3C_BATCH), np.float32))
    save_snapshot(0)
    updates, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < TURN_SECONDS:
        train(0, batch, 0.0)
        updates += 1
    return spent / updates


if __name__ == "__main__":
    create_timer = cache(_release_timer if sys.argv[1] == "0.1.0" else _checkout_timer)
    # An update never waits, so its processor time is its whole time, without that of other processes on the core.
    with mock.patch.object(time, "perf_counter", time.process_time):
        for line in sys.stdin:
            print(create_timer(*json.loads(line))(), flush=True)
