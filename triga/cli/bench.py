"""`triga bench`: this host's speed, with no peers. `make bench` has the comparison."""

import time

import numpy as np

from triga.cli.terminal import console
from triga.kernels.dqn import DqnConfig
from triga.kernels.interfaces import Agent
from triga.kernels.networks import Mlp
from triga.workers.backends import BACKENDS
from triga.workers.host import drivers

_SHAPES = ((64, 32), (256, 64), (256, 256))  # width, batch
_TRANSITIONS = 1000
_SECONDS = 0.5


def run() -> None:
    console.print("One DQN update on CartPole's shapes, with two hidden layers, on one core.")
    console.print(f"{'device':<8}{'back end':<10}{'width':>6}{'batch':>7}{'µs':>10}{'GFLOP/s':>10}", style="bold")
    for device in drivers.find_devices():
        for name, address in device.addresses.items():
            for width, batch in _SHAPES:
                config = DqnConfig(Mlp((4, width, width, 2)), batch, _TRANSITIONS, seed=0)
                seconds = _update_seconds(BACKENDS[name].agent(config, address))
                rate = config.update_flops / seconds / 1e9
                console.print(f"{device.key:<8}{name:<10}{width:>6}{batch:>7}{seconds * 1e6:>10.1f}{rate:>10.1f}")


def _update_seconds(agent: Agent) -> float:
    for index, (observation, following) in enumerate(np.random.default_rng(0).random((_TRANSITIONS, 2, 4), np.float32)):
        agent.insert(observation, index % 2, following, 1.0, 0.99)
    updates = 8
    while True:
        began = time.perf_counter()
        agent.learn(updates, 1e-4)
        agent.finish()
        if (seconds := time.perf_counter() - began) > _SECONDS:
            return seconds / updates
        updates *= 2
