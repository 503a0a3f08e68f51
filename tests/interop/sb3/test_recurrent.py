"""Models of sb3-contrib's RecurrentPPO convert both ways, and act alike over whole episodes."""

import numpy as np
import pytest
import yaml
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import VecNormalize

import triga
from tests.interop.recurrent import STARTS
from tests.interop.sb3.models import IMAGE, THREE, TINY_IMAGE, VECTOR, make_model, save, vec_env
from tests.interop.sb3.policies import make_policy, samples
from tests.marks import long
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.interop import policy_files
from triga.interop.sb3.exporting import to_sb3
from triga.workers.policies.loading import from_checkpoint

TORQUES = spaces.Box(-9, 9, (2,))
PARTS = spaces.Dict(
    flags=spaces.MultiBinary(2), position=VECTOR, room=spaces.Discrete(3), speed=spaces.Box(-20, 20, (2,))
)
CAMERA = spaces.Dict(arm=VECTOR, camera=IMAGE, room=spaces.Discrete(3))
SHARED, NO_CRITIC_LSTM = {"shared_lstm": True, "enable_critic_lstm": False}, {"enable_critic_lstm": False}
DROPOUT = {"n_lstm_layers": 2, "lstm_kwargs": {"dropout": 0.25}}
SMALL = {"lstm_hidden_size": 6, "n_steps": 4, "batch_size": 4, "n_epochs": 1}


def make_recurrent_model(observations, actions, policy_kwargs=(), policy="MlpLstmPolicy", **arguments):
    policy_kwargs = {"lstm_hidden_size": 6, "ortho_init": False} | dict(policy_kwargs)
    return make_model(RecurrentPPO, observations, actions, policy, policy_kwargs=policy_kwargs, **arguments)


def require_same_episodes(model, policy, space):
    normaliser, theirs, ours, found = model.get_vec_normalize_env(), None, None, []
    for observation, start in zip(samples(space, len(STARTS)), STARTS, strict=True):
        given = normaliser.normalize_obs(observation) if normaliser else observation
        expected, theirs = model.predict(given, theirs, np.array([start]), deterministic=True)
        action, ours = policy.predict(observation, state=ours, episode_start=np.array([start]))
        assert np.shape(action) == expected.shape
        np.testing.assert_allclose(action, expected, rtol=0, atol=1e-5)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, strict=True)
        found.append(action)
    assert len(np.unique(found, axis=0)) > 1


@pytest.mark.parametrize(
    ("observations", "actions", "policy_kwargs", "arguments"),
    [
        (VECTOR, THREE, {}, {"normalize": {}}),
        (VECTOR, TORQUES, SHARED | DROPOUT, {"use_sde": True}),
        (TINY_IMAGE, spaces.MultiBinary(3), NO_CRITIC_LSTM | {"normalize_images": False}, {}),
        (PARTS, TORQUES, {}, {"policy": "MultiInputLstmPolicy", "normalize": {"norm_obs_keys": ["position"]}}),
        (VECTOR, TORQUES, {"lstm_kwargs": {"bias": False}, "net_arch": []}, {}),
        long(IMAGE, TORQUES, {"features_extractor_kwargs": {"features_dim": 20}}, {"policy": "CnnLstmPolicy"}),
        long(CAMERA, TORQUES, NO_CRITIC_LSTM, {"policy": "MultiInputLstmPolicy"}),
    ],
)
def test_a_model_acts_the_same_as_a_policy(tmp_path, observations, actions, policy_kwargs, arguments):
    model = make_recurrent_model(observations, actions, policy_kwargs, **arguments)
    require_same_episodes(model, triga.load(save(model, tmp_path)), observations)


