"""`triga bench`: this host's speed, with no peers. `make bench` has the comparison."""

import time

import numpy as np

from triga.cli.terminal import console
from triga.kernels.config import Config, OnPolicyConfig
from triga.kernels.interfaces import Agent
from triga.workers.algorithms import ALGORITHMS
from triga.workers.backends import BACKENDS
from triga.workers.host import drivers
from triga.workers.spaces import Spaces

_CARTPOLE = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))
_PENDULUM = Spaces(observations="", features=3, actions="", action_kind="Box", dimensions=1)
_SHAPES = ((64, 32), (256, 256))  # width, batch
_TRANSITIONS = 1024


def run() -> None:
    console.print("One update on CartPole's or Pendulum's shapes, with two hidden layers, on one core.")
    heading = f"{'device':<8}{'back end':<10}{'algorithm':<10}{'width':>6}{'batch':>7}{'µs':>10}{'GFLOP/s':>10}"
    console.print(heading, style="bold")
    for device in drivers.find_devices():
        for backend, address in device.addresses.items():
            for algorithm in ALGORITHMS:
                for width, batch in _SHAPES:
                    config = config_of(algorithm, width, batch)
                    seconds = update_seconds(BACKENDS[backend].agent(config, address), config)
                    figures = f"{width:>6}{batch:>7}{seconds * 1e6:>10.1f}{config.update_flops / seconds / 1e9:>10.1f}"
                    console.print(f"{device.key:<8}{backend:<10}{algorithm:<10}{figures}")


def config_of(algorithm: str, width: int, batch: int) -> Config:
    kind = ALGORITHMS[algorithm]
    sizes = {"a2c": {"n_steps": batch}, "ppo": {"n_steps": _TRANSITIONS, "batch_size": batch}}
    settings = kind.model_validate({"net_arch": [width, width], **sizes.get(algorithm, {"batch_size": batch})})
    return settings.config(_CARTPOLE if "Discrete" in kind.action_kinds else _PENDULUM, _TRANSITIONS, seed=0)


def update_seconds(agent: Agent, config: Config, seconds: float = 0.3) -> float:
    """The mean over whole rounds, so an on-policy update carries its share of estimating the rollout."""
    rows = np.random.default_rng(0).random((config.capacity, 1, config.row_size), np.float32)
    rows[..., config.observation_size] = rows[..., config.observation_size].round()
    for row in rows:
        agent.insert(row)
    per_round = config.epochs * config.minibatches if isinstance(config, OnPolicyConfig) else agent.updates_at_once
    agent.learn(1, 0)
    before, began = agent.updates, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds:
        agent.insert(rows[0])  # begins a round
        agent.learn(per_round, 0)
        agent.finish()
    return spent / (agent.updates - before)
