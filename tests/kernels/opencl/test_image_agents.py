"""The convolution kernels and the image agents, compared with torch."""

from dataclasses import replace

import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.cases import assert_close
from tests.kernels.gradients import ExpectedGradients
from triga.kernels import networks
from triga.kernels.algorithms.tqc.settings import TqcConfig
from triga.kernels.config import Normalisation, OnPolicyConfig
from triga.kernels.networks import CnnShape, ImageShape
from triga.kernels.opencl import image_agents
from triga.kernels.opencl.cnn import CnnKernels
from triga.kernels.opencl.network_service import NetworkService
from triga.kernels.opencl.runtime import Runtime, list_devices
from triga.workers.backends.pytorch import create_torch_agent

PROGRESS = 0.5


def runtime_for(device, cpu):
    return Runtime(list_devices()[cpu.addresses["opencl"]], cases.DEVICES[device][0], share_memory=device != "gpu")


@pytest.mark.parametrize("device", ["avx2", "avx512", "gpu"])
@pytest.mark.parametrize(
    ("name", "image", "count"),
    [
        ("nature", (4, 84, 84), 5),
        ("nature", (3, 36, 53), 1),
        ("small", (1, 20, 20), 2),
        ("small", (5, 41, 31), 101),  # several chunks, and edges that no window reaches
    ],
)
def test_a_convolutional_network_and_both_its_gradients_match_torch(cpu, device, name, image, count):
    cnn = CnnShape(name, ImageShape(*image, 1))
    cases.check_convolution(CnnKernels(cnn, runtime_for(device, cpu), count), cnn, count)


NARROW = CnnShape("small", ImageShape(3, 25, 29, 3), output_dim=16)
NORMALISED = {"normalisation": Normalisation(2.0, 1.5)}
SAC = cases.image_config("sac", encoder=cases.TWO_IMAGES, **NORMALISED, critic_layers=(6,))
CASES = {
    "dqn-double": (
        "avx2",
        cases.image_config("dqn", double_q=True, masked=True, n_steps=3, priorities=cases.PRIORITIES),
    ),
    "dqn": ("gpu", cases.image_config("dqn", masked=False, actor_layers=())),
    "ppo": ("gpu", cases.image_config("ppo", target_kl=10.0)),
    "a2c-box": ("avx2", cases.image_config("a2c", choices=(), masked=False, dimensions=3)),
    "sac-two-images": ("avx2", SAC),
    "tqc": ("avx2", TqcConfig(**vars(SAC), quantiles=4)),
    "td3": ("gpu", cases.image_config("td3", encoder=NARROW, policy_delay=2, priorities=cases.PRIORITIES)),
    "ddpg-two-images": ("avx2", cases.image_config("ddpg", encoder=cases.TWO_IMAGES, n_steps=2)),
    "dqn-two-images": ("avx2", cases.image_config("dqn", encoder=cases.TWO_IMAGES, double_q=True, **NORMALISED)),
    "ppo-two-images": ("gpu", cases.image_config("ppo", encoder=cases.TWO_IMAGES, target_kl=10.0, **NORMALISED)),
}
LONG = ("tqc", "td3", "ddpg-two-images", "dqn-two-images", "ppo-two-images")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * (name in LONG)) for name in CASES])
def test_image_agents_match_torch(cpu, name):
    device, config = CASES[name]
    agents = kernel, reference = (
        image_agents.create_image_agent(config, runtime_for(device, cpu)),
        create_torch_agent(config, "cpu"),
    )
    targets = networks.under_prefix(networks.TARGET, replace(config, seed=99).initial_state())
    for agent in agents:
        agent.load_state(agent.state() | networks.with_prefix(networks.TARGET, targets))
    for phase in range(len(config.phases)):
        if not config.is_due(phase, reference.updates):
            assert kernel.gradients(phase, cases.batch(config), PROGRESS) == {}
            continue
        expected = ExpectedGradients(reference, phase, cases.batch(config), PROGRESS)
        expected.check(kernel.gradients(phase, cases.batch(config), PROGRESS))
        for agent in agents:
            agent.apply(phase, expected.arrays, PROGRESS)
        assert_close(kernel.state(), reference.state())

    on_policy = isinstance(config, OnPolicyConfig)
    steps = config.capacity // config.envs + (0 if on_policy else 7)
    for _ in range(2):
        np.testing.assert_allclose(*(cases.play(agent, config, steps) for agent in agents), atol=2e-4)
        for agent in agents:
            agent.learn(config.epochs * config.minibatches if on_policy else 3, PROGRESS)
            agent.update_target()
        assert_close(kernel.state(), reference.state(), tolerance=2e-3)
        assert kernel.take_statistics() == pytest.approx(reference.take_statistics(), rel=2e-3, abs=2e-5)


@pytest.mark.parametrize(
    ("device", "changes"),
    [("avx2", {}), ("gpu", {"cnn": None, "choices": (), "masked": False, "dimensions": 2, "features": 7})],
)
def test_an_a3c_server_computes_gradients_at_a_snapshot_and_applies_them_to_the_shared_weights(cpu, device, changes):
    config, runtime = cases.image_config("a3c", **changes), runtime_for(device, cpu)
    servers = (
        (image_agents.create_image_agent if config.cnn else NetworkService)(config, runtime),
        create_torch_agent(config, "cpu"),
    )
    batch = cases.batch(config)
    small_batch, snapshots = type(batch)(*(column[:3] for column in batch)), np.int32([1, 0, 1])

    # Two plain agents compute the same, with no snapshots.
    stale, shared = create_torch_agent(config, "cpu"), create_torch_agent(config, "cpu")
    shared.apply(0, stale.gradients(0, batch, PROGRESS), PROGRESS)
    expected_outputs = np.where(
        snapshots[:, None], shared.forward_pass(small_batch.observations), stale.forward_pass(small_batch.observations)
    )
    shared.apply(0, stale.gradients(0, small_batch, PROGRESS), PROGRESS)
    for server in servers:
        server.save_snapshot(0)
        server.train_with_snapshot(0, batch, PROGRESS)
        server.save_snapshot(1)
        server.train_with_snapshot(0, small_batch, PROGRESS)
        np.testing.assert_allclose(
            server.forward_with_snapshots(snapshots, small_batch.observations), expected_outputs, atol=1e-4
        )
        expected = {name: array for name, array in shared.state().items() if not name.startswith("normaliser")}
        assert_close({name: server.state()[name] for name in expected}, expected, tolerance=2e-4)
