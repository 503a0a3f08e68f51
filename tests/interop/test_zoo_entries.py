"""Tests which of a Zoo file's entries is taken, the config that the Zoo saves, and what is left out of a spec."""

from collections import OrderedDict
from pathlib import Path

import gymnasium
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.interop.zoo import converting, entries
from triga.workers.envs import loading

FILES = Path(__file__).parent / "zoo_files"
FILE = """\
default: {n_timesteps: 1}
atari: {n_timesteps: 2}
HalfCheetah-v4: {n_timesteps: 3}
HalfCheetahBulletEnv-v0: {n_timesteps: 4}
Reacher-v2: {n_timesteps: 5}
Reacher-v4: {n_timesteps: 6}
"""


@pytest.mark.parametrize("env", ["Snake-v0", "snake-v1", "snake", "games:Snake-v0", "mine/Snake-v0"])
def test_an_entry_in_another_spelling_comes_before_the_default(env):
    spec, (note,) = converting.convert_entry((FILES / "ppo.yml").read_bytes(), env, "ppo")
    assert spec == {"env": env, "algorithm": "ppo", "steps": 5_000_000, "hyperparameters": {"n_envs": 16}}
    assert "this is 'snake-v0'" in note


@pytest.mark.parametrize(
    ("env", "steps", "entry"),
    [("HalfCheetah-v5", 3, "HalfCheetah-v4"), ("Pong-v4", 2, "atari"), ("Thermostat-v0", 1, "default")],
)
def test_an_entry_that_is_not_the_environments_own_is_named(env, steps, entry):
    spec, (note,) = converting.convert_entry(FILE, env, "ppo")
    assert (spec["env"], spec["steps"]) == (env, steps)
    assert note.startswith(f"The file has no entry for '{env}', so this is '{entry}'")


@pytest.mark.parametrize(
    ("text", "env", "question"),
    [
        (FILE, "Reacher-v5", "'Reacher-v2' or 'Reacher-v4' or 'default'?"),
        (FILE, "HalfCheeta-v4", "'HalfCheetah-v4' or 'default'?"),
        (FILE.replace("atari", "Other-v0"), "Pong-v4", "'default'?"),
    ],
)
def test_an_ambiguous_environment_is_refused_until_the_entry_is_named(text, env, question):
    with pytest.raises(BadInput) as refusal:
        converting.convert_entry(text, env, "ppo")
    assert f"Did you mean {question}" in str(refusal.value)
    spec, notes = converting.convert_entry(text, env, "ppo", entry="Reacher-v4")
    assert (spec["env"], spec["steps"], notes) == (env, 6, [])
    with pytest.raises(BadInput, match=r"^entry: .* Did you mean 'default'"):
        converting.convert_entry(text, env, "ppo", entry="defualt")


def test_is_atari_agrees_with_gymnasiums_entry_points():
    ids = loading.registered_ids()
    games = {env for env in ids if "AtariEnv" in str(gymnasium.registry[env].entry_point)}
    assert "Pong-v4" in games
    assert set(filter(entries.is_atari, ids)) == games


def test_the_config_that_the_zoo_saves_becomes_a_spec():
    text = (FILES / "config.yml").read_bytes()
    spec = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 20_000, "hyperparameters": {"n_envs": 4}}
    assert converting.convert_entry(text, "CartPole-v1", "ppo") == (spec, [])
    with pytest.raises(BadInput, match="does not name its algorithm"):
        converting.convert_entry(text, "CartPole-v1", "config")


def test_a_saved_config_may_hold_tuples_and_classes():
    import torch

    kwargs = {"activation_fn": torch.nn.Tanh, "net_arch": [8, 8]}
    saved = OrderedDict(learning_rate=1e-5, n_timesteps=1e4, policy_kwargs=kwargs, train_freq=(1, "episode"))
    assert converting.convert_entry(yaml.dump(saved), "Pendulum-v1", "td3").spec["hyperparameters"] == {
        "activation_fn": "tanh",
        "net_arch": [8, 8],
        "learning_rate": 1e-5,
        "train_freq": [1, "episode"],
    }


@pytest.mark.parametrize(
    "value",
    [
        "!!python/object/apply:os.mkdir [made]",
        "!!python/object/new:pathlib.Path [made]",
        "!!python/module:this ''",
        "!!python/object/apply:collections.OrderedDict [[[a, 1]]]",
    ],
)
def test_no_object_in_a_saved_config_is_built(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = f"{(FILES / 'config.yml').read_text()}  - - env_kwargs\n    - {value}\n"
    with pytest.raises(BadInput, match=r"^FILE: Line 9 holds a Python object"):
        converting.convert_entry(text, "CartPole-v1", "ppo")
    assert not list(tmp_path.iterdir())


@given(st.data())
def test_a_damaged_saved_config_is_converted_or_refused(data):
    text = (FILES / "config.yml").read_text()
    start = data.draw(st.integers(0, len(text)))
    piece = data.draw(st.sampled_from(["", "- ", "[", "\n", "&a ", "*a", "!!python/tuple ", "{a: 1}", "\n---\n", "1"]))
    damaged = text[:start] + piece + text[start + data.draw(st.integers(0, 12)) :]
    try:
        parse_spec(converting.convert_entry(damaged, "CartPole-v1", "ppo").spec)
    except BadInput as refusal:
        assert refusal.problems  # noqa: PT017


def test_keys_that_cannot_affect_learning_are_left_out_and_named():
    entry = """\
Pendulum-v1:
  n_timesteps: 100
  optimize_memory_usage: true
  monitor_kwargs: dict(info_keywords=("is_success",))
  verbose: 1
  sde_sample_freq: 4
  callback: [rl_zoo3.callbacks.RawStatisticsCallback]
  vec_env_wrapper: stable_baselines3.common.vec_env.VecMonitor
  ent_coef: 0.1
  target_entropy: -3
  gamma: 0
  tau: 0.1
"""
    spec, (note,) = converting.convert_entry(entry, "Pendulum-v1", "sac")
    assert spec["hyperparameters"] == {"ent_coef": 0.1, "gamma": 0}
    assert note == (
        "These cannot affect learning here, and are left out: optimize_memory_usage, monitor_kwargs, verbose, "
        "sde_sample_freq, VecMonitor in vec_env_wrapper, RawStatisticsCallback in callback, target_entropy, tau."
    )
    spec_review.refuse_ineffective_settings(parse_spec(spec))
    with pytest.raises(BadInput, match=r"^callback: "):
        converting.convert_entry(entry.replace("RawStatistics", "ParallelTrain"), "Pendulum-v1", "sac")


def test_a_key_whose_effect_depends_on_a_left_out_key_is_left_out_too():
    entry = b"Pendulum-v1: {n_timesteps: 1000, policy: MlpPolicy, noise_type: normal, noise_std: 0}"
    spec, _ = converting.convert_entry(entry, "Pendulum-v1", "td3")
    assert parse_spec(spec).settings.noise_type == "none"
