"""TQC's and CrossQ's model files, in both directions."""

import io

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import TQC, CrossQ
from stable_baselines3.common.vec_env import VecNormalize

import triga
from tests.interop.sb3.models import (
    CAMERAS,
    IMAGE,
    MIXED,
    TINY_IMAGE,
    TORQUES,
    VECTOR,
    make_model,
    require_same_actions,
    save,
    vec_env,
)
from tests.interop.sb3.policies import make_policy, samples
from tests.marks import long
from triga import sb3
from triga.core.errors import BadInput
from triga.interop import policy_files
from triga.interop.sb3.exporting import to_sb3
from triga.workers.policies.loading import from_checkpoint

CLASSES = {"tqc": TQC, "crossq": CrossQ}


@pytest.mark.parametrize(
    ("algorithm", "observations", "settings"),
    [
        ("tqc", MIXED, {"n_quantiles": 2, "top_quantiles_to_drop_per_net": 1, "use_sde": True, "use_expln": True}),
        ("crossq", VECTOR, {"batch_norm_eps": 0.3, "renorm_warmup_steps": 700, "batch_norm_momentum": 0.2}),
        ("crossq", VECTOR, {"net_arch": {"pi": [], "qf": [4]}, "policy_delay": 2, "ent_coef": 0.1}),
        ("crossq", VECTOR, {"batch_norm": False}),
        ("crossq", VECTOR, {"use_sde": True, "n_critics": 3, "layer_norm": True}),
        ("crossq", TINY_IMAGE, {}),
        ("crossq", MIXED, {"normalize": {"clip_obs": 1.2}}),
        long("tqc", CAMERAS, {"cnn_output_dim": 10}),
        long("crossq", CAMERAS, {"cnn_output_dim": 10}),
        long("crossq", IMAGE, {"cnn_output_dim": 10}),
    ],
)
def test_an_exported_model_acts_alike_trains_further_and_comes_back(tmp_path, algorithm, observations, settings):
    policy = make_policy(algorithm, observations, TORQUES, **settings)
    exported, env, path = to_sb3(policy), vec_env(observations, TORQUES), tmp_path / "model.zip"
    path.write_bytes(exported.model)
    if exported.vec_normalize:
        (tmp_path / "statistics").write_bytes(exported.vec_normalize)
        env = VecNormalize.load(tmp_path / "statistics", env)
    model = CLASSES[algorithm].load(path, env)
    for converted in (from_checkpoint(policy), triga.load(path)):
        require_same_actions(model, converted, samples(observations, 10))
    again = policy_files.load(path, "").metadata["spec"]["hyperparameters"]
    assert all(again[name] == settings[name] for name in settings.keys() - {"layer_norm", "normalize"})

    cannot_train = algorithm == "crossq" and isinstance(observations, spaces.Dict)
    assert any("does not train on a Dict" in note for note in exported.notes) == cannot_train
    if not cannot_train:
        before = model.policy.parameters_to_vector()
        assert not np.array_equal(before, model.learn(8, reset_num_timesteps=False).policy.parameters_to_vector())


@pytest.mark.parametrize("model_class", [TQC, CrossQ])
def test_a_trained_model_converts_with_its_statistics_and_without_a_note(tmp_path, model_class):
    model = make_model(model_class, VECTOR, TORQUES).learn(16)
    policy = policy_files.load(save(model, tmp_path), "")
    require_same_actions(model, from_checkpoint(policy), samples(VECTOR, 10))
    assert policy_files.notes_of(policy) == []
    assert policy.metadata["spec"]["hyperparameters"]["optimizer_class"] == "auto"
    if model_class is CrossQ:
        assert [policy.arrays[f"online.{name}.1.renorm.steps"] for name in ("critic1", "actor")] == [12, 4]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ra_var", -torch.ones(7), "actor.latent_pi.3.ra_var holds a negative variance"),
        ("ra_mean", torch.ones(8), r"actor.1.renorm.running_mean must have shape \(7,\)"),
        ("steps", torch.ones(2), "no count of batches named actor.latent_pi.3.steps"),
    ],
)
def test_damaged_statistics_are_refused(tmp_path, name, value, message):
    model = make_model(CrossQ, VECTOR, TORQUES)
    setattr(model.actor.latent_pi[3], name, value)
    with pytest.raises(BadInput, match=message):
        triga.load(save(model, tmp_path))


@pytest.mark.parametrize("name", ["TQC", "CrossQ"])
def test_trigas_class_and_sb3_contribs_load_each_others_files(name):
    original = make_model(CLASSES[name.lower()], VECTOR, TORQUES).learn(8)
    model = original
    for model_class in (getattr(sb3, name), type(original)):
        model.save(file := io.BytesIO())
        model = model_class.load(io.BytesIO(file.getvalue()))
        torch.testing.assert_close(model.policy.state_dict(), original.policy.state_dict())
