"""Times an update of a standard network, for `triga bench` and the Devices page."""

import time

import numpy as np

from triga.core.error_text import describe_exception
from triga.core.protocol import BenchmarkAnswer, DeviceInfo, UpdateTiming
from triga.core.spaces import Spaces
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Agent
from triga.kernels.transitions import from_words, word_count
from triga.workers.backends.selection import BACKENDS

SHAPES = ((64, 32), (256, 256))  # width, batch
# An asynchronous algorithm is left out, because its update is that of its synchronous form.
TIMED_ALGORITHMS = [name for name, algorithm in BUILT_IN_ALGORITHMS.items() if not algorithm.traits.is_asynchronous]
_CARTPOLE = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))
_PENDULUM = Spaces(observations="", features=3, actions="", action_kind="Box", dimensions=1)
_TRANSITIONS = 1024
EMULATOR_IS_NOT_TIMED = "The emulator is not timed: its speed says nothing of a board's."


def benchmark(device: DeviceInfo) -> BenchmarkAnswer:
    """Times DQN on each back end that the device has."""
    if device.board and device.board.is_emulator:
        return BenchmarkAnswer(problem=EMULATOR_IS_NOT_TIMED)
    timings = []
    try:
        for backend, address in device.addresses.items():
            for width, batch in SHAPES:
                config = benchmark_config("dqn", width, batch)
                seconds = time_update(BACKENDS[backend].create_agent(config, address), config)
                timings.append(UpdateTiming(backend=backend, width=width, batch=batch, seconds=seconds))
    except Exception as error:
        return BenchmarkAnswer(timings=timings, problem=f"It raised {describe_exception(error)}")
    return BenchmarkAnswer(timings=timings)


def benchmark_config(algorithm: str, width: int, batch: int) -> AgentConfig:
    settings_class = BUILT_IN_ALGORITHMS[algorithm].settings
    if not BUILT_IN_ALGORITHMS[algorithm].traits.is_on_policy:
        sizes = {"batch_size": batch}
    elif "batch_size" in settings_class.model_fields:
        sizes = {"n_steps": _TRANSITIONS, "batch_size": batch}
    else:  # Its batch is its whole rollout.
        sizes = {"n_steps": batch}
    settings = settings_class.model_validate({"net_arch": [width, width], **sizes})
    return settings.config(_CARTPOLE if "Discrete" in settings_class.action_kinds else _PENDULUM, _TRANSITIONS, seed=0)


def time_update(agent: Agent, config: AgentConfig, seconds: float = 0.3) -> float:
    """Returns the mean over whole rounds, so an on-policy update includes its share of computing advantages."""
    dtype = config.transition_dtype
    transitions = from_words(
        np.random.default_rng(0).random((config.capacity, 1, word_count(dtype)), np.float32), dtype
    )
    transitions["actions"] = transitions["actions"].round()
    for transition in transitions:
        agent.insert(transition)
    per_round = config.epochs * config.minibatches if isinstance(config, OnPolicyConfig) else agent.updates_at_once
    agent.learn(1, 0)
    updates_before, began, spent = agent.updates, time.perf_counter(), 0.0
    while spent < seconds:
        agent.insert(transitions[0])  # This begins a round.
        agent.learn(per_round, 0)
        agent.finish()
        spent = time.perf_counter() - began
    return spent / (agent.updates - updates_before)
