import base64
import io
import json
import pickletools
import zipfile
from typing import get_args

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

import triga
import triga.sb3
from tests.interop.sb3.models import (
    CAMERAS,
    IMAGE,
    MATRIX,
    MIXED,
    THREE,
    TINY_IMAGE,
    TORQUES,
    VECTOR,
    cases,
    require_same_actions,
    vec_env,
)
from tests.interop.sb3.policies import make_policy, samples
from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.interop import policy_files
from triga.interop.sb3.exporting import to_sb3
from triga.kernels.activations import Activation
from triga.workers.policies.loading import from_checkpoint

CLASSES = {"ppo": PPO, "a2c": A2C, "a3c": A2C, "dqn": DQN, "sac": SAC, "td3": TD3, "ddpg": DDPG}
FLAGS, CHOICES, GRID = spaces.MultiBinary(3), spaces.MultiDiscrete([3, 2, 4]), spaces.Box(-2, 1, (2, 2))
OBSERVATIONS = [VECTOR, MATRIX, spaces.Discrete(9), CHOICES, spaces.MultiBinary([2, 3]), MIXED, TINY_IMAGE]
ACTIONS = dict.fromkeys(("ppo", "a2c", "a3c"), (THREE, GRID, CHOICES, FLAGS)) | {"dqn": [spaces.Discrete(9)]}
ACTIONS |= dict.fromkeys(("sac", "td3", "ddpg"), (TORQUES, GRID))


def load_in_sb3(policy, folder, env=None):
    exported = to_sb3(policy)
    (folder / "model.zip").write_bytes(exported.model)
    if exported.vec_normalize:
        (folder / "statistics").write_bytes(exported.vec_normalize)
        if any("VecTransposeImage" in note for note in exported.notes):
            env = VecTransposeImage(env)
        env = VecNormalize.load(folder / "statistics", env)
    model_class = MaskablePPO if policy.metadata["spaces"]["masks"] else CLASSES[policy.metadata["spec"]["algorithm"]]
    return model_class.load(folder / "model.zip", env, device="cpu")


def require_agreement(folder, algorithm, observations, actions, masked=False, **settings):
    """The actions must agree in Stable-Baselines3, and once more when the model is converted back."""
    policy = make_policy(algorithm, observations, actions, masked, **settings)
    model = load_in_sb3(policy, folder, vec_env(observations, actions, masked))
    require_same_actions(model, from_checkpoint(policy), samples(observations, 15))
    require_same_actions(model, triga.load(folder / "model.zip"), samples(observations, 15))
    return model


@pytest.mark.parametrize(("algorithm", "observations", "actions"), list(cases(ACTIONS, OBSERVATIONS)))
def test_actions_agree_for_every_algorithm_and_space(tmp_path, algorithm, observations, actions):
    require_agreement(tmp_path, algorithm, observations, actions)


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "settings"),
    [
        ("ppo", VECTOR, THREE, {"masked": True, "net_arch": {"pi": [6], "vf": []}}),
        ("ppo", MIXED, CHOICES, {"masked": True, "clip_range_vf": "lin_0.3"}),
        ("a2c", VECTOR, FLAGS, {"masked": True}),
        ("ppo", VECTOR, GRID, {"use_sde": True, "optimizer_class": "adamw"}),
        ("a2c", VECTOR, GRID, {"optimizer_class": "rmsprop_tf_like", "layer_norm": True}),
        ("sac", MATRIX, TORQUES, {"use_sde": True, "n_critics": 3, "ent_coef": 0.1}),
        ("sac", VECTOR, TORQUES, {"net_arch": {"pi": [], "qf": [4]}, "layer_norm": True, "n_steps": 2}),
        ("td3", MIXED, TORQUES, {"noise_type": "normal", "train_freq": [1, "episode"], "n_steps": 2}),
        ("ddpg", VECTOR, TORQUES, {"noise_type": "ornstein-uhlenbeck", "optimizer_class": "sgd"}),
        ("a2c", IMAGE, GRID, {"cnn": "nature", "net_arch": []}),
        ("dqn", IMAGE, THREE, {}),
        ("td3", IMAGE, TORQUES, {"cnn_output_dim": 24, "normalize": {"norm_obs": False}}),
        ("sac", CAMERAS, TORQUES, {"cnn_output_dim": 10, "normalize": True}),
        ("ppo", CAMERAS, GRID, {}),
        ("dqn", CAMERAS, THREE, {}),
        ("ppo", VECTOR, GRID, {"normalize": {"clip_obs": 1}}),
        ("sac", MIXED, TORQUES, {"normalize": {"clip_obs": 1.2, "norm_reward": False}}),
        ("td3", spaces.Discrete(4), TORQUES, {"normalize": {"norm_reward": False}}),
        ("dqn", VECTOR, THREE, {"normalize": {"norm_obs": False}}),
        ("ppo", TINY_IMAGE, GRID, {"normalize": True}),
        ("ppo", spaces.Box(1e9, 1e9 + 5, (2,), np.float64), GRID, {"normalize": True, "offsets": {0: 1e9, 1: 1e9}}),
    ],
)
@pytest.mark.long
def test_each_form_of_network_agrees_and_trains_further(tmp_path, algorithm, observations, actions, settings):
    model = require_agreement(tmp_path, algorithm, observations, actions, **settings)
    before = model.policy.parameters_to_vector()
    model.learn(8, reset_num_timesteps=False)
    assert model.num_timesteps >= 48
    assert not np.array_equal(before, model.policy.parameters_to_vector())
    model.save(io.BytesIO())


