import copy
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TRPO, MaskablePPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

import triga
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
    make_model,
    require_same_actions,
    save,
)
from tests.interop.sb3.policies import samples
from triga.core.errors import BadInput
from triga.interop import policy_files
from triga.interop.sb3 import importing, model_files
from triga.interop.sb3.archive import read_archive, write_archive
from triga.interop.sb3.records import Record

FLAGS, CHOICES = spaces.MultiBinary(3), spaces.MultiDiscrete([3, 2, 4])
GRID = spaces.Box(-2, 1, (2, 2))
OBSERVATIONS = [VECTOR, MATRIX, spaces.Discrete(9), CHOICES, spaces.MultiBinary([2, 3]), MIXED, TINY_IMAGE]
ACTIONS = {
    PPO: [THREE, GRID, CHOICES, FLAGS],
    A2C: [THREE, GRID, CHOICES, FLAGS],
    MaskablePPO: [THREE, CHOICES, FLAGS],
    DQN: [spaces.Discrete(9)],
    SAC: [TORQUES, GRID],
    TD3: [TORQUES, GRID],
    DDPG: [TORQUES, GRID],
}
ACTIVATIONS = "ReLU Tanh ELU GELU SiLU Mish LeakyReLU SELU Softplus Sigmoid Softsign ReLU6 Hardtanh Hardswish"


def kwargs(**arguments):
    return {"policy_kwargs": arguments}


def converted(model, folder):
    return policy_files.load(save(model, folder), "path")


def require_agreement(folder, algorithm, observations, actions, **arguments):
    model = make_model(algorithm, observations, actions, **arguments)
    spread_choices(model, samples(observations))
    require_same_actions(model, triga.load(save(model, folder)), samples(observations))
    return model


def spread_choices(model, observations):
    """Centres the scores of discrete actions, so that the best one depends on the observation."""
    if isinstance(model.action_space, spaces.Box):
        return
    head = model.q_net.q_net[-1] if isinstance(model, DQN) else model.policy.action_net
    scores, normaliser = [], model.get_vec_normalize_env()
    hook = head.register_forward_hook(lambda module, inputs, outputs: scores.append(outputs))
    for observation in observations[:7]:
        model.predict(normaliser.normalize_obs(observation) if normaliser else observation, deterministic=True)
    hook.remove()
    head.bias.data -= torch.cat(scores).mean(0)


@pytest.mark.parametrize(("algorithm", "observations", "actions"), list(cases(ACTIONS, OBSERVATIONS)))
def test_actions_agree_for_every_algorithm_and_space(tmp_path, algorithm, observations, actions):
    model = require_agreement(tmp_path, algorithm, observations, actions)
    assert converted(model, tmp_path).metadata["stable_baselines3"]["algorithm"] == algorithm.__name__


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "arguments"),
    [
        (PPO, VECTOR, GRID, kwargs(net_arch={"pi": [6], "vf": [3, 3]})),
        (PPO, VECTOR, GRID, kwargs(net_arch={"vf": [3]})),
        (PPO, VECTOR, GRID, kwargs(net_arch=None, share_features_extractor=False)),
        (DQN, VECTOR, THREE, kwargs(net_arch=[])),
        (SAC, VECTOR, TORQUES, kwargs(net_arch={"pi": [], "qf": [4]}, n_critics=3)),
        (TD3, VECTOR, TORQUES, kwargs(n_critics=1, share_features_extractor=True)),
        (SAC, VECTOR, TORQUES, {"ent_coef": 0.2}),
        (PPO, VECTOR, GRID, {"use_sde": True}),
        (A2C, VECTOR, GRID, {"use_sde": True} | kwargs(full_std=False, use_expln=True)),
        (SAC, MATRIX, TORQUES, {"use_sde": True}),
        (PPO, VECTOR, spaces.Box(-9, 9, (2,), np.int32), {}),
        (PPO, VECTOR, spaces.Discrete(3, start=-1), {}),
        (TRPO, VECTOR, GRID, {}),
        (A2C, IMAGE, GRID, {"policy": "CnnPolicy"} | kwargs(ortho_init=False)),
        (
            DQN,
            IMAGE,
            THREE,
            {"policy": "CnnPolicy"} | kwargs(net_arch=None, features_extractor_kwargs={"features_dim": 20}),
        ),
        (DQN, IMAGE, THREE, {"policy": "CnnPolicy"} | kwargs(normalize_images=False)),
        (DQN, TINY_IMAGE, THREE, kwargs(normalize_images=False)),
        (SAC, IMAGE, TORQUES, {"policy": "CnnPolicy"}),
        (TD3, CAMERAS, TORQUES, kwargs(features_extractor_kwargs={"cnn_output_dim": 10})),
        (DQN, CAMERAS, THREE, kwargs(normalize_images=False)),
        (PPO, CAMERAS, GRID, {"normalize": {"norm_obs_keys": ["wheels"]}} | kwargs(ortho_init=False)),
        (PPO, VECTOR, GRID, {"normalize": {"clip_obs": 1.0, "epsilon": 0.3}}),
        (SAC, MATRIX, TORQUES, {"normalize": {"norm_reward": False}}),
        (PPO, VECTOR, GRID, {"normalize": {"norm_obs": False}}),
        (PPO, spaces.Box(1e4, 1e4 + 0.1, (3,), np.float64), GRID, {"normalize": {"epsilon": 1e-12}}),
        (TD3, MIXED, TORQUES, {"normalize": {"norm_obs_keys": ["position"], "clip_obs": 0.8}}),
        (PPO, TINY_IMAGE, GRID, {"normalize": {}}),
    ],
)
def test_actions_agree_for_each_form_of_network(tmp_path, algorithm, observations, actions, arguments):
    require_agreement(tmp_path, algorithm, observations, actions, **arguments)


