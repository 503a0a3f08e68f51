"""Which images get which networks."""

import numpy as np
import pytest
from gymnasium import spaces

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import parse_spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.encoders import branches
from triga.kernels.fpga.design import BitstreamRequirement
from triga.workers.envs.encoding import actions, images, observations

SPEED = spaces.Box(-1, 1, (2,))


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def spec_of(algorithm, **settings):
    return parse_spec({"env": "Any-v0", "algorithm": algorithm, "steps": 1000, "hyperparameters": settings})


def config_of(algorithm, space, **settings):
    fields = observations.describe(space) | images.describe(space) | actions.describe(SPEED)
    described = Spaces(observations="Some()", actions="", preprocessing=Preprocessing(), **fields)
    return spec_of(algorithm, **settings).settings.config(described, 1000, seed=1)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "sac", "td3", "ddpg", "tqc", "crossq", "ppo_lstm"])
def test_each_image_gets_the_largest_network_that_fits_it(algorithm):
    space = spaces.Tuple((image(7, 7, 3), spaces.Dict(a=image(40, 36, 3), b=SPEED), image(2, 20, 50)))
    config = config_of(algorithm, space)
    found = [(cnn.name, cnn.image[:3], cnn.width) for cnn, *_ in branches(config.cnn)]
    assert found == [("nature", (3, 40, 36), 256), ("small", (2, 20, 50), 256)]
    assert (config.vector_size, config.inputs) == (149, 149 + 512)
    assert config_of(algorithm, image(36, 36)).inputs == 512


@pytest.mark.parametrize(
    ("algorithm", "targets"),
    [("sac", {"critic_features"}), ("td3", {"features", "critic_features"}), ("crossq", set())],
)
def test_the_actor_and_the_critics_have_a_network_each(algorithm, targets):
    config = config_of(algorithm, spaces.Dict(a=image(20, 20), b=image(20, 20)))
    assert ["critic_features" in phase for phase in config.phases] == [True, False]
    assert set(config.targets) & config.encoders.keys() == targets
    state = config.initial_state()
    names = [f"online.{part}.image{number}.0.weight" for part in config.encoders for number in range(2)]
    assert len({state[name].tobytes() for name in names}) == 4


def test_the_estimates_count_every_network_and_each_new_frame():
    config = config_of("sac", spaces.Dict(a=image(3, 40, 40), b=image(20, 20), c=SPEED), net_arch=[1])
    shapes = AlgorithmShapes.of(spec_of("sac").settings, config)
    assert shapes.parameter_bytes == pytest.approx(2 * 4 * config.cnn.parameters, rel=0.01)
    assert shapes.policy_bytes == pytest.approx(4 * config.cnn.parameters, rel=0.01)
    assert shapes.transition_bytes == pytest.approx(3 * 1600 + 400, rel=0.07)
    assert shapes.update_flops > 2 * 256 * 2 * config.cnn.training_multiply_adds


@pytest.mark.parametrize(
    ("algorithm", "settings", "net_arch", "width"),
    [
        ("ppo", {"policy": "MultiInputPolicy"}, [64, 64], "auto"),
        ("ppo", {"policy_kwargs": {"features_extractor_kwargs": {"cnn_output_dim": 9}}}, [64, 64], 9),
        ("sac", {"policy": "CnnPolicy", "features_extractor_kwargs": {"features_dim": 8}}, [256, 256], 8),
        ("td3", {"policy": "CnnPolicy"}, [256, 256], "auto"),
        ("td3", {"policy": "MultiInputPolicy"}, [400, 300], "auto"),
    ],
)
def test_stable_baselines3s_arguments_keep_their_meaning(algorithm, settings, net_arch, width):
    resolved = spec_of(algorithm, **settings).hyperparameters
    assert (resolved["net_arch"], resolved["cnn_output_dim"]) == (net_arch, width)
    assert spec_of(algorithm, **resolved).hyperparameters == resolved


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (SPEED, {"cnn_output_dim": 0}, "cnn_output_dim: Must be auto, or a whole number from 1 to 4,096"),
        (SPEED, {"cnn_output_dim": 8}, "cnn_output_dim: This needs images"),
        (spaces.Dict(a=image(30, 30), b=SPEED), {"cnn": "nature"}, "cnn: nature needs at least 36 pixels"),
        (spaces.Tuple([image(20, 20)] * 17), {}, "cnn: Up to 16 images"),
        (spaces.Dict(a=image(20, 20)), {"normalize": True}, "normalize: Images stay bytes"),
    ],
)
def test_what_cannot_work_is_refused(space, settings, message):
    with pytest.raises(BadInput, match=message):
        config_of("sac", space, **settings)


def test_a_width_without_a_network_is_refused_at_launch():
    with pytest.raises(BadInput, match="cnn_output_dim: This has no effect with cnn: none"):
        spec_review.refuse_ineffective_settings(spec_of("sac", cnn="none", cnn_output_dim=8))


@pytest.mark.parametrize(
    ("algorithm", "space", "reason"),
    [("a3c", spaces.Dict(a=image(20, 20)), "in a Dict or Tuple"), ("sac", image(20, 20), "in front of critics")],
)
def test_the_fpga_refuses_with_the_reason(algorithm, space, reason):
    assert reason in BitstreamRequirement.for_config(config_of(algorithm, space)).obstacle
