from dataclasses import replace
from typing import get_args

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import triga
from tests.interop.exports import named_parts, onnx_session
from tests.kernels import cases
from tests.kernels.pytorch.test_networks import with_random_weights
from tests.workers.conftest import scripted, train  # noqa: F401
from triga.core import checkpoints
from triga.interop.onnx_export import Output, make_model
from triga.interop.policy_graph.building import dense_network
from triga.interop.policy_graph.nodes import Input
from triga.kernels.activations import Activation

MIXED = spaces.Dict(
    image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
    more=spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]), spaces.MultiBinary(2)]
    ),
)
WIDE = spaces.Box(-50, 50, (2, 3), np.float64)
pytestmark = pytest.mark.parametrize("backend", ["torch"])


def session_of(run):
    return onnx_session(checkpoints.load(run.folder / checkpoints.POLICY))


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "settings"),
    [
        ("dqn", MIXED, spaces.Discrete(5, start=-1), {"normalize": True, "learning_starts": 60}),
        (
            "sac",
            WIDE,
            spaces.Box(np.float32([2, -1]), np.float32([6, 0])),
            {"normalize": {"clip_obs": 1}, "net_arch": [9]},
        ),
        ("sac", WIDE, spaces.Box(-1, 3, (2,)), {"net_arch": [9], "use_sde": True, "learning_starts": 40}),
        (
            "crossq",
            WIDE,
            spaces.Box(-1, 3, (2,)),
            {"net_arch": [9], "learning_starts": 40, "batch_size": 8, "batch_norm_momentum": 0.4},
        ),
        ("dqn", WIDE, spaces.Discrete(5), {"layer_norm": True, "dropout": 0.5, "activation_fn": "GELU"}),
        ("td3", WIDE, spaces.Box(0, 90, (1, 2), np.int32), {"net_arch": [9], "normalize": True}),
        ("a2c", WIDE, spaces.Box(np.float32([-0.1, -np.inf]), np.float32([0.1, np.inf])), {"ortho_init": False}),
        ("a2c", WIDE, spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), {}),
        ("a2c", WIDE, spaces.MultiBinary(3), {"net_arch": []}),
    ],
)
def test_onnxruntime_gives_the_policys_own_actions(train, scripted, algorithm, observations, actions, settings):  # noqa: F811
    observations.seed(0)
    env = scripted(observation_space=observations, action_space=actions, observe=lambda _: observations.sample())
    run = train(env, 50, algorithm, **settings)
    samples = [observations.sample() for _ in range(200)]
    policy = triga.load(run.folder)
    feed = {name: np.array([named_parts(sample)[name] for sample in samples]) for name in named_parts(samples[0])}
    (actual,) = session_of(run).run(None, feed)
    expected = np.array([policy.predict(sample) for sample in samples])
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert len(np.unique(expected)) > 1


@pytest.mark.parametrize("activation", get_args(Activation))
def test_each_activation_and_layer_norm_export_as_torch_computes_them(backend, activation):
    config = replace(cases.random_case("dqn", 0).config, activation=activation, layer_norm=True, actor_layers=(9, 7))
    agent, observations = with_random_weights(config), cases.observations(config, np.random.default_rng(0), 50)
    x, actor = Input("x", "float32", [config.features]), config.networks["actor"]
    outputs = dense_network(x, actor, agent.state(), actor.widths[-1])
    model = make_model("actor", [x], [Output("action", outputs, "float32", actor.widths[-1:])])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    cases.assert_close({"q": session.run(None, {"x": observations})[0]}, {"q": agent.outputs(observations)})


def test_a_masked_policy_takes_its_mask(train):  # noqa: F811
    run = train("Doors-v0", 50, "a2c")
    masks = np.random.default_rng(0).permuted(np.tile([True, True, False, False], (50, 1)), axis=1)
    (actual,) = session_of(run).run(None, {"observation": np.float32(masks), "action_mask": masks})
    assert actual.tolist() == [triga.load(run.folder).predict(np.float32(mask), mask) for mask in masks]
    assert masks[np.arange(50), actual].all()