@pytest.mark.parametrize("activation", ACTIVATIONS.split())
@pytest.mark.long
def test_actions_agree_for_each_activation(tmp_path, activation):
    require_agreement(tmp_path, TD3, VECTOR, TORQUES, **kwargs(activation_fn=getattr(nn, activation)))


def test_an_observation_with_a_start_is_read_as_stable_baselines3_reads_it(tmp_path):
    space = spaces.Dict(a=spaces.Discrete(5, start=-1), b=spaces.MultiDiscrete([3, 4], start=[1, 0]))
    model = make_model(TD3, space, TORQUES)
    usable = [value for value in samples(space) if value["a"] >= 0 and value["b"][0] < 3]
    require_same_actions(model, triga.load(save(model, tmp_path)), usable)


def test_an_image_is_taken_with_its_channels_first_too(tmp_path):
    model = make_model(TD3, TINY_IMAGE, TORQUES)
    require_same_actions(model, triga.load(save(model, tmp_path)), samples(model.observation_space))


def test_layers_that_old_versions_shared_are_copied_to_both_networks(tmp_path):
    model = make_model(PPO, VECTOR, GRID)
    archive = read_archive(save(model, tmp_path))
    state = archive.params["policy"]
    for parameter in ("weight", "bias"):
        state[f"mlp_extractor.shared_net.0.{parameter}"] = state[f"mlp_extractor.policy_net.0.{parameter}"]
        for network in ("policy_net", "value_net"):
            state[f"mlp_extractor.{network}.0.{parameter}"] = state.pop(f"mlp_extractor.{network}.2.{parameter}")
    (tmp_path / "old.zip").write_bytes(write_archive(archive))
    require_same_actions(model, triga.load(tmp_path / "old"), samples(VECTOR))


def test_critics_and_deviations_are_kept(tmp_path):
    model = make_model(SAC, VECTOR, TORQUES, use_sde=True, ent_coef="auto_0.3", **kwargs(use_expln=True))
    arrays, metadata = converted(model, tmp_path)
    assert metadata["spec"]["hyperparameters"]["use_expln"]
    assert np.array_equal(arrays["online.critic1.2.weight"], model.critic.qf1[4].weight.detach())
    assert np.array_equal(arrays["online.log_std"].T, model.actor.log_std.detach())
    assert np.exp(arrays["online.log_ent_coef"]) == pytest.approx([0.3])


def test_an_on_policy_models_deviations_are_kept_without_use_expln(tmp_path):
    model = make_model(PPO, VECTOR, TORQUES, use_sde=True, **kwargs(use_expln=True))
    expected = model.policy.action_dist.get_std(model.policy.log_std).detach()
    np.testing.assert_allclose(np.exp(converted(model, tmp_path).arrays["online.log_std"].T), expected, rtol=1e-5)