@pytest.mark.parametrize(
    ("observations", "actions", "settings"),
    [
        (VECTOR, TORQUES, DROPOUT | {"use_sde": True}),
        (PARTS, spaces.MultiDiscrete([3, 4]), NO_CRITIC_LSTM | {"normalize": True}),
        (spaces.Box(0, 255, (4, 5, 3), np.uint8), TORQUES, SHARED),
        long(IMAGE, TORQUES, {"cnn": "nature"}),
        long(CAMERA, TORQUES, {"cnn": "nature"}),
    ],
)
def test_a_policy_acts_the_same_as_a_model_that_trains_further(tmp_path, observations, actions, settings):
    policy = make_policy("ppo_lstm", observations, actions, **SMALL, **settings)
    exported, env = to_sb3(policy), vec_env(observations, actions)
    (tmp_path / "model.zip").write_bytes(exported.model)
    if exported.vec_normalize:
        (tmp_path / "statistics").write_bytes(exported.vec_normalize)
        env = VecNormalize.load(tmp_path / "statistics", env)
    model = RecurrentPPO.load(tmp_path / "model.zip", env, device="cpu")
    require_same_episodes(model, from_checkpoint(policy), observations)
    require_same_episodes(model, triga.load(tmp_path / "model.zip"), observations)

    returned = policy_files.load(tmp_path / "model.zip", "path")
    given, kept = (file.metadata["spec"]["hyperparameters"] for file in (policy, returned))
    assert all(kept[name] == given[name] for name in SMALL | settings)
    assert model.learn(4, reset_num_timesteps=False).num_timesteps == 44


@pytest.mark.parametrize("critic", [{}, SHARED, NO_CRITIC_LSTM])
def test_every_weight_returns_from_a_round_trip(tmp_path, critic):
    model = make_recurrent_model(VECTOR, TORQUES, critic | {"n_lstm_layers": 2})
    (tmp_path / "again.zip").write_bytes(to_sb3(policy_files.load(save(model, tmp_path), "path")).model)
    again, original = RecurrentPPO.load(tmp_path / "again.zip").policy.state_dict(), model.policy.state_dict()
    assert again.keys() == original.keys()
    assert all(again[name].equal(tensor) for name, tensor in original.items())


@pytest.mark.parametrize(
    ("observations", "settings", "reason"),
    [
        (VECTOR, {"rnn_type": "gru"}, "has only LSTMs"),
        (VECTOR, {"masked": True}, "has no action masks"),
        (spaces.Dict(cell=spaces.MultiDiscrete([2, 3])), {}, "cannot build its LSTM for a MultiDiscrete"),
    ],
)
def test_what_sb3_contrib_lacks_is_refused_with_the_reason(observations, settings, reason):
    with pytest.raises(BadInput, match=f"RecurrentPPO {reason}.*ONNX or C"):
        to_sb3(make_policy("ppo_lstm", observations, THREE, **SMALL, **settings))


@pytest.mark.parametrize("option", [{"proj_size": 3}, {"bidirectional": True}, {"batch_first": True}])
def test_an_lstm_of_another_kind_is_refused_by_name(tmp_path, option):
    model = make_recurrent_model(VECTOR, THREE, {"lstm_kwargs": option})
    with pytest.raises(BadInput, match=f"lstm_kwargs.*{next(iter(option))}="):
        triga.load(save(model, tmp_path))


def test_a_run_starts_from_a_model_with_the_settings_that_the_refusal_lists(tmp_path):
    model = make_recurrent_model(spaces.Box(-5, 5, (4,)), spaces.Discrete(2), NO_CRITIC_LSTM)
    path = save(model, tmp_path)
    spec = {"env": "CartPole-v1", "algorithm": "ppo_lstm", "steps": 4, "backend": "torch", "init_from": str(path)}
    spec |= {"evaluation": {"every": 0, "episodes": 1}}
    settings = SMALL | {"n_envs": 1, "learning_rate": 1e-9}
    with pytest.raises(BadInput, match="The model needs hyperparameters") as refusal:
        triga.train(spec | {"hyperparameters": settings})
    settings |= yaml.safe_load(str(refusal.value).rpartition("hyperparameters: ")[2])
    triga.train(spec | {"hyperparameters": settings}).policy.save(tmp_path / "trained.safetensors")
    trained = checkpoints.load(tmp_path / "trained.safetensors").arrays
    for name, array in policy_files.load(path, "path").arrays.items():
        np.testing.assert_allclose(trained[name], array, atol=1e-6)
