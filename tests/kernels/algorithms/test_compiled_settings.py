"""The settings of networks and optimisers, in the kernels that the compiler makes of them."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from tests.kernels import cases
from triga.kernels.activations import Activation
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.compiler.cache import cache_path
from triga.kernels.compiler.check import check_kernel
from triga.kernels.compiler.operations.random_draws import CounterBasedDraws, update_call
from triga.kernels.opencl.runtime import Runtime, list_devices
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.random_numbers import Stream
from triga.workers.backends.opencl_kernels import KernelRequest, create_kernel
from triga.workers.backends.pytorch import create_torch_agent

REGULARISED = {"layer_norm": True, "dropout": 0.2}


def config_of(algorithm, **changes):
    config = cases.random_case(algorithm.replace("a3c", "a2c"), 2).config
    config = A3cConfig(**vars(config)) if algorithm == "a3c" else config
    return replace(config, actor_layers=(19, 10), critic_layers=(21, 12), **changes)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def kernel_for(config, cpu, device):
    address = cpu.addresses["opencl"]
    return create_kernel(KernelRequest(config, address), Runtime(list_devices()[address], cases.DEVICES[device][0]))


def assert_same_gradients(kernel, config):
    """The weights are moved first, so that no LayerNorm is the identity."""
    reference, rng, batch = create_torch_agent(config, "cpu"), np.random.default_rng(0), cases.batch(config)
    state = reference.state()
    for name in state:
        if name.startswith(("online.", "target.")):
            state[name] += 0.2 * rng.standard_normal(state[name].shape, np.float32)
    for agent in (kernel, reference):
        agent.load_state(state)
    for phase in range(len(config.phases)):
        with CounterBasedDraws(config.seed, Stream.TORCH_UPDATE, update_call(0, 2 * phase)):
            expected = reference.gradients(phase, batch, 0.5)
        cases.assert_close(kernel.gradients(phase, batch, 0.5), expected)


DROQ = config_of("sac", **REGULARISED, activation="elu", policy_delay=3, optimiser=OptimiserConfig("adamw"))


@pytest.mark.parametrize(
    ("config", "device"),
    [
        long(DROQ, "avx512"),
        long(DROQ, "gpu"),
        (config_of("dqn", **REGULARISED, double_q=True, optimiser=OptimiserConfig("sgd", momentum=0.9)), "avx2"),
        long(config_of("td3", **REGULARISED, optimiser=OptimiserConfig("rmsprop", centered=True)), "32-lanes"),
        long(config_of("ppo", **REGULARISED, optimiser=OptimiserConfig(weight_decay=0.1)), "avx512"),
        long(config_of("a3c", **REGULARISED, optimiser=OptimiserConfig("rmsprop_tf_like")), "avx512"),
        long(cases.image_config("dqn", **REGULARISED, activation="gelu"), "avx512"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_regularised_networks_and_other_optimisers_match_torch(cpu, config, device):
    check_kernel(kernel_for(config, cpu, device), config)
    if not (config.cnn or config.snapshots):
        assert_same_gradients(kernel_for(config, cpu, device), config)


@pytest.mark.long
@pytest.mark.parametrize("activation", get_args(Activation))
def test_each_activation_matches_torch(cpu, activation):
    config = config_of("dqn", activation=activation)
    check_kernel(kernel_for(config, cpu, "avx512"), config)
    assert_same_gradients(kernel_for(config, cpu, "avx512"), config)


@pytest.mark.long
def test_one_kernel_serves_every_rate_delay_and_optimiser(cpu):
    config = replace(DROQ, dropout=0.6, policy_delay=2, optimiser=OptimiserConfig("sgd", momentum=0.5, nesterov=True))
    assert cache_path(config) == cache_path(DROQ) != cache_path(replace(DROQ, dropout=None))
    check_kernel(kernel_for(config, cpu, "avx512"), config)