def test_the_spec_has_the_models_settings(tmp_path):
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.full(2, 0.3))
    optimiser = kwargs(optimizer_class=torch.optim.AdamW, optimizer_kwargs={"betas": (0.8, 0.9)})
    rate = LinearSchedule(0.002, 0, 1)
    model = make_model(
        DDPG, VECTOR, TORQUES, learning_rate=rate, action_noise=noise, train_freq=(2, "episode"), **optimiser
    )
    policy = converted(model, tmp_path)
    expected = {
        "learning_rate": "lin_0.002",
        "noise_type": "ornstein-uhlenbeck",
        "noise_std": 0.3,
        "train_freq": [2, "episode"],
        "optimizer_class": "adamw",
        "optimizer_kwargs": {"betas": [0.8, 0.9]},
        "buffer_size": 50,
        "net_arch": [7, 5],
    }
    assert expected.items() <= policy.metadata["spec"]["hyperparameters"].items()
    assert policy_files.notes_of(policy) == []


@pytest.mark.parametrize("algorithm", list(ACTIONS))
def test_default_settings_need_no_note(tmp_path, algorithm):
    policy = converted(make_model(algorithm, VECTOR, ACTIONS[algorithm][0]), tmp_path)
    assert policy_files.notes_of(policy) == []
    assert policy.metadata["spec"]["hyperparameters"]["optimizer_class"] == "auto"


def test_settings_that_triga_lacks_are_named(tmp_path):
    optimiser = kwargs(optimizer_class=torch.optim.Adagrad)
    model = make_model(PPO, VECTOR, GRID, learning_rate=lambda progress: progress**2, clip_range=0.3, **optimiser)
    policy = converted(model, tmp_path)
    [note] = policy_files.notes_of(policy)
    assert "learning_rate, optimizer_class" in note
    assert policy.metadata["spec"]["hyperparameters"]["clip_range"] == 0.3


class OwnExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("algorithm", "observations", "arguments", "named"),
    [
        (PPO, VECTOR, kwargs(features_extractor_class=OwnExtractor), "features_extractor_class: .*OwnExtractor"),
        (PPO, VECTOR, kwargs(activation_fn=nn.PReLU), "activation_fn: .*PReLU"),
        (PPO, VECTOR, kwargs(activation_fn=lambda: nn.LeakyReLU(0.3)), "activation_fn"),
        (PPO, VECTOR, {"use_sde": True} | kwargs(squash_output=True), "squash_output"),
        (SAC, VECTOR, {"use_sde": True} | kwargs(clip_mean=1.0), "clip_mean"),
        (TD3, VECTOR, kwargs(net_arch=[2] * 9), "net_arch"),
        (QRDQN, VECTOR, {}, "QRDQNPolicy"),
        (TD3, IMAGE, {"policy": "CnnPolicy"} | kwargs(share_features_extractor=True), "the critics share"),
        (DQN, spaces.Dict(camera=IMAGE, map=spaces.Box(0, 255, (36, 36), np.uint8)), {}, "none for 'map'"),
        (
            A2C,
            IMAGE,
            {"policy": "CnnPolicy"} | kwargs(share_features_extractor=False, ortho_init=False),
            "share_features",
        ),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name(tmp_path, algorithm, observations, arguments, named):
    model = make_model(algorithm, observations, THREE if algorithm in (DQN, QRDQN) else TORQUES, **arguments)
    with pytest.raises(BadInput, match=f"{named}.*triga.sb3"):
        triga.load(save(model, tmp_path))


def test_weights_that_are_not_finite_are_refused(tmp_path):
    model = make_model(PPO, VECTOR, GRID)
    model.policy.action_net.bias.data[0] = torch.nan
    with pytest.raises(BadInput, match=r"action_net\.bias holds NaN"):
        triga.load(save(model, tmp_path))


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.long
def test_a_damaged_model_converts_or_is_refused(tmp_path, algorithm):
    model = make_model(algorithm, MIXED, TORQUES, normalize={"norm_obs_keys": ["wide"]})
    files = model_files.from_path(save(model, tmp_path))
    wrong = [None, -1, 10**30, float("nan"), "text", [], {}, {1: 2}, np.zeros(0), np.ones((2, 2)), np.array(1.0), True]
    generator, refused = random.Random(0), 0
    for _ in range(120):
        archive = copy.deepcopy(files.archive)
        parts = archive.data["observation_space"].state["spaces"].values()
        mappings = [archive.data] * 3 + [archive.data["policy_kwargs"], archive.params["policy"]]
        mappings += [value.state for value in (*parts, archive.data["action_space"]) if isinstance(value, Record)]
        mapping = generator.choice(mappings)
        mapping[generator.choice(list(mapping))] = generator.choice(wrong)
        try:
            importing.convert(files._replace(archive=archive))
        except BadInput:
            refused += 1
    assert 10 < refused < 110