@pytest.mark.parametrize("activation", get_args(Activation))
@pytest.mark.long
def test_actions_agree_for_each_activation(tmp_path, activation):
    policy = make_policy("ddpg", VECTOR, TORQUES, activation_fn=activation)
    require_same_actions(load_in_sb3(policy, tmp_path), from_checkpoint(policy), samples(VECTOR, 10))


def test_spaces_with_a_start_agree_as_the_notes_say(tmp_path):
    observations = spaces.Discrete(7, start=-2)
    policy = make_policy("dqn", observations, spaces.Discrete(3, start=-1))
    model, own = load_in_sb3(policy, tmp_path), from_checkpoint(policy)
    assert model.action_space == THREE
    expected = [own.predict(value) for value in range(-2, 5)]
    assert [model.predict(value % 7, deterministic=True)[0] - 1 for value in range(-2, 5)] == expected
    assert len(set(expected)) > 1
    first, second = to_sb3(policy).notes
    assert "modulo n" in first
    assert "adds the start" in second


def test_the_model_has_the_settings_critics_and_targets(tmp_path):
    policy = make_policy("td3", VECTOR, TORQUES, learning_rate="lin_0.01", tau=0.2, policy_delay=3, normalize=True)
    model = load_in_sb3(policy, tmp_path, vec_env(VECTOR, TORQUES))
    assert (model.tau, model.policy_delay, model.lr_schedule(0.25)) == (0.2, 3, pytest.approx(0.0025))
    assert model.get_vec_normalize_env().ret_rms.var == 4
    for name, layer in {
        "online.critic1.0": model.critic.qf1[0],
        "target.critic1.0": model.critic_target.qf1[0],
        "target.actor.2": model.actor_target.mu[4],
    }.items():
        assert np.array_equal(policy.arrays[f"{name}.weight"], layer.weight.detach())
    assert repr(model.observation_space) == repr(VECTOR)


@pytest.mark.parametrize(
    ("algorithm", "actions", "settings"),
    [
        ("ppo", GRID, {"cnn": "none", "clip_range": "lin_0.3", "ent_coef": 0.02, "target_kl": 0.1, "log_std_init": -1}),
        ("a2c", GRID, {"cnn": "none", "use_sde": True, "sde_sample_freq": 2, "normalize": {"clip_reward": 3}}),
        ("dqn", THREE, {"cnn": "none", "action_masks": False, "exploration_final_eps": 0.2, "max_grad_norm": 3}),
        (
            "sac",
            TORQUES,
            {"cnn": "none", "ent_coef": "auto_0.2", "target_entropy": -1, "target_update_interval": 3, "n_envs": 2},
        ),
        (
            "td3",
            TORQUES,
            {"cnn": "none", "learning_rate": "lin_0.01", "policy_delay": 3, "noise_type": "normal", "noise_std": 0.4},
        ),
        (
            "ddpg",
            TORQUES,
            {
                "cnn": "none",
                "train_freq": 3,
                "optimizer_class": "adam",
                "optimizer_kwargs": {"eps": 0.1, "betas": [0.5, 0.6], "weight_decay": 0},
            },
        ),
    ],
)
def test_the_settings_come_back_unchanged(tmp_path, algorithm, actions, settings):
    policy = make_policy(algorithm, VECTOR, actions, **settings)
    (tmp_path / "model.zip").write_bytes(to_sb3(policy).model)
    again = policy_files.load(tmp_path / "model.zip", "")
    assert again.metadata["spec"]["hyperparameters"] == policy.metadata["spec"]["hyperparameters"]


def test_a_policy_without_targets_is_its_own_target(tmp_path):
    arrays, metadata = make_policy("dqn", VECTOR, THREE)
    policy = Checkpoint({name: array for name, array in arrays.items() if name.startswith("online")}, metadata)
    model = load_in_sb3(policy, tmp_path)
    assert torch.equal(model.q_net.q_net[0].weight, model.q_net_target.q_net[0].weight)


