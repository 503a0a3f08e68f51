"""The kernel, held to torch."""

import numpy as np
import pytest
import torch

from triga.kernels import networks, selftest
from triga.kernels.dqn import DqnConfig
from triga.kernels.interfaces import Batch
from triga.kernels.opencl import dqn as opencl
from triga.kernels.opencl.runtime import AVX2, AVX512, Runtime, Tiling, list_devices
from triga.kernels.pytorch import dqn as pytorch
from triga.workers.backends import BACKENDS

TILINGS = {"avx512": AVX512, "avx2": AVX2, "gpu": Tiling(4, 1, 4, lanes=32), "32-lanes": Tiling(16, 4, 24, lanes=32)}


def drawn(number):
    """Depths 1 to 4 meet every tiling. No hidden width is a multiple of 16."""
    random = np.random.default_rng(number)
    hidden = [int(16 * random.integers(0, 6) + random.integers(1, 16)) for _ in range(1 + number // 4 % 4)]
    widths = (int(random.integers(1, 40)), *hidden, int(random.integers(2, 20)))
    batch = 1 if number % 5 == 0 else int(random.integers(2, 130))
    network = networks.Mlp(widths, "tanh" if number % 3 == 0 else "relu")
    config = DqnConfig(network, batch, 50, seed=number, tau=0.3, double_q=bool(random.integers(2)))
    return config, list(TILINGS)[number % 4]


CASES = [
    *map(drawn, range(16)),
    (DqnConfig(networks.Mlp((4, 256, 256, 2)), 64, 50, seed=1, tau=0.3), "avx512"),
    (DqnConfig(networks.Mlp((1, 1)), 3, 50, seed=2**32 - 1, tau=0.3), "avx2"),
]


def describe(case):
    config, tiling = case
    shape = "x".join(map(str, config.network.widths))
    return f"{tiling}-{shape}-batch{config.batch_size}-{config.network.activation}{'-double' * config.double_q}"


@pytest.fixture(params=CASES, ids=describe)
def pair(request, cpu):
    """The kernel and torch in one state, with a target network that differs from the online one."""
    config, tiling = request.param
    # A device with several lanes is a GPU, which shares no memory with its host.
    runtime = Runtime(list_devices()[cpu.addresses["opencl"]], TILINGS[tiling], share_memory=tiling != "gpu")
    agents = opencl.DqnAgent(config, runtime), pytorch.DqnAgent(config, "cpu")
    state = config.initial_state() | networks.with_prefix(networks.TARGET, config.network.initial_weights(99))
    for agent in agents:
        agent.load_state(state)
    return config, *agents


def random_batch(config, size=None, scale=1):
    random, size = np.random.default_rng(5), size or config.batch_size
    inputs, *_, actions = config.network.widths
    return Batch(
        scale * random.standard_normal((size, inputs), np.float32),
        random.integers(actions, size=(size, 1)).astype(np.float32),
        scale * random.standard_normal((size, inputs), np.float32),
        2 * random.standard_normal(size, np.float32),  # on both sides of the Huber loss's bend
        random.choice(np.array([0, 0.99], np.float32), size),
    )


def assert_close(actual, expected, tolerance=1e-5):
    """Array by array, in relative norm."""
    assert actual.keys() == expected.keys()
    for name in expected:
        ours, theirs = np.asarray(actual[name], np.float64), np.asarray(expected[name], np.float64)
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs), name


def fill(agent, config, count):
    for observation, action, following, reward, discount in zip(*random_batch(config, count), strict=True):
        agent.insert(observation, int(action[0]), following, float(reward), float(discount))


def test_gradients_match_torch(pair):
    config, kernel, reference = pair
    for scale in (1, 5):  # the second also shows that nothing is left over from the first
        batch = random_batch(config, scale=scale)
        assert_close(kernel.gradients(batch), reference.gradients(batch))
    assert kernel.take_statistics() == pytest.approx(reference.take_statistics(), rel=1e-4, abs=1e-6)


def test_clipping_and_adam_match_torch_on_the_same_gradients(pair):
    config, kernel, reference = pair
    random, weights = np.random.default_rng(7), config.network.initial_weights(0)
    zeros = {name: np.zeros_like(array) for name, array in weights.items()}
    # From zero weights, a weight is the sum of its steps, and no rounding of a large value hides them.
    for agent in (kernel, reference):
        agent.load_state(agent.state() | networks.with_prefix(networks.ONLINE, zeros))
    for scale in (1e-7, 1e-3, 100, 1e-2, 0):  # below Adam's epsilon, and past max_grad_norm
        gradients = {name: scale * random.standard_normal(array.shape, np.float32) for name, array in weights.items()}
        for agent in (kernel, reference):
            agent.apply(gradients, 1e-3)
        assert_close(kernel.state(), reference.state())


def test_fused_steps_match_torch(pair):
    """Insert past the ring's end, update the target, then sample and learn several times in one launch."""
    config, kernel, reference = pair
    for agent in (kernel, reference):
        fill(agent, config, 70)
        agent.update_target()
        agent.learn(5, 1e-4)
    assert_close(kernel.replay_state(), reference.replay_state(), tolerance=0)
    assert_close(kernel.state(), reference.state(), tolerance=1e-3)
    assert kernel.state()[networks.UPDATES] == 5
    assert kernel.take_statistics() == pytest.approx(reference.take_statistics(), rel=1e-4, abs=1e-6)


def test_actions_match_torch(pair):
    config, kernel, reference = pair
    for step, observation in enumerate(random_batch(config, 60, scale=3).observations):
        exploration = (0, 0.5, 1)[step % 3]
        assert kernel.act(observation, step, exploration) == reference.act(observation, step, exploration)


def test_a_nan_input_reaches_the_loss(pair):
    config, kernel, _ = pair
    batch = random_batch(config)
    batch.observations[0, 0] = np.nan
    kernel.gradients(batch)
    assert np.isnan(kernel.take_statistics()["loss"])


def test_deferred_calls_keep_their_order(cpu):
    config = DqnConfig(selftest.CONFIG.network, 32, 50, seed=3, tau=0.5)
    agents = [BACKENDS[name].agent(config, cpu.addresses[name]) for name in BACKENDS]
    for agent in agents:
        fill(agent, config, 3)
        agent.learn(2, 1e-2)
        agent.update_target()
        agent.update_target()
        agent.learn(1, 1e-3)
        agent.learn(1, 1e-2)
        fill(agent, config, 2)
    assert_close(agents[0].state(), agents[1].state(), tolerance=1e-3)


def test_exploration_is_as_frequent_and_as_even_as_asked(cpu, backend):
    agent = BACKENDS[backend].agent(selftest.CONFIG, cpu.addresses[backend])
    observation = np.ones(4, np.float32)
    greedy = agent.act(observation, 0, 0.0)
    other = np.mean([agent.act(observation, step, 0.4) != greedy for step in range(5000)])
    assert other == pytest.approx(0.2, abs=0.02)


def test_the_self_test_tells_right_from_wrong(cpu, backend):
    agent = BACKENDS[backend].agent(selftest.CONFIG, cpu.addresses[backend])
    assert selftest.gradient_error(agent) < selftest.TOLERANCE
    agent.load_state({name: array * np.float32(1.001) for name, array in agent.state().items()})
    assert selftest.gradient_error(agent) > selftest.TOLERANCE


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_matches_the_cpu():
    config, _ = CASES[5]
    agents = pytorch.DqnAgent(config, "cuda:0"), pytorch.DqnAgent(config, "cpu")
    for agent in agents:
        fill(agent, config, 70)
        agent.learn(5, 1e-4)
    assert_close(agents[0].state(), agents[1].state(), tolerance=1e-3)
