"""A recurrent policy's ONNX model and C header act as `predict` does, over whole episodes."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from tests.interop import recurrent
from tests.interop.exports import VECTOR, WARNINGS, RandomPolicy, assert_same_actions, run_tool
from tests.marks import long
from triga.core import checkpoints
from triga.core.spaces import Preprocessing
from triga.interop.c_export import to_c
from triga.workers.plugins import entry_points
from triga.workers.policies.actor_tracing import prepare_export

TORQUES = spaces.Box(-2, 2, (2,))
DICT = spaces.Dict(room=spaces.Discrete(4), speed=spaces.Box(-1, 1, (2,)))
MASKS = {"masks": "action_masks()"}


def make_policy(observations, actions, **settings):
    return RandomPolicy("ppo_lstm", observations, actions, **{"lstm_hidden_size": 6, "net_arch": [5]} | settings)


def assert_exports_agree(policy, file, folder):
    samples = policy.samples()
    expected = recurrent.predicted_actions(policy.loaded, samples)
    assert_same_actions(recurrent.onnx_actions(file, samples), expected)
    assert_same_actions(recurrent.c_actions(policy, file, samples, folder), expected)
    without_memory = recurrent.predicted_actions(policy.loaded, samples, [True] * len(samples))
    assert np.abs(without_memory - expected).max() > 1e-3


@pytest.mark.parametrize("rnn_type", ["lstm", "gru"])
@pytest.mark.parametrize(
    ("observations", "actions", "settings"),
    [
        (VECTOR, TORQUES, {"n_lstm_layers": 3, "use_sde": True, "normalize": True}),
        (DICT, spaces.MultiDiscrete([3, 4]), {"described": MASKS, "enable_critic_lstm": False}),
        (VECTOR, TORQUES, {"lstm_hidden_size": 1, "net_arch": []}),
        (VECTOR, spaces.Dict(gear=spaces.Discrete(3), torque=TORQUES), {"described": MASKS}),
        long(spaces.Box(0, 255, (20, 20, 1), np.uint8), TORQUES, {"cnn": "small"}),
        long(spaces.Dict(camera=spaces.Box(0, 255, (20, 20, 1), np.uint8), speed=VECTOR), TORQUES, {"cnn": "small"}),
        (DICT, TORQUES, {"critic_only_keys": ["room"], "normalize": True}),
    ],
)
def test_exports_act_as_predict_does(tmp_path, rnn_type, observations, actions, settings):
    policy = make_policy(observations, actions, rnn_type=rnn_type, **settings)
    assert_exports_agree(policy, policy.file, tmp_path)


class Extractor(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(spaces.flatdim(space), 7), nn.Dropout(0.5), nn.Tanh())

    def forward(self, parts):
        return super().forward(torch.cat(list(parts.values()), 1))


@pytest.mark.parametrize("critic_only_keys", [[], long(["room"])])
def test_a_policy_with_an_extractor_exports_where_that_is_not_installed(tmp_path, monkeypatch, critic_only_keys):
    with monkeypatch.context() as patch:
        patch.setattr(entry_points, "load", lambda kind, name, field: Extractor)
        patch.setattr(entry_points, "names", lambda kind: ["own"])
        settings = {"features_extractor": "own", "n_lstm_layers": 2, "described": MASKS, "normalize": True}
        policy = make_policy(DICT, spaces.MultiDiscrete([3, 4]), critic_only_keys=critic_only_keys, **settings)
        checkpoints.save(tmp_path / "policy.safetensors", prepare_export(policy.file))
    assert_exports_agree(policy, checkpoints.load(tmp_path / "policy.safetensors"), tmp_path)


def test_large_observations_are_taken_as_doubles(tmp_path):
    described = {"preprocessing": Preprocessing(offsets={0: 1e9})}
    policy = make_policy(spaces.Box(1e9 - 2, 1e9 + 2, (1,), np.float64), TORQUES, described=described)
    samples = policy.samples()
    actual = recurrent.c_actions(policy, policy.file, samples, tmp_path, "triga_act_recurrent_double", np.float64)
    assert_same_actions(actual, recurrent.predicted_actions(policy.loaded, samples))


def test_the_example_in_the_headers_comment_compiles_as_cpp(tmp_path):
    header = to_c(make_policy(VECTOR, TORQUES).file).decode()
    example = [line[2:] for line in header.partition("*/")[0].splitlines() if line.endswith(";")]
    assert len(example) == 4
    example.insert(1, "for (float &value : observation) value = 0;")
    (tmp_path / "main.cpp").write_text("\n".join([header, "int main() {", *example, "}\n"]))
    run_tool("c++", *WARNINGS, "-fsyntax-only", "main.cpp", cwd=tmp_path)