def test_the_files_name_nothing_of_triga(tmp_path):
    exported = to_sb3(make_policy("sac", MIXED, TORQUES, learning_rate="lin_0.01", normalize=True, noise_type="normal"))
    data = json.loads(zipfile.ZipFile(io.BytesIO(exported.model)).read("data"))
    pickles = [base64.b64decode(entry[":serialized:"]) for entry in data.values() if ":serialized:" in str(entry)]
    words = [str(word) for content in (*pickles, exported.vec_normalize) for _, word, _ in pickletools.genops(content)]
    assert any("stable_baselines3" in word for word in words)
    assert not any("triga" in word for word in words)


def test_a_model_that_stable_baselines3_saved_again_still_asks_for_its_statistics(tmp_path):
    model = load_in_sb3(make_policy("sac", VECTOR, TORQUES, normalize=True), tmp_path, vec_env(VECTOR, TORQUES))
    model.save(tmp_path / "again.zip")
    with pytest.raises(BadInput, match="trained on normalised observations"):
        triga.load(tmp_path / "again.zip")


def test_settings_that_stable_baselines3_lacks_are_named():
    [note] = to_sb3(make_policy("dqn", VECTOR, THREE, double_q=True, prioritized_replay=True)).notes
    assert "without double_q, prioritized_replay" in note


@pytest.mark.parametrize(
    ("observations", "actions", "settings", "named"),
    [
        (VECTOR, THREE, {"layer_norm": True}, "layer_norm"),
        (VECTOR, THREE, {"masked": True}, "DQN has no action masks"),
        (IMAGE, THREE, {"cnn": "small"}, "cnn: small"),
        (spaces.Tuple([VECTOR, THREE]), THREE, {}, "Tuple"),
        (spaces.Dict(camera=TINY_IMAGE), THREE, {}, "'camera'"),
        (spaces.Dict({"a.b": VECTOR}), THREE, {}, "'a.b'"),
        (VECTOR, spaces.MultiDiscrete([[2, 3]]), {}, "one axis"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name(observations, actions, settings, named):
    policy = make_policy("dqn" if actions is THREE else "ppo", observations, actions, **settings)
    with pytest.raises(BadInput, match=named):
        to_sb3(policy)


def test_a_step_schedule_keeps_each_value_up_to_its_next_point(tmp_path):
    rate = {"schedule": "step", "points": [[0, 0.01], [0.5, 0.001]]}
    model = load_in_sb3(make_policy("ppo", VECTOR, GRID, learning_rate=rate), tmp_path)
    assert [model.lr_schedule(remaining) for remaining in (1, 0.5001, 0.5, 0)] == [0.01, 0.01, 0.001, 0.001]


def test_a_schedule_becomes_a_function_and_comes_back_as_points(tmp_path):
    policy = make_policy("ppo", VECTOR, GRID, learning_rate="cos_0.01", ent_coef="lin_0.1")
    model = load_in_sb3(policy, tmp_path)
    again = triga.load(tmp_path / "model.zip")._config.learning_rate
    for done in (0, 0.1234, 0.5, 0.9):
        expected = 0.005 * (1 + np.cos(np.pi * done))
        assert model.lr_schedule(1 - done) == pytest.approx(expected, abs=1e-7)
        assert again.at(done) == pytest.approx(expected, abs=2e-5)
    assert model.ent_coef == pytest.approx(0.06)
    assert "the schedule of ent_coef" in to_sb3(policy).notes[0]


@pytest.mark.long
@pytest.mark.parametrize(("algorithm", "actions"), [("ppo", GRID), ("dqn", THREE), ("sac", TORQUES)])
def test_trigas_own_classes_train_an_export_and_save_it_with_its_statistics(tmp_path, algorithm, actions):
    policy = make_policy(algorithm, VECTOR, actions, learning_rate="cos_0.001", normalize=True)
    load_in_sb3(policy, tmp_path, vec_env(VECTOR, actions))
    env = VecNormalize.load(tmp_path / "statistics", vec_env(VECTOR, actions))
    model = getattr(triga.sb3, algorithm.upper()).load(tmp_path / "model.zip", env)
    require_same_actions(model, from_checkpoint(policy), samples(VECTOR))
    model.learn(8, reset_num_timesteps=False).save(tmp_path / "again.zip")
    again = triga.load(tmp_path / "again.zip")
    require_same_actions(model, again, samples(VECTOR))
    assert again._config.learning_rate.at(0.5) == pytest.approx(0.0005, abs=2e-6)
