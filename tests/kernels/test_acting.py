import numpy as np

from tests.kernels import cases
from triga.kernels import acting
from triga.kernels.networks import CnnShape, ImageShape
from triga.kernels.pytorch import networks as torch_networks
from triga.workers.backends.pytorch import create_torch_agent


def test_the_numpy_actor_matches_torch():
    config = cases.image_config("ppo", ImageShape(3, 45, 37, 3), "nature")
    agent, observations = create_torch_agent(config, "cpu"), cases.observations(config, np.random.default_rng(0), 3)
    np.testing.assert_allclose(
        acting.NumpyActor(config, agent.state()).outputs(observations), agent.outputs(observations), atol=1e-6
    )
    layers = [type(layer).__name__ for layer in torch_networks.Cnn(config.cnn)]
    assert layers == ["Conv2d"] * 3 + ["Linear"]
    # Stable-Baselines3's NatureCNN has this many parameters.
    assert CnnShape("nature", ImageShape(4, 84, 84, 1)).parameters == 1_684_128
