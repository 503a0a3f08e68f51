"""Each algorithm's fused kernel, compared with its torch agent."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.kernels import cases
from tests.kernels.cases import Case, assert_close, play
from tests.kernels.gradients import ExpectedGradients
from tests.marks import long
from triga.kernels import networks, selftest
from triga.kernels.config import OnPolicyConfig
from triga.kernels.opencl.fused_agent import FusedAgent
from triga.kernels.opencl.runtime import Runtime, find_threaded_device, list_devices
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.backends.selection import BACKENDS

SMALL = replace(selftest.CONFIG, capacity=50, tau=0.5)
# Each case is a program to compile. These have every algorithm and every tiling.
QUICK = {"dqn": (1, 2), "ddpg": (0,), "td3": (3,), "sac": (3,), "ppo": (0, 1), "a2c": (3,)}
CASES = [
    *(
        cases.random_case(algorithm, number)
        if number in QUICK[algorithm]
        else long(cases.random_case(algorithm, number))
        for algorithm in cases.ALGORITHMS
        for number in range(4)
    ),
    cases.sde_case("sac", 0),
    cases.sde_case("ppo", 3),
    long(cases.sde_case("sac", 3)),
    long(cases.sde_case("a2c", 2)),
    cases.random_case("td3", 1)._replace(device="wide"),
    long(cases.random_case("ppo", 1)._replace(device="wide")),
    long(cases.random_case("sac", 2)._replace(device="wide-128-lanes")),
    Case("dqn", "avx512", replace(SMALL, actor_layers=(256, 256), batch_size=64)),
    Case("dqn", "avx2", replace(SMALL, features=1, choices=(1,), actor_layers=(), batch_size=3)),
    Case("dqn", "avx2", replace(SMALL, actor_layers=(140, 203), batch_size=90)),
]
PROGRESS = 0.5


def kernel_for(case, cpu):
    tiling, threads = (cases.DEVICES | cases.GROUPS)[case.device]
    device = list_devices()[cpu.addresses["opencl"]]
    if threads > 1:
        device = find_threaded_device(device, min(threads, 3))
    runtime = Runtime(device, tiling, share_memory=tiling.vector > 4)  # a GPU shares no memory with its host
    return FusedAgent(case.config, runtime, threads=threads)


@pytest.fixture(params=CASES, ids=str)
def pair(request, cpu):
    """The kernel and torch in one state, with target networks that differ from the online ones."""
    config = request.param.config
    agents = kernel_for(request.param, cpu), create_torch_agent(config, "cpu")
    targets = networks.under_prefix(networks.TARGET, replace(config, seed=99).initial_state())
    for agent in agents:
        agent.load_state(agent.state() | networks.with_prefix(networks.TARGET, targets))
    return config, *agents


def assert_same_statistics(kernel, reference):
    assert kernel.take_statistics() == pytest.approx(reference.take_statistics(), rel=2e-4, abs=2e-6)


def test_gradients_match_torch(pair):
    config, kernel, reference = pair
    for scale in (1, 2):  # the second also shows that nothing is left over from the first
        batch = cases.batch(config, scale)
        if isinstance(config, OnPolicyConfig):  # ratios on both sides of the clip
            with torch.no_grad():
                current = reference.judge(*map(torch.tensor, batch[:2])).log_probabilities.numpy()
            batch = batch._replace(log_probabilities=current + 0.3 * batch.log_probabilities)
        for phase in range(len(config.phases)):
            ExpectedGradients(reference, phase, batch, PROGRESS).check(kernel.gradients(phase, batch, PROGRESS))
    assert_same_statistics(kernel, reference)


def test_clipping_and_the_optimiser_match_torch_on_the_same_gradients(pair):
    config, kernel, reference = pair
    random = np.random.default_rng(7)
    # From zero weights, a weight is the sum of its steps, and no rounding of a large value hides them.
    zeros = {name: 0 * array for name, array in kernel.state().items() if name.startswith(networks.ONLINE)}
    for agent in (kernel, reference):
        agent.load_state(agent.state() | zeros)
    # A weight's steps share a sign, so that they do not cancel.
    signs = {
        name: random.choice(np.float32([-1, 1]), parameter.shape)
        for name, parameter in reference.online.named_parameters()
    }
    for scale in (1e-7, 1e-3, 100, 1e-2, 0, 1):  # below epsilon, and past max_grad_norm
        for phase, parameters in enumerate(reference.parameters):
            if phase and reference.updates % getattr(config, "policy_delay", 1):
                continue
            gradients = {
                name: scale * signs[name] * random.random(parameter.shape, np.float32)
                for name, parameter in parameters.items()
            }
            for agent in (kernel, reference):
                agent.apply(phase, gradients, PROGRESS)
        assert_close(kernel.state(), reference.state())


def test_fused_steps_match_torch(pair):
    """Each of two rounds fills the rollout or wraps the replay buffer, and then takes several updates in one launch."""
    config, kernel, reference = pair
    on_policy = isinstance(config, OnPolicyConfig)
    steps = config.capacity // config.envs + (0 if on_policy else 7)
    updates = config.epochs * config.minibatches if on_policy else 3
    for _ in range(2):
        np.testing.assert_allclose(play(kernel, config, steps), play(reference, config, steps), atol=2e-4)
        for agent in (kernel, reference):
            agent.learn(updates, PROGRESS)
        stored, expected = kernel.replay_state(), reference.replay_state()
        if on_policy and not config.needs_old_policy:  # its kernel has no use for the old probabilities
            expected["replay.estimates"][3] = 0
        assert_close(stored, expected, tolerance=2e-4)
        assert_close(kernel.state(), reference.state(), tolerance=1e-3)
        assert_same_statistics(kernel, reference)
    assert kernel.updates == 2 * updates


@pytest.mark.parametrize("device", [long("avx2"), "gpu", "threads"])
def test_a_few_bootstrap_values_after_whole_chunks_match_torch(cpu, device):
    config = replace(cases.random_case("a2c", 0).config, capacity=64, batch_size=64)
    transitions = cases.transitions(config, 64)
    transitions["discounts"], transitions["continues"] = config.gamma, 1
    transitions["continues"][20] = 0  # a time limit; the last transition also needs a bootstrap value
    agents = kernel_for(Case("a2c", device, config), cpu), create_torch_agent(config, "cpu")
    for agent in agents:
        for transition in transitions:
            agent.insert(transition)
        agent.learn(1, PROGRESS)
    assert_same_statistics(*agents)


def test_a_nan_input_reaches_the_loss(pair):
    config, kernel, _ = pair
    batch = cases.batch(config)
    batch.observations[0, 0] = np.nan
    kernel.gradients(0, batch, PROGRESS)
    statistics = kernel.take_statistics()
    assert np.isnan(statistics.get("loss", statistics.get("critic_loss")))


def test_deferred_calls_keep_their_order(cpu):
    agents = [BACKENDS[name].create_agent(SMALL, cpu.addresses[name]) for name in ("opencl", "torch")]
    for agent in agents:
        for transitions in cases.transitions(SMALL, 3):
            agent.insert(transitions)
        agent.learn(2, 0)
        agent.update_target()
        agent.update_target()
        agent.learn(1, 0)
        agent.learn(1, 0)
        agent.insert(transitions)
    assert_close(agents[0].state(), agents[1].state())


def test_epsilon_greedy_exploration_has_the_right_frequency(cpu, backend):
    agent = BACKENDS[backend].create_agent(SMALL, cpu.addresses[backend])
    observation = np.ones((1, 4), np.float32)
    greedy = agent.act(observation, 0, 0.0).item()
    other = np.mean([agent.act(observation, step, 0.4).item() != greedy for step in range(5000)])
    assert other == pytest.approx(0.2, abs=0.02)


def test_the_self_test_passes_right_gradients_and_fails_wrong_ones(cpu, backend):
    agent = BACKENDS[backend].create_agent(selftest.CONFIG, cpu.addresses[backend])
    assert selftest.gradient_error(agent) < selftest.TOLERANCE
    agent.load_state(agent.state() | {"online.actor.1.weight": 1.001 * agent.state()["online.actor.1.weight"]})
    assert selftest.gradient_error(agent) > selftest.TOLERANCE
